"""Every notebook runs, in a quick mode: each fit takes only a few steps."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
QUICK = """
import graphviz, tedvae.pipeline
effort = tedvae.pipeline._effort
tedvae.pipeline._effort = lambda fit: (10, effort(fit)[1])
del graphviz.jupyter_integration.JupyterIntegration._repr_mimebundle_  # drawing needs `dot`
"""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_is_committed_with_outputs(path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(path, 4)
    kinds = {output.output_type for cell in notebook.cells for output in cell.get("outputs", [])}
    assert kinds and "error" not in kinds
    notebook.cells.insert(0, nbformat.v4.new_code_cell(QUICK))
    NotebookClient(notebook, timeout=300).execute()
