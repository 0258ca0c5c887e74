"""One column of a table: what it holds, and its cells as numbers, seconds or the names of categories."""

import datetime
import numbers
from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from backjit.data.dataset import evenly_spaced
from backjit.tables.categories import TRUTHS, name_of
from backjit.tables.text import DECIMAL, looks_like_a_date, looks_like_an_amount, read_date

type Kind = Literal["number", "date", "category"]

EPOCH = datetime.datetime(1970, 1, 1)
NEARLY_ALL = 0.9
MANY_VALUES = 20
"""A column of fewer different texts loses little as categories, whatever they say."""
TEXTS_TO_TRY = 200


_ABOUT_DATES = (
    "X has dates or times such as {text!r} in column {name!r}, whose day and month cannot be told apart or which "
    "cannot be read: convert them"
)
_ABOUT_AMOUNTS = "X has amounts such as {text!r} in column {name!r}, with separators or a unit: convert them to numbers"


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
        values = [value for value in self.distinct if not _is_blank(value)]
        if self.kind == "category":
            return self.kind
        if self.kind or not values:
            return self.kind if values else None
        found = [*map(_kind_of, values)]
        texts = [value for value in values if isinstance(value, str)]
        others = [value for value, kind in zip(values, found, strict=True) if kind == "category"]
        kinds: list[Kind] = ["date"] if self._has_codes(values, texts, others) else ["date", "number"]
        for kind in kinds:
            if found.count(kind) == len(found):
                return kind
        if len(found) > MANY_VALUES:
            self._refuse_if_nearly_all(found.count("date"), others, len(found), looks_like_a_date, _ABOUT_DATES)
            self._refuse_if_nearly_all(found.count("number"), others, len(found), looks_like_an_amount, _ABOUT_AMOUNTS)
        for kind in kinds:
            if found.count(kind) > max(MANY_VALUES, NEARLY_ALL * len(found)) or self._has_marks(kind, found, others):
                self.as_kind(kind, "make the column categorical, or replace such values by None")
        return "category"

    def _has_codes(self, values: list[Any], texts: list[str], others: list[Any]) -> bool:
        """Whole numbers in text are codes if they repeat, unless a mark such as "?" explains why they are text."""
        if len(texts) < len(values) or any("." in text and DECIMAL.fullmatch(text) for text in texts):
            return False
        if others:
            return any(character.isdigit() for text in others for character in text)  # as in "C536"
        return len(values) <= max(MANY_VALUES, len(self.values) / 2)

    @staticmethod
    def _has_marks(kind: Kind, found: list[Kind], others: list[Any]) -> bool:
        """Whether many values are of this kind, and a few words such as "NA" stand for the rest."""
        return found.count(kind) > max(MANY_VALUES, 3 * len(others))

    def _refuse_if_nearly_all(
        self, readable: int, others: list[Any], total: int, looks_so: Callable[[str], bool], message: str
    ) -> None:
        """As categories they would teach nothing, and what they mean depends on the country or the unit."""
        tried = [str(others[place]) for place in evenly_spaced(len(others), TEXTS_TO_TRY)] if others else []
        alike = [text for text in tried if looks_so(text)]
        if alike and readable + len(others) * len(alike) / len(tried) > NEARLY_ALL * total:
            raise ValueError(message.format(text=alike[0], name=self.name) + ", or make the column categorical")

    def as_kind(self, kind: Kind, advice: str = "that is what training had there") -> NDArray[Any]:
        """As numbers, or as dates in seconds since 1970."""
        if self.distinct is None:
            if self.kind != kind and not np.isnan(self.values).all():
                raise ValueError(f"X has a {self.kind} in column {self.name!r}, but training had a {kind} there")
            return self.values
        distinct = [None if _is_blank(value) else TRUTHS.get(value, value) for value in self.distinct]
        for place, value in enumerate(distinct):
            if value is not None and _kind_of(value) != kind:
                where = f"X at row {np.argmax(self.values == place)}, column {self.name!r}"
                if kind == "date" and isinstance(value, str):
                    advice = "write it as 2024-12-31, since this text is no date, or its day and month could be swapped"
                raise ValueError(f"{where} is {value!r:.80}, but the column holds {kind}s: {advice}")
        converted: NDArray[Any] = np.array([*map(_as_number, distinct)], np.float64)[self.values]
        return converted

    def as_names(self) -> tuple[list[str | None], NDArray[Any]]:
        """As categories: some names, and each row's place among them. 7, 7.0 and "7" have one name."""
        if self.distinct is not None:
            return [*map(name_of, self.distinct)], self.values
        distinct, places = np.unique(self.values, return_inverse=True)
        values = [or_none(value) for value in distinct.tolist()]
        if self.kind == "date":
            values = [None if value is None else EPOCH + datetime.timedelta(seconds=value) for value in values]
        return [*map(name_of, values)], places


