"""A model's history, its columns' importances, and its weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from backjit.model import Model
from backjit.plot.common import axes_or_new, legend
from backjit.tables.ensemble import Ensemble
from backjit.utils.arguments import whole_number

MOST_NAMES = 40
MOST_POINTS = 1000
STRETCHES = 200


def history(
    models: Model | Sequence[Model] | Mapping[Any, Model], measure: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """A measure by epoch, for one model, a list, or a dict by name. Its validation counterpart is dashed.

    By default that is the loss, or for a perceptron without one, the mistakes. More than 1,000 epochs are drawn as
    the mean of each stretch, in a band that shows their range.
    """
    alone = isinstance(models, Model)
    if not isinstance(models, Mapping):
        models = (
            {"training": models} if isinstance(models, Model) else {f"model {n}": m for n, m in enumerate(models, 1)}
        )
    if measure is None:
        histories = [model.history for model in models.values()]
        shared = (name for name in histories[0] if all(name in history for history in histories))
        measure = next((name for name in shared if name.endswith("loss")), "mistakes")
    ax = axes_or_new(ax)
    lines = []
    names = []
    for name, model in models.items():
        if measure not in model.history:
            raise ValueError(f"measure must be one of {list(model.history)} for {name!r}, not {measure!r}")
        lines.append(_curve(ax, model.history[measure]))
        names.append(name)
        if held := model.history.get(f"validation_{measure}"):
            lines.append(_curve(ax, held, linestyle="--", color=lines[-1].get_color()))
            names.append("validation" if alone else f"{name}, validation")
    ax.set(xlabel="epoch", ylabel=measure.replace("_", " "))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(lines) > 1 or not alone:
        legend(ax, lines, names)
    return ax


def _curve(ax: Axes, values: Sequence[float], **style: Any) -> Line2D:
    """More points than the picture has room for become the mean of each stretch, in a band that shows their range."""
    epochs = np.arange(1, len(values) + 1)
    if len(values) <= MOST_POINTS:
        return ax.plot(epochs, values, marker="." if len(values) <= 30 and not style else None, **style)[0]
    middles = [stretch.mean() for stretch in np.array_split(epochs, STRETCHES)]
    stretches = np.array_split(np.asarray(values), STRETCHES)
    [line] = ax.plot(middles, [stretch.mean() for stretch in stretches], **style)
    lows = [stretch.min() for stretch in stretches]
    highs = [stretch.max() for stretch in stretches]
    ax.fill_between(middles, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
    return line


def importances(values: Mapping[Any, float], most: int = 20, *, ax: Axes | None = None) -> Axes:
    """A bar for each of the `most` largest of what `Model.importances` gives, with the largest on top."""
    if not isinstance(values, Mapping):
        raise TypeError(f"values must be what model.importances(X, y) returns, not {values!r:.80}")
    names = sorted(values, key=lambda name: -values[name])[: whole_number("most", most, at_least=1)][::-1]
    ax = axes_or_new(ax)
    ax.barh(range(len(names)), [values[name] for name in names])
    ax.set_yticks(range(len(names)), map(str, names), parse_math=False, usetex=False)
    ax.set_xlabel("fall in score when shuffled")
    return ax


def weights(model: Model, layer: int = 0, *, shape: tuple[int, int] | None = None, ax: Axes | None = None) -> Axes:
    """A layer's weights, red for positive and blue for negative: a row for each unit, and a column for each input.

    With `shape`, the rows and columns of the input as an image, each unit is drawn as such an image. A
    convolution's filters always are, with their channels side by side.
    """
    layers = model.weights
    if not -len(layers) <= whole_number("layer", layer) < len(layers):
        raise ValueError(f"layer must be from {-len(layers)} to {len(layers) - 1}, not {layer}")
    array = layers[layer][0]
    ax = axes_or_new(ax)
    if array.ndim > 2:  # each filter is an image, with its channels side by side
        array = array.reshape(-1, *array.shape[-3:]).transpose(0, 2, 1, 3)
        shape = len(array), array.shape[1] * array.shape[2]
    units = np.atleast_2d(array.reshape(-1, array.shape[-1]).T if array.ndim > 1 else array)
    is_last = layer % len(layers) == len(layers) - 1 and model.classes is not None
    names = [str(name) for name in model.classes[-len(units) :]] if is_last and model.classes is not None else []
    # A few outliers must not wash out the rest.
    reach = float(np.quantile(np.abs(units), 0.995, method="higher")) or 1.0
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "interpolation": "nearest"}
    if shape is None:
        image = ax.imshow(units, aspect="auto", **style)
        ax.set(xlabel="input", ylabel="class" if names else "unit")
        reads_columns = layer % len(layers) == 0 and not isinstance(model, Ensemble)  # its nets read encoded features
        for axis, labels in ((ax.xaxis, model.columns if reads_columns else None), (ax.yaxis, names)):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if labels and len(labels) <= MOST_NAMES:
                axis.set_ticks(range(len(labels)), map(str, labels), parse_math=False, rotation=90 * (axis is ax.xaxis))
    else:
        if len(shape) != 2 or math.prod(shape) != units.shape[1]:
            raise ValueError(
                f"shape must be rows and columns that make the layer's {units.shape[1]} inputs, not {shape}"
            )
        gap = max(1, shape[0] // (4 if names else 12))
        across = math.ceil(math.sqrt(2 * len(units)))
        height = shape[0] + gap
        width = shape[1] + gap
        sheet = np.full((math.ceil(len(units) / across) * height, across * width), np.nan)
        for number, unit in enumerate(units):
            top = number // across * height + gap
            left = number % across * width
            sheet[top : top + shape[0], left : left + shape[1]] = unit.reshape(shape)
            if names:
                ax.text(left + (shape[1] - 1) / 2, top - 0.5, names[number], ha="center", va="bottom", parse_math=False)
        image = ax.imshow(sheet, **style)
        ax.set_axis_off()
    ax.figure.colorbar(image, ax=ax, label="weight", shrink=0.7)
    return ax
