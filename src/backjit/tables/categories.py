"""The names of categories, and finding a later cell's among them."""

from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np

from backjit.tables.text import DECIMAL, ISO_DATE

UNKNOWN = -1
TRUTHS = {"True": "1", "False": "0"}
MIDNIGHT = " 00:00:00"


def name_of(value: Any) -> str | None:
    """7, 7.0 and "7" have one name. None stands for a missing one."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    return None if value is None else str(value)


def tidy(name: str | None) -> str | None:
    """Without stray spaces. Training knows categories by these names."""
    return None if name is None else " ".join(name.split()) or None


def _in_any_type(name: str | None) -> Any:
    """What a name has in common with itself after a trip through another type, or a CSV file."""
    if (name := tidy(name)) is None:
        return None
    name = TRUTHS.get(name, name).removesuffix(MIDNIGHT)
    try:
        return Decimal(name) if DECIMAL.fullmatch(name) else name
    except InvalidOperation:
        return name


def _roughly(name: str | None) -> Any:
    """In any letter case, and for a fraction in float32."""
    value = _in_any_type(name)
    if isinstance(value, Decimal) and 1e-30 < value.copy_abs() < 1e6:
        return float(np.float32(float(value)))
    return _in_any_type(value.capitalize()) if isinstance(value, str) else value


class Matcher:
    """Looks a name up as it is, then in looser and looser ways. A loose match counts only if it is the only one."""

    def __init__(self, names: Sequence[str | None]) -> None:
        self.exact = {name: code for code, name in enumerate(names)}

    def code_of(self, name: str | None) -> int:
        if (code := self.exact.get(name)) is not None:
            return code
        for loosen, codes in self._looser:
            if (code := codes.get(loosen(name))) is not None:
                return code
        return UNKNOWN

    @cached_property
    def _looser(self) -> list[tuple[Callable[[str | None], Any], dict[Any, int]]]:
        tables: list[tuple[Callable[[str | None], Any], dict[Any, int]]] = []
        for loosen in (tidy, _in_any_type, _roughly):
            codes: dict[Any, int] = {}
            for name, code in self.exact.items():
                key = loosen(name)
                codes[key] = UNKNOWN if key in codes else code
            tables.append((loosen, codes))
        return tables


def spellings_of(name: str | None) -> list[str | None]:
    """The name, and the usual other ways to write it."""
    if name is None:
        return [None, " "]
    plain = str(_in_any_type(name)).removesuffix(".0")
    others = [name.lower(), name.upper(), name.title(), f" {name}", f"{name} ", plain, f"{plain}.0", *TRUTHS]
    if ISO_DATE.fullmatch(plain):
        others.append(plain + MIDNIGHT)
    return [name, *(other for other in others if _roughly(other) == _roughly(name))]


def refuse_variants(labels: Sequence[Any]) -> None:
    """Labels that differ only in case or spaces are more often a slip than two classes."""
    seen: dict[str | None, str] = {}
    for label in labels:
        if isinstance(label, str) and (other := seen.setdefault(tidy(label.casefold()), label)) != label:
            raise ValueError(
                f"y has the labels {other!r:.80} and {label!r:.80}, which differ only in case or spaces: "
                "spell them alike, or name all the labels in classes= if they are different"
            )
