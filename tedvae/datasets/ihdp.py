"""IHDP (Hill 2011): real covariates and simulated outcomes, in the TEDVAE authors' files."""

import hashlib
from importlib import resources
from pathlib import Path

import pandas as pd
import torch

from tedvae.datasets.dataset import Dataset

URL = (
    "https://raw.githubusercontent.com/WeijiaZhang24/TEDVAE/"
    "a38ce70f6bb1bb846e1bffe9a43673da03c3186b"
)
FOLDERS = {"A": "IHDP", "B": "IHDP_b"}


def load_ihdp(
    replication: int = 1, setting: str = "A", folder: str | Path | None = None
) -> tuple[Dataset, Dataset]:
    """Training and test rows of replication 1 to 100 of setting "A" or "B".

    Files are downloaded once, into torch's cache, and checked against their hashes.

    Args:
        replication: From 1 to 100.
        setting: "A" or "B".
        folder: A local copy to read instead: the folder that holds `IHDP` and `IHDP_b`.

    Examples:
        >>> train, test = datasets.load_ihdp(1, "A")  # doctest: +SKIP
    """
    if setting not in FOLDERS or replication not in range(1, 101):
        raise ValueError(
            f"IHDP has settings 'A' and 'B' and replications 1 to 100, "
            f"not {setting!r} and {replication!r}."
        )
    train, test = (
        _read(_locate(f"{FOLDERS[setting]}/ihdp_npci_{part}_{replication}.csv", folder))
        for part in ("train", "test")
    )
    return train, test


def _checksums() -> dict[str, str]:
    lines = resources.files("tedvae.datasets").joinpath("ihdp.sha256").read_text().splitlines()
    return {name: digest for digest, name in map(str.split, lines)}


def _locate(name: str, folder: str | Path | None) -> Path:
    digest = _checksums()[name]
    path = Path(Path(torch.hub.get_dir(), "tedvae") if folder is None else folder, name)
    if folder is None and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(f"{URL}/{name}", str(path), digest, progress=False)
    if hashlib.sha256(path.read_bytes()).hexdigest() != digest:
        raise ValueError(f"{path} differs from the published file. Fetch it again from {URL}.")
    return path


def _read(path: Path) -> Dataset:
    table = pd.read_csv(path)
    x = table.filter(regex=r"^x\d+$")
    return Dataset.from_arrays(x, table.treatment, table.y_factual, table.mu1 - table.mu0)
