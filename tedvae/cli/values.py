"""Read the text of an option. Like the parser, it imports nothing heavy."""

import csv
from argparse import ArgumentTypeError


def names(text: str) -> list[str]:
    """Names between commas. One with a comma in it goes in double quotes."""
    cells = next(csv.reader([text], skipinitialspace=True), [])
    return list(dict.fromkeys(cell.strip() for cell in cells if cell.strip()))


def covariates(text: str) -> list[str] | str:
    return text if text == "all" else names(text)


def number_or_column(text: str) -> float | str:
    for kind in (int, float):
        try:
            return kind(text) if any(map(str.isdigit, text)) and "_" not in text else text.strip()
        except ValueError:
            continue
    return text.strip()


def _pairs(text: str, form: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in names(text):
        name, _, value = (part.strip() for part in pair.rpartition("="))
        if not name or not value:
            raise ArgumentTypeError(f"write {pair!r} as {form}, such as {example}")
        if found.setdefault(name, value) != value:
            raise ArgumentTypeError(f"{name!r} is given twice")
    return found


def roles(text: str) -> dict[str, str]:
    return _pairs(text, "NAME=ROLE", "age=confounder")


def reliability(text: str) -> dict[str, float]:
    pairs = _pairs(text, "PROXY=SHARE", "test=0.8")
    try:
        return {name: float(value) for name, value in pairs.items()}
    except ValueError:
        raise ArgumentTypeError(f"each must be a number, as in test=0.8, unlike {text!r}") from None


def propensity(text: str) -> float | str | dict[str, float | str]:
    if "=" not in text:
        return number_or_column(text)
    pairs = _pairs(text, "ARM=CHANCE", "drug=0.25")
    return {arm: number_or_column(value) for arm, value in pairs.items()}


def factor(text: str) -> tuple[str | None, list[str]]:
    """A hidden factor's name, if it has one, and its proxies."""
    name, named, rest = text.partition("=")
    named = "" if text.startswith('"') else named
    columns = names(rest if named else text)
    if not columns or (named and not name.strip()) or (named and "," in name):
        raise ArgumentTypeError(f"write {text!r} as FACTOR=A,B,C or as A,B,C")
    if '"' not in text and any("=" in column for column in columns):
        raise ArgumentTypeError("give each factor a --proxies of its own")
    return name.strip() if named else None, columns
