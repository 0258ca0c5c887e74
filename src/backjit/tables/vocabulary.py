"""Finding a schema: each column's kind, its categories and its words. Later rows may add to it."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.tables.categories import UNKNOWN, tidy
from backjit.tables.cells import MANY_VALUES, Cells, Kind
from backjit.tables.schema import Column, Schema
from backjit.tables.splitting import by_column
from backjit.tables.text import words_in
from backjit.utils.communicator import Communicator

MOST_CATEGORIES = 100_000
MOST_FROM_UPDATES = 2000
"""Updates add none to a column that has this many flags, since each costs every later step."""
FEW_CATEGORIES = 8
"""In a column of more, one that was seen only once counts as unknown. So a column of unique names adds nothing."""
MOST_SEEN_ONCE = 1000
MOST_WORDS = 4000
SENTENCE_WORDS = 3
STRAY_SHARE = 0.2
"""A column is read as free text if its cells are sentences, or if this share of them never come twice."""

Counts = Counter[str | None]


def find_schema(cells: NDArray[Any] | list[Cells], named: bool, rows: Any, comm: Communicator) -> Schema:
    """`rows` are those whose categories count."""
    described: list[tuple[Hashable, Kind | None]]
    if isinstance(cells, np.ndarray):
        described = [(number, "number") for number in range(cells.shape[1])]
    else:
        described = [(held.name, held.find_kind()) for held in cells]
    comm.require_same("the columns of X", [name for name, _ in described])
    kinds = [_agreed([kind for _, kind in own]) for own in zip(*comm.gather(described), strict=True)]
    counts = {}
    if "category" in kinds:
        listed = by_column(cells)
        counts = {place: _count(listed[place], rows) for place, kind in enumerate(kinds) if kind == "category"}
    totals = _summed(counts, comm)
    columns = []
    for place, ((name, _), kind) in enumerate(zip(described, kinds, strict=True)):
        columns.append(_categorical(name, totals[place]) if kind == "category" else Column(name, kind))
    return Schema(tuple(columns), named)


def widened(
    column: Column, held: Cells, rows: Any, flags: int, remembers: bool, comm: Communicator
) -> tuple[Column, int]:
    """The column with what these later rows add, and the number of new categories.

    They go after its first `flags`. If it `remembers`, a category may make its two appearances in different calls.
    """
    if column.kind is None:
        kind = _agreed(comm.gather(held.find_kind()))
        column = column if kind is None else replace(column, kind=kind)
    if column.kind != "category":
        return column, 0
    counts = _summed({0: _count(held, rows)}, comm)[0]
    if column.words and len(column.words) < MOST_WORDS:
        words = [word for word in _usual_words(counts) if word not in column.word_numbers]
        column = replace(column, words=(*column.words, *words)[:MOST_WORDS]) if words else column
    unknown = Counts({name: count for name, count in counts.items() if column.matcher.code_of(name) == UNKNOWN})
    if not unknown or len(column.categories) >= MOST_CATEGORIES:
        return column, 0
    unknown.update(name for name in column.seen_once if name in unknown)
    are_few = bool(column.categories) and len(column.categories) + len(unknown) <= FEW_CATEGORIES
    new = _commonest_first(unknown, least=1 if are_few else 2)[: max(0, MOST_FROM_UPDATES - flags)]
    if new:
        column = replace(column, categories=(*column.categories[:flags], *new, *column.categories[flags:]))
    if remembers:
        seen_once = [name for name in column.seen_once if name not in unknown]
        seen_once += [] if are_few else [name for name, count in unknown.items() if count == 1]
        column = replace(column, seen_once=tuple(seen_once[-MOST_SEEN_ONCE:]))
    return column, len(new)


def _agreed(kinds: list[Kind | None]) -> Kind | None:
    """Of several ranks' kinds for one column."""
    found = set(kinds) - {None}
    return "category" if len(found) > 1 else next(iter(found), None)


def _summed(counts: dict[int, Counts], comm: Communicator) -> dict[int, Counts]:
    if comm.size == 1:
        return counts
    parts = comm.gather(counts)
    return {place: sum((part[place] for part in parts), Counts()) for place in counts}


def _count(held: Cells, rows: Any) -> Counts:
    names, places = held.as_names()
    counts = Counts()
    for name, count in zip(names, np.bincount(places[rows], minlength=len(names)).tolist(), strict=True):
        if count:
            counts[tidy(name)] += count
    return counts


def _categorical(name: Hashable, counts: Counts) -> Column:
    categories = _commonest_first(counts, least=1 if len(counts) <= FEW_CATEGORIES else 2)[:MOST_CATEGORIES]
    stray_share = 1 - sum(counts[category] for category in categories) / max(1, counts.total())
    words: list[str] = []
    if len(counts) > MANY_VALUES:
        are_sentences = sum((text or "").count(" ") + 1 for text in counts) >= SENTENCE_WORDS * len(counts)
        if are_sentences or stray_share > STRAY_SHARE:
            words = _usual_words(counts)[:MOST_WORDS]
    return Column(name, "category", tuple(categories), tuple(words), is_mostly_known=stray_share < STRAY_SHARE)


def _usual_words(counts: Counts) -> list[str]:
    """Those that different texts share, but not all do."""
    shared = Counter(word for text in counts if text for word in words_in(text))
    texts = len(counts) - (None in counts)
    return [word for word in _commonest_first(shared, least=2) if shared[word] < texts]


def _commonest_first(counts: Counter[Any], least: int) -> list[Any]:
    return sorted((name for name, count in counts.items() if count >= least), key=lambda x: (-counts[x], x or ""))
