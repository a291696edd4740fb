"""A few steps of L-BFGS on some tensors."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector


@torch.no_grad()
def maximise(log_prob: Callable[[], Tensor], tensors: list[Tensor], steps: int = 20) -> None:
    """Move `tensors`, in place, to about where `log_prob()` is highest."""
    if not tensors:
        return
    sizes, was_trained = [t.numel() for t in tensors], [t.requires_grad for t in tensors]
    first = parameters_to_vector(tensors).double().numpy()

    def place(vector: np.ndarray) -> None:
        for tensor, part in zip(tensors, torch.as_tensor(vector).split(sizes), strict=True):
            tensor.copy_(part.view_as(tensor))

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        place(vector)
        with torch.enable_grad():
            value = -log_prob()
            parts = torch.autograd.grad(value, tensors, materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts])
        return float(value.nan_to_num(1e30, 1e30)), gradient.nan_to_num().double().numpy()

    for tensor in tensors:
        tensor.requires_grad_()
    bounds = np.stack([first - 12, first + 12], 1)
    place(minimize(loss, first, jac=True, bounds=bounds, tol=1e-6, options={"maxiter": steps}).x)
    for tensor, trained in zip(tensors, was_trained, strict=True):
        tensor.requires_grad_(trained).grad = None
