"""The parts of a page, and their HTML. The template escapes all text."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import cast

import jinja2
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

NO_GLYPH = r"Glyph \d+ .*missing from|Matplotlib currently does not support \w+ natively"
MOST_LINES = 250  # of a table; its data keeps them all


@dataclass
class Text:
    text: str
    style: str = ""  # "answer", "warning", "note" or "heading"


@dataclass
class Table:
    caption: str
    header: Sequence[str]
    lines: Sequence[Sequence[str]]  # a line with one cell heads those below it
    words: Collection[int] = (0,)  # the columns that are not numbers
    marked: Collection[int] = ()  # lines that deserve a look
    spans: Sequence[tuple[str, int]] = ()  # headings above the header, and their widths


@dataclass
class Figure:
    caption: str
    draw: Callable[[], Axes]

    def image(self) -> str:
        """A PNG; or, if matplotlib's fonts lack a label's letters, an SVG in the browser's."""
        style = {"font.size": 12, "svg.fonttype": "none"}  # it must be legible on a phone
        with plt.ioff(), plt.style.context(["default", style]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", NO_GLYPH)
            figure = cast(plt.Figure, self.draw().figure)
            try:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.filterwarnings("always", NO_GLYPH)
                    figure.savefig(picture := io.BytesIO(), format="png", dpi=140)
                kind = "png"
                if any(re.match(NO_GLYPH, str(warning.message)) for warning in caught):
                    figure.savefig(picture := io.BytesIO(), format="svg")
                    kind = "svg+xml"
            finally:
                plt.close(figure)
        return f"data:image/{kind};base64,{base64.b64encode(picture.getvalue()).decode()}"


@dataclass
class Section:
    title: str
    parts: list[Text | Table | Figure] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # the numbers, unrounded
    gist: str = ""  # a sentence for the opening
    doubts: list[str] = field(default_factory=list)  # warnings for the opening
    methods: list[str] = field(default_factory=list)  # how its figures were found

    def add(self, *parts: str | Text | Table | Figure) -> None:
        """Empty text is skipped."""
        given = (Text(part) if isinstance(part, str) else part for part in parts)
        self.parts += [part for part in given if getattr(part, "text", True)]


@dataclass
class Page:
    title: str
    subtitle: str
    sections: list[Section]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: table for section in self.sections for name, table in section.tables.items()}

    @property
    def warnings(self) -> list[str]:
        """Those that stand beside the answer."""
        texts = (part for part in self.sections[0].parts if isinstance(part, Text))
        return [part.text for part in texts if part.style == "warning"]

    def html(self) -> str:
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        return environment.from_string(template).render(page=self, most_lines=MOST_LINES)
