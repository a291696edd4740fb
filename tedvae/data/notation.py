"""How numbers, dates and durations are written as text."""

import re
from collections import Counter

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_CURRENCY = r"[$€£¥₹]|(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)"
_UNIT = r"(?:[^\W\d_]|[%‰°$€£¥₹/])(?:[^\W\d_]|[%°/^. ])*[23]?"
_MONTH = (
    r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|"
    r"oct(ober)?|nov(ember)?|dec(ember)?"
)
_WEEKDAY = r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?"
_FILLER = rf"([-\d\s,./:+]|{_WEEKDAY}|st|nd|rd|th|of|at|[ap]m|utc|gmt)*"
_SPAN = r"\d+(\.\d+)? ?(days?|d|hours?|hr|h|minutes?|min|m|seconds?|sec|s|ms)(,? )?"
_CLOCK = r"\d+:[0-5]\d:[0-5]\d(\.\d+)?"

MEASURE = re.compile(rf"([-+]?)({_CURRENCY})? ?([-+]?{_NUMBER}) ?({_UNIT})?")
FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]? ?[-+]?\d[\d,. ']*\)? ?[%$€£]?")
# A spreadsheet's error, an accountant's minus, or digits of another script.
MISWRITTEN_NUMBER = re.compile(
    rf"#[A-Z/0_]+[!?]|#+|Err:\d+|\({_NUMBER}\)|{_NUMBER}-|"
    r"(?=.*[^\x00-\x7f])(?=.*\d)[-+\d.\uff0d\uff0e]+"
)
ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?")
ISO_MONTH = re.compile(r"\d{4}-(0[1-9]|1[0-2])")
OTHER_DATE = re.compile(r"\d\d?([-/.])(\d\d?|[A-Za-z]{3})\1\d{2,4}( .*)?")
VAGUE_DATE = re.compile(rf"{_FILLER}({_MONTH}){_FILLER}", re.I)  # perhaps without its century
NAMED_DATE = re.compile(rf"(?=.*\b\d{{4}}\b|\d+[a-z]+\d{{4}}){VAGUE_DATE.pattern}", re.I)
DURATION = re.compile(rf"-?({_SPAN})+(\+?{_CLOCK})?|-?{_CLOCK}|P(?=.*\d)(\d+D)?(T[\d.HMS]+)?")
PADDED = re.compile(r"0\d+")  # as postal codes are
MOST_SHAPES = 12


def measure(text: str) -> tuple[str, str] | None:
    """The number and the unit of text such as "70.2 kg" or "$5"."""
    match = MEASURE.fullmatch(text)
    if match is None or not (match[2] or match[4]):
        return None
    unit = f"{match[2] or ''}{match[4] or ''}"
    return match[1] + match[3], unit.removesuffix("s") if len(unit) > 2 else unit  # 1 day, 2 days


def is_date(text: str) -> bool:
    return any(form.fullmatch(text) for form in (ISO_DATE, OTHER_DATE, NAMED_DATE))


def are_measures(texts: list[str]) -> bool:
    """Whether most are amounts in some unit, and not codes such as the seats 12A and 12B."""
    # Amounts with commas count, so that they are refused and not taken for labels.
    texts = [re.sub(r"(?<=\d),(?=\d)", "", text) for text in texts]
    found = [text for text in texts if measure(text)]
    units = {parts[1] for parts in map(measure, found) if parts}
    spelt = sum(" " in text or "." in text for text in found) > len(found) / 2
    return len(found) > len(texts) / 2 and (len(units) == 1 or (spelt and len(units) <= 5))


def are_numeric(texts: list[str]) -> bool:
    """Whether they are a few forms filled in with amounts, as "120/80" or "about 7.5" are.

    Forms such as "P-17" and "123-45-6789" are identifiers.
    """
    shapes = Counter(
        re.sub(r"\d+", "#", text)
        for text in texts
        if re.match(r"[-+<>~$€£ ]*\d|\D*\d+[.,]\d+\D*$", text) or VAGUE_DATE.fullmatch(text)
    )
    common = shapes.most_common(MOST_SHAPES)
    return sum(n for shape, n in common if shape.strip("#-+_() ")) > 0.9 * len(texts)
