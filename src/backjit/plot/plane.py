"""Models of two inputs, drawn on their plane."""

from itertools import islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import NDArray

from backjit.data.arrays import as_finite
from backjit.data.frames import column_names
from backjit.data.inputs import as_inputs
from backjit.data.labels import as_labels, class_numbers
from backjit.data.sparse import SparseRows
from backjit.model import Model
from backjit.plot.common import axes_or_new, legend
from backjit.training.replay import replay
from backjit.utils.arguments import whole_number

GRID = 400
MOST_IN_LEGEND = 12


class Plane:
    """The points, and the grid on which a model's answers are painted behind them."""

    def __init__(self, ax: Axes, X: Any, columns: Any) -> None:
        rows: Any = as_inputs(X, columns=columns)
        if rows.shape[1] != 2:
            raise ValueError(f"X has {rows.shape[1]} columns, but only a model of 2 inputs can be drawn on a plane")
        self.ax = ax
        self.points = as_finite(
            "X", rows.to_scipy().toarray() if isinstance(rows, SparseRows) else rows[:], np.dtype(float)
        )
        border = 0.12 * np.where(np.ptp(self.points, axis=0) > 0, np.ptp(self.points, axis=0), 1)
        low = self.points.min(axis=0) - border
        high = self.points.max(axis=0) + border
        self.across, self.up = np.linspace(low, high, GRID).T
        self.grid = np.stack(np.meshgrid(self.across, self.up), axis=-1).reshape(-1, 2)
        self.extent = (low[0], high[0], low[1], high[1])
        first, second = columns or column_names(X) or ("x₁", "x₂")
        ax.set_xlabel(str(first), parse_math=False)
        ax.set_ylabel(str(second), parse_math=False)

    def paint(self, values: NDArray[Any], **options: Any) -> Any:
        return self.ax.imshow(values.reshape(GRID, GRID), origin="lower", extent=self.extent, aspect="auto", **options)

    def draw_classes(self, classes: NDArray[Any], y: Any) -> tuple[Any, Any, NDArray[np.int32]]:
        """Returns the picture of the regions and the marks on mistakes, both still empty, and the class numbers."""
        numbers = class_numbers(as_labels("y", y), classes)
        count = len(classes)
        if len(numbers) != len(self.points):
            raise ValueError(f"X has {len(self.points)} rows, but y has {len(numbers)}")
        colours = colormaps["tab10"](np.arange(count)) if count <= 10 else colormaps["turbo"](np.linspace(0, 1, count))
        style = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": count - 0.5, "interpolation_stage": "rgba"}
        regions = self.paint(np.zeros(GRID * GRID), alpha=0.22, **style)
        size = float(np.clip(4000 / len(numbers), 6, 45))
        x, y = self.points.T
        dots = [
            self.ax.scatter(
                x[numbers == k], y[numbers == k], s=size, color=colours[k], edgecolors="white", linewidths=0.5
            )
            for k in range(count)
        ]
        marks = self.ax.scatter([], [], s=3 * size, facecolors="none", edgecolors="black", linewidths=1.2)
        shown = count if count <= MOST_IN_LEGEND else 0
        legend(
            self.ax,
            [*dots[:shown], marks],
            [*classes[:shown], "wrong"],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        return regions, marks, numbers


def boundary(model: Model, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """A model's answers over the plane, behind the points. A classifier's mistakes are ringed."""
    plane = Plane(axes_or_new(ax), X, model.columns)
    answers = model.predict(plane.grid)
    classes = model.classes
    if answers.ndim != 1:
        raise ValueError(f"the model gives {answers.shape[1]} answers for each row, but boundary draws one")
    if classes is None:
        targets = as_finite("y", y, np.dtype(float)).ravel()
        image = plane.paint(answers, vmin=min(answers.min(), targets.min()), vmax=max(answers.max(), targets.max()))
        plane.ax.scatter(
            plane.points[:, 0],
            plane.points[:, 1],
            c=targets,
            cmap=image.cmap,
            norm=image.norm,
            edgecolors="white",
        )
        plane.ax.figure.colorbar(image, ax=plane.ax, label="prediction")
        return plane.ax
    regions, marks, numbers = plane.draw_classes(classes, y)
    regions.set_data(class_numbers(answers, classes).reshape(GRID, GRID))
    wrong = model.predict(plane.points) != classes[numbers]
    marks.set_offsets(plane.points[wrong])
    plane.ax.set_title(f"{wrong.sum()} of {len(wrong)} wrong")
    return plane.ax


class Film(FuncAnimation):
    """It plays by itself as the last value of a notebook's cell."""

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def animate(X: Any, y: Any, *, ax: Axes | None = None, frames: int = 100, interval: int = 400, **options: Any) -> Film:
    """Train a perceptron with `train_perceptron`'s `options`, and show its line after each of `frames` updates.

    `interval` is in milliseconds. Save the result with `.save("learning.gif")`.
    """
    plane = Plane(axes_or_new(ax), X, None)
    classes, updates = replay(plane.points, y, options)
    regions, marks, numbers = plane.draw_classes(classes, y)
    steps = list(islice(updates, 1 + whole_number("frames", frames, at_least=1)))
    cause = plane.ax.scatter([], [], s=260, marker="x", color="black", linewidths=1, zorder=0.5)
    (line,) = plane.ax.plot([], [], color="black", linewidth=1.5, scalex=False, scaley=False)

    def show(number: int) -> tuple[Any, ...]:
        epoch, row, (W, b) = steps[number]
        regions.set_data(_decide(plane.grid @ W + b).reshape(GRID, GRID))
        wrong = _decide(plane.points @ W + b) != numbers
        marks.set_offsets(plane.points[wrong])
        cause.set_offsets(plane.points[[] if row is None else [row]])
        line.set_data(_line(W[:, 0], b[0], plane.extent) if len(b) == 1 else np.empty((2, 0)))
        plane.ax.set_title(f"{f'update {number}, in epoch {epoch}' if number else 'the start'}: {wrong.sum()} wrong")
        return regions, marks, cause, line

    show(0)
    return Film(plane.ax.get_figure(root=True), show, len(steps), interval=interval)  # type: ignore[arg-type]


def _decide(scores: NDArray[Any]) -> NDArray[Any]:
    return scores[:, 0] >= 0 if scores.shape[1] == 1 else scores.argmax(axis=1)


def _line(w: NDArray[Any], b: float, extent: tuple[float, ...]) -> NDArray[Any]:
    """The two coordinates of the ends of w·x + b = 0, solved along whichever axis it follows more closely."""
    spans = np.reshape(extent, (2, 2))
    if not w.any():
        return np.empty((2, 0))
    solved = int(np.argmax(np.abs(w) * np.ptp(spans, axis=1)))
    spans[solved] = -(b + w[1 - solved] * spans[1 - solved]) / w[solved]
    return spans
