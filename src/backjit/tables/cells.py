"""One column of a table: what it holds, and its cells as numbers, seconds or the names of categories."""

import datetime
import numbers
import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Kind: TypeAlias = Literal["number", "date", "category"]

ISO_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:.*)?")
LOCAL_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d\d(\d\d)?( .*)?")
MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DAY = r"\d\d?(st|nd|rd|th)?"
WORDED_DATE = re.compile(rf"(\w+,? )?({DAY}[- ]?{MONTH}|{MONTH}\.?[- ]{DAY})[-., ]*\d\d.*")
AMOUNT = re.compile(r"[-+(\s$€£¥₹]*(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?[)\s$€£¥₹%]*(\s(?P<unit>[^\W\d][\w/]{0,9}))?")
DECIMAL = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
EPOCH = datetime.datetime(1970, 1, 1)
TRUTHS = {"True": "1", "False": "0"}
MIDNIGHT = " 00:00:00"
NEARLY_ALL = 0.9
MANY_VALUES = 20


class Cells(NamedTuple):
    """Numbers or seconds, with NaN where one is missing; or else each row's place among the `distinct` objects."""

    name: Hashable
    kind: Kind | None  # None where only the objects can tell
    values: NDArray[Any]
    distinct: list[Any] | None = None  # None stands for a missing one

    def find_kind(self) -> Kind | None:
        """None if all are missing. Text is read as numbers or dates only where it cannot be a code."""
        if self.distinct is None:
            return None if np.isnan(self.values).all() else self.kind
        found = [_kind_of(value) for value in self.distinct if value is not None]
        if self.kind or not found:
            return self.kind
        texts = [value for value in self.distinct if isinstance(value, str)]
        most = max(MANY_VALUES, NEARLY_ALL * len(found))
        others = [text for text in texts if not DECIMAL.fullmatch(text)]
        self._refuse_local_forms(others, len(texts) - len(others), most)
        # Whole numbers in text are codes, unless so few of them repeat that they would be ignored.
        lettered = any(map(str.isdigit, "".join(others)))  # as in "C536", and not in the "?" that marks a gap
        repeats = len(found) <= max(MANY_VALUES, len(self.values) / 2) or lettered
        codes = (
            repeats and len(texts) == len(found) and not any("." in text and DECIMAL.fullmatch(text) for text in texts)
        )
        kinds: list[Kind] = ["date"] if codes else ["date", "number"]
        for kind in kinds:
            if found.count(kind) == len(found):
                return kind
            if found.count(kind) > most:
                self.as_kind(kind, "make the column categorical, or replace such values by None")
        return "category"

    def _refuse_local_forms(self, texts: list[str], plain_numbers: int, most: float) -> None:
        """As categories they would teach nothing, and what they mean depends on the country."""
        for pattern, why in ((LOCAL_DATE, "whose day and month cannot be told apart"), (WORDED_DATE, "as text")):
            if len(dates := [*filter(pattern.fullmatch, texts)]) > most:
                raise ValueError(
                    f"X has dates such as {dates[0]!r} in column {self.name!r}, {why}: "
                    "convert them to dates, or make the column categorical"
                )
        amounts = [*filter(None, map(AMOUNT.fullmatch, texts))]
        units = Counter(amount["unit"] for amount in amounts)
        if any(count + plain_numbers * (unit is None) > most for unit, count in units.items()):
            raise ValueError(
                f"X has amounts such as {amounts[0].string!r} in column {self.name!r}, with separators or a unit: "
                "convert them to numbers, or make the column categorical"
            )

    def as_kind(self, kind: Kind, advice: str = "that is what training had there") -> NDArray[Any]:
        """As numbers, or as dates in seconds since 1970."""
        if self.distinct is None:
            if self.kind != kind and not np.isnan(self.values).all():
                raise ValueError(f"X has a {self.kind} in column {self.name!r}, but training had a {kind} there")
            return self.values
        distinct = [TRUTHS.get(value, value) for value in self.distinct]
        for place, value in enumerate(distinct):
            if value is not None and _kind_of(value) != kind:
                where = f"X at row {np.argmax(self.values == place)}, column {self.name!r}"
                raise ValueError(f"{where} is {value!r:.80}, but the column holds {kind}s: {advice}")
        converted: NDArray[Any] = np.array([*map(_as_number, distinct)], np.float64)[self.values]
        return converted

    def as_names(self) -> tuple[list[str | None], NDArray[Any]]:
        """As categories: some names, and each row's place among them. 7, 7.0 and "7" have one name."""
        if self.distinct is not None:
            return [*map(_name_of, self.distinct)], self.values
        distinct, places = np.unique(self.values, return_inverse=True)
        if self.kind == "date":
            return [
                None if np.isnan(x) else str(EPOCH + datetime.timedelta(seconds=x)) for x in distinct.tolist()
            ], places
        return [_name_of(_or_none(value)) for value in distinct.tolist()], places


