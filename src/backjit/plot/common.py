"""Axes, and users' text on them. Names and labels are drawn as they are, never as mathematics."""

from collections.abc import Iterable
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def legend(ax: Axes, handles: list[Any], names: Iterable[object], **options: Any) -> None:
    drawn = ax.legend(handles, ["?"] * len(handles), fontsize="small", **options)
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set(text=str(name), parse_math=False, usetex=False)
