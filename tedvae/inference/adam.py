"""Adam over given tensors, so that Pyro's parameter store is never involved."""

from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor
from torch.optim.adam import adam


class Adam(PyroOptim):
    """torch's own update, without its Optimizer class: making the first one imports the compiler,
    which took 0.9 CPU seconds under torch 2.13, as long as a small fit."""

    def __init__(
        self,
        parameters: list[Tensor],
        betas: tuple[float, float],
        weight_decay: float = 0.0,
        clip: float | None = None,
        gain: float = 1.0,
    ):
        """Gradients are multiplied by `gain`, then each element is clipped."""
        self.parameters, self.clip, self.gain, self.rate = parameters, clip, gain, 0.0
        self.options: dict[str, Any] = {"beta1": betas[0], "beta2": betas[1], "eps": 1e-8}
        self.options |= {"weight_decay": weight_decay, "amsgrad": False, "maximize": False}
        self.moments = [[torch.zeros_like(p) for p in parameters] for _ in range(2)]
        self.counts = [p.new_zeros(()) for p in parameters]

    @torch.no_grad()
    def __call__(self, *args: Any, **kwargs: Any) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        if self.clip:
            gradients = [(part * self.gain).clamp_(-self.clip, self.clip) for part in gradients]
        first, second = self.moments
        options: dict[str, Any] = self.options | {"lr": self.rate, "fused": True}
        adam(self.parameters, gradients, first, second, [], self.counts, **options)
        for parameter in self.parameters:
            parameter.grad = None
