"""Run the Python blocks of the manual's pages.

A page runs from top to bottom in one namespace, which starts empty. A block is left out if the line
above it is `<!-- not run: the reason -->`. A block of `text` just below one of Python is what that
prints. `python tests/manual.py [PAGE ...]` writes those anew.
"""

import ast
import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
import pandas as pd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"(?P<skip><!-- not run: \S.*? -->\s*)?^```python\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```text\n(?P<output>(?s:.*?))^```\n)?",
    re.MULTILINE,
)
DISPLAY = {"display.width": 100, "display.max_columns": 20, "display.precision": 2}


def run(page):
    """Each block that ran, with what a notebook would show below it."""
    text, names, shown = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, []
    for block in BLOCK.finditer(text):
        # Blank lines make a traceback's line numbers the page's own.
        tree = ast.parse("\n" * text.count("\n", 0, block.start("code")) + block["code"], page)
        if block["skip"]:
            continue
        last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
        with (
            contextlib.redirect_stdout(io.StringIO()) as output,
            contextlib.redirect_stderr(io.StringIO()),  # progress bars
            pd.option_context(*_display()),
        ):
            exec(compile(tree, page, "exec"), names)
            # Not through sys.displayhook, which importing DoWhy replaces.
            sys.__displayhook__(last and eval(compile(ast.Expression(last), page, "eval"), names))
        shown.append((block, re.sub(r" +\n", "\n", output.getvalue())))
    return shown


def _display():
    return [part for option in DISPLAY.items() for part in option]


def rewrite(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shown = run(page)
    for block, output in reversed(shown):
        if block["output"] is not None:
            text = text[: block.start("output")] + output + text[block.end("output") :]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    matplotlib.use("Agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        if any(block["output"] is not None for block in BLOCK.finditer(page.read_text("utf-8"))):
            rewrite(page)
