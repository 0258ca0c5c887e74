"""What a cell of text may hold: a number, a date, an amount with a unit, or words."""

import datetime
import re
from contextlib import suppress

DECIMAL = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:.*)?")
YEAR = re.compile(r"(?<!\d)(1[6-9]|2[01])\d\d(?!\d)")
SHORT_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d\d( .*)?")
CLOCK_TIME = re.compile(r"\d+:\d\d(:\d\d(\.\d+)?)?( ?[APap][Mm])?")
AMOUNT = re.compile(
    r"(?P<before>\D{0,5}?)(?P<number>(\d{1,3}((,\d\d)*[,.'\s]\d{3})+|\d+)([.,]\d+)?)(?P<after>\D{0,12}[23]?)"
)
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
"""Chinese and Japanese have no spaces, so each of their characters is a word."""
LONGEST_DATE = 48


def read_date(text: str) -> datetime.datetime | None:
    """None unless it has a year of four digits and a month, and means the same in every country."""
    text = text.strip()
    if ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(text)
    if len(text) > LONGEST_DATE or not YEAR.search(text) or DECIMAL.fullmatch(text.replace(",", "")):
        return None
    # Any part that the text lacks comes from the default, and so differs between the two.
    first = _parse(text, datetime.datetime(1, 1, 1), day_first=False)
    second = first and _parse(text, datetime.datetime(2, 3, 1), day_first=not YEAR.match(text))
    return first if first == second else None


def looks_like_a_date(text: str) -> bool:
    """Whether it is some way to write a date or a time, readable or not."""
    text = text.strip()
    if len(text) > LONGEST_DATE:
        return False
    if SHORT_DATE.fullmatch(text) or CLOCK_TIME.fullmatch(text):
        return True
    numbers = re.findall(r"\d+", text)
    if YEAR.search(text) and any(len(number) <= 2 for number in numbers):
        return True
    # What is left has a year of two digits and its month in words, or no year at all.
    return bool(numbers) and bool(re.search(r"[^\W\d]{3}", text)) and _parse(text, None, day_first=False) is not None


def looks_like_an_amount(text: str) -> bool:
    """Whether it is one number with separators or a unit, such as "1,250" or "70kg", and no code such as "C536"."""
    match = AMOUNT.fullmatch(text.strip())
    if match is None:
        return False
    before = match["before"].strip("-+( ")
    after = match["after"]
    if after[-1:].isdigit() and not after[:-1].strip().isalpha():  # as in "m2"
        return False
    if not match["number"].isdigit():
        return True
    is_currency = re.fullmatch(r"[A-Z]{3} |[A-Z]{0,2}[^\w\s#-]+ ?", match["before"].lstrip("-+(")) is not None
    if before and not is_currency:
        return False
    return is_currency or not re.fullmatch(r"[A-Z]?", after) or not after


def words_in(text: str) -> set[str]:
    return set(WORD.findall(text.casefold()))


def _parse(text: str, default: datetime.datetime | None, day_first: bool) -> datetime.datetime | None:
    from dateutil import parser

    try:
        return parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
    except (ValueError, OverflowError):
        return None


def _zone(name: str | None, offset: int | None) -> datetime.tzinfo | None:
    """A name such as CST means several zones, so it counts only with its offset."""
    if offset is None and name is not None:
        raise ValueError(f"{name} is no offset")
    return None if offset is None else datetime.timezone(datetime.timedelta(seconds=offset))
