"""Adapt pages that are written to be read in the repository to the site."""

import posixpath
import re

from latex2mathml.converter import convert

LINK = re.compile(r"(?<!!)\[([^\]]+)\]\((\.\./[^)]+)\)")
FORMULA = re.compile(
    r"(?P<code>```.*?```|`[^`]*`)|\$\$(?P<block>.+?)\$\$|(?<![\w$])\$(?P<inline>[^\s\d$][^$\n]*)\$",
    re.DOTALL,
)


def on_page_markdown(markdown, page, **_):
    def unlinked(link):
        """The site holds neither the code nor the notebooks."""
        target = posixpath.normpath(posixpath.join(posixpath.dirname(page.file.src_uri), link[2]))
        return link[1] if target.startswith("..") else link[0]

    return FORMULA.sub(_mathml, LINK.sub(unlinked, markdown))


def _mathml(match):
    """Browsers draw MathML themselves, so the site loads nothing from elsewhere."""
    if match["code"]:
        return match[0]
    latex = (match["block"] or match["inline"]).replace("{aligned}", "{split}")
    return convert(latex, display="block" if match["block"] else "inline")
