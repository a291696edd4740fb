"""Run our own work without touching, or being touched by, the process's global settings."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch
from pyro import poutine
from pyro.poutine.runtime import _DIM_ALLOCATOR

# Pyro's handlers, torch's generators and the default dtype are shared by all threads.
_LOCK = threading.RLock()


@contextmanager
def isolated(seed: int = 0, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seeded, in single precision, without gradients or validation; all restored afterwards."""
    device = torch.device(device)
    devices = [] if device.type == "cpu" else [device]
    with _LOCK, torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        dtype, checked = torch.get_default_dtype(), torch.distributions.Distribution._validate_args
        torch.set_default_dtype(torch.float32)
        reseed(seed, device)
        plates, _DIM_ALLOCATOR._stack = _DIM_ALLOCATOR._stack, []  # a caller's plates are not ours
        try:
            with (
                torch.inference_mode(False),
                torch.no_grad(),
                pyro.validation_enabled(False),
                poutine.block(),
            ):
                yield
        finally:
            _DIM_ALLOCATOR._stack = plates
            torch.set_default_dtype(dtype)
            torch.distributions.Distribution.set_default_validate_args(checked)


def reseed(seed: int, device: torch.device) -> None:
    """Seed the generators that `isolated` forked, and no others."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with torch.accelerator.device_index(device.index):
            torch.get_device_module(device).manual_seed(seed)