def cells_of_array(name: Hashable, array: NDArray[Any]) -> Cells:
    if array.dtype.kind in "biuf":
        return Cells(name, "number", array)
    if array.dtype.kind in "Mm":
        seconds = (array - np.datetime64(0, "s") if array.dtype.kind == "M" else array) / np.timedelta64(1, "s")
        return Cells(name, "date" if array.dtype.kind == "M" else "number", seconds)
    return _cells_of_objects(name, None, array.tolist())


def cells_of_series(series: Any) -> Cells:
    """Of a narwhals series. Times with a zone are taken in UTC."""
    import narwhals

    name = series.name
    dtype = series.dtype
    if dtype == narwhals.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (narwhals.Int128, narwhals.UInt128):  # NumPy has none so wide
        series = series.cast(narwhals.Float64)
    if dtype.is_numeric() or dtype in (narwhals.Boolean, narwhals.Datetime, narwhals.Date, narwhals.Duration):
        return cells_of_array(name, series.to_numpy())
    return _cells_of_objects(
        name, "category" if dtype in (narwhals.Categorical, narwhals.Enum) else None, series.to_list()
    )


def _cells_of_objects(name: Hashable, kind: Kind | None, objects: list[Any]) -> Cells:
    try:
        places = {value: place for place, value in enumerate(dict.fromkeys(objects))}
    except TypeError as error:
        raise TypeError(
            f"in column {name!r} of X, each argument must be a string, a date or a number: {error}"
        ) from None
    values = np.fromiter(map(places.__getitem__, objects), np.intp, len(objects))
    return Cells(name, kind, values, [*map(_or_none, places)])


def _or_none(value: Any) -> Any:
    """pandas' NA can be neither compared nor imported here. Its periods stand for their starts."""
    value = getattr(value, "start_time", value)
    return (
        None if type(value).__name__ == "NAType" or value != value or (isinstance(value, str) and not value) else value
    )


def _kind_of(value: Any) -> Kind:
    if isinstance(value, str):
        if ISO_DATE.fullmatch(value):
            with suppress(ValueError):
                datetime.datetime.fromisoformat(value.replace("/", "-"))
                return "date"
        return "number" if DECIMAL.fullmatch(value) else "category"
    if isinstance(value, datetime.date | np.datetime64):
        return "date"
    if isinstance(value, complex):
        raise TypeError(f"X must hold real numbers, not {value}")
    return (
        "number"
        if isinstance(value, numbers.Real | Decimal | np.bool_ | datetime.timedelta | datetime.time)
        else "category"
    )


def _as_number(value: Any) -> float:
    if isinstance(value, str) and not DECIMAL.fullmatch(value):
        value = datetime.datetime.fromisoformat(value.replace("/", "-"))
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, datetime.date | np.datetime64):
        value = np.asarray(value, "datetime64[us]")[()] - np.datetime64(0, "s")
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(value) / np.timedelta64(1, "s"))
    return np.nan if value is None else float(value)


def alias_of(name: str | None) -> str | None:
    """What a name has in common with itself after a trip through another type, or a CSV file."""
    if name is None:
        return None
    name = TRUTHS.get(name, name).removesuffix(MIDNIGHT)
    if name.removeprefix("-").removesuffix(".0").isdigit():
        name = name.removesuffix(".0")
    return name.lstrip("0") or "0" if name.isdigit() else name


def spellings_of(name: str | None) -> list[str | None]:
    """The name, and the usual others that have its alias."""
    alias = alias_of(name)
    others = [alias, f"{alias}.0", *TRUTHS] + [f"{alias}{MIDNIGHT}"] * bool(ISO_DATE.fullmatch(alias or ""))
    return [name, *(other for other in others if alias_of(other) == alias)]


def _name_of(value: Any) -> str | None:
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    return None if value is None else str(value)
