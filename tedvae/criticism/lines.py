"""One line of `diagnose()`."""

from typing import NamedTuple

SURPRISE = 0.01  # the p-value below which a test fires


class Line(NamedTuple):
    value: float
    verdict: str
    detail: str


def judged(value: float, fires: bool, detail: str, advice: str) -> Line:
    return Line(value, "warning" if fires else "ok", f"{detail} {advice}" if fires else detail)
