"""Data with known effects: simulators, and a loader for IHDP."""

from tedvae.datasets.dataset import Dataset
from tedvae.datasets.example import coaching, frailty
from tedvae.datasets.ihdp import load_ihdp
from tedvae.datasets.simulators import dose_curve, doses, one_confounder, three_blocks

__all__ = [
    "Dataset",
    "coaching",
    "dose_curve",
    "doses",
    "frailty",
    "load_ihdp",
    "one_confounder",
    "three_blocks",
]