def cells_of_array(name: Hashable, array: NDArray[Any]) -> Cells:
    if array.dtype.kind in "biuf":
        return Cells(name, "number", array)
    if array.dtype.kind in "Mm":
        seconds = (array - np.datetime64(0, "s") if array.dtype.kind == "M" else array) / np.timedelta64(1, "s")
        return Cells(name, "date" if array.dtype.kind == "M" else "number", seconds)
    return cells_of_objects(name, None, array.tolist())


def cells_of_series(name: Hashable, series: Any) -> Cells:
    """Of a narwhals series. Times with a zone are taken in UTC."""
    import narwhals

    dtype = series.dtype
    if dtype == narwhals.Datetime and dtype.time_zone is not None:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype in (narwhals.Int128, narwhals.UInt128):  # NumPy has none so wide
        series = series.cast(narwhals.Float64)
    if dtype.is_integer() and series.null_count():  # NumPy would give floats, which round a long code
        return cells_of_objects(name, "number", series.to_list())
    if dtype.is_numeric() or dtype in (narwhals.Boolean, narwhals.Datetime, narwhals.Date, narwhals.Duration):
        return cells_of_array(name, series.to_numpy())
    return cells_of_objects(
        name, "category" if dtype in (narwhals.Categorical, narwhals.Enum) else None, series.to_list()
    )


def cells_of_objects(name: Hashable, kind: Kind | None, objects: list[Any]) -> Cells:
    try:
        places = {value: place for place, value in enumerate(dict.fromkeys(objects))}
    except TypeError as error:
        raise TypeError(
            f"in column {name!r} of X, each argument must be a string, a date or a number: {error}"
        ) from None
    values = np.fromiter(map(places.__getitem__, objects), np.intp, len(objects))
    return Cells(name, kind, values, [*map(or_none, places)])


def or_none(value: Any) -> Any:
    """pandas' NA can be neither compared nor imported here. Its periods stand for their starts."""
    value = getattr(value, "start_time", value)
    if type(value).__name__ == "NAType" or value != value or (isinstance(value, str) and not value):
        return None
    return value


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.isspace())


def _kind_of(value: Any) -> Kind:
    if isinstance(value, str):
        if DECIMAL.fullmatch(value):
            return "number"
        return "category" if read_date(value) is None else "date"
    if isinstance(value, datetime.date | np.datetime64):
        return "date"
    if isinstance(value, complex):
        raise TypeError(f"X must hold real numbers, not {value}")
    is_number = isinstance(value, numbers.Real | Decimal | np.bool_ | datetime.timedelta | datetime.time)
    return "number" if is_number else "category"


def _as_number(value: Any) -> float:
    if isinstance(value, str) and not DECIMAL.fullmatch(value):
        value = read_date(value)
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, datetime.date | np.datetime64):
        value = np.asarray(value, "datetime64[us]")[()] - np.datetime64(0, "s")
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return float(np.timedelta64(value) / np.timedelta64(1, "s"))
    return np.nan if value is None else float(value)
