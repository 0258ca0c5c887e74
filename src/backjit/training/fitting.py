"""What every training function makes of the user's arguments."""

import secrets
import socket
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backjit.arguments import device_name, flag, float_type, one_of, whole_number
from backjit.data.arrays import as_finite
from backjit.data.dataset import Dataset, make_dataset, require_finite_rows
from backjit.data.folds import Fold, Split, fold_of
from backjit.data.inputs import Columns, as_inputs
from backjit.data.sparse import Rows, SparseRows
from backjit.data.targets import Meaning
from backjit.data.weighting import find_weighting
from backjit.devices import Setup, gpu_count
from backjit.learners.memory import Course, Judging, Memory
from backjit.network import Weights
from backjit.scaling import SCALINGS, Scaler
from backjit.teams import ALONE, Team
from backjit.windows import Shape

OWN_DATA = {"X", "y", "sample_weight", "rows", "checkpoint", "initial_weights"}
OWN_TO_A_RANK = {"comm", "device", "threads", "progress"}


def make_setup(device: object, dtype: object, threads: object, precision: object = None, team: Team = ALONE) -> Setup:
    threads = None if threads is None else whole_number("threads", threads, at_least=1)
    setup = Setup(device_name(device), float_type(dtype), threads)
    if team.size > 1:
        hosts = team.gather(socket.gethostname())
        if device == "cuda":  # a host's ranks take its GPUs in turn
            setup = setup._replace(device=f"cuda:{hosts[: team.rank].count(hosts[team.rank]) % gpu_count()}")
    if precision is None:
        return setup
    if setup.dtype != np.float32:
        raise ValueError(f"precision={precision!r} keeps float32 weights, so it cannot go with dtype='float64'")
    options = ["bfloat16"] if setup.device == "cpu" else ["bfloat16", "tf32"]
    return setup._replace(precision=one_of(f"precision on {setup.device}", precision, options))


def make_course(batch_size: object, shuffle: object, seed: object, team: Team = ALONE) -> Course:
    if isinstance(batch_size, str) and batch_size != "full":
        raise ValueError(f"batch_size must be a whole number or 'full', not {batch_size!r}")
    return Course(
        None if isinstance(batch_size, str) else whole_number("batch_size", batch_size, at_least=1),
        flag("shuffle", shuffle),
        team.gather(secrets.randbits(64))[0] if seed is None else whole_number("seed", seed, at_least=0),
    )


@dataclass(frozen=True)
class Material:
    """The user's data, checked and weighted, and what a model will remember of it."""

    training: Dataset
    held_out: Dataset | None
    memory: Memory
    given: list[Dataset]  # before any split or scaling of weights, which follow how the rows are spread over ranks
    class_weight: Any

    def restarted(self, number: int) -> Memory:
        """A memory of its own for each restart, with a seed of its own."""
        if not number:
            return self.memory
        course = replace(self.memory.course, seed=self.memory.course.seed + number)
        return replace(self.memory, course=course, scaler=deepcopy(self.memory.scaler), history={})


def gather_material(
    inputs: Rows,
    columns: Columns,
    y: Any,
    meaning: Callable[[NDArray[Any]], Meaning],
    course: Course,
    dtype: np.dtype[Any],
    *,
    sample_weight: Any,
    class_weight: Any,
    validation: Any,
    scaling: str | None,
    rows: Any = None,
    centred: bool = True,
    pictures: Sequence[Shape] = ((),),
    team: Team = ALONE,
) -> Material:
    """`pictures` are as `as_inputs` takes them. Scaling goes by the channels of the first."""
    team.require_same(
        "the columns of X, and whether it is sparse", (inputs.shape[1], columns, isinstance(inputs, SparseRows))
    )
    scaler = None if scaling is None else Scaler.blank(one_of("scaling", scaling, SCALINGS), inputs.shape[1], centred)
    if scaler is not None and pictures[0]:
        scaler.channels = pictures[0][-1]
    data = make_dataset(inputs, y, meaning, dtype, sample_weight, rows=rows)
    fold = fold_of(validation, course.seed)
    read = partial(as_inputs, width=inputs.shape[1], columns=columns, pictures=pictures)
    given = [data]
    data, held = held_out_rows(data, fold or validation, dtype, read, scaler, team)
    given += [held] if held and not fold else []
    weighting = find_weighting(data, class_weight, team)
    data = weighting.apply(data, dtype)
    if scaler is not None:
        scaler.absorb(data, team)
    held = None if held is None else weighting.centred_on(held, team).apply(held, dtype)
    memory = Memory(data.meaning, columns, scaler, weighting, course, isinstance(inputs, SparseRows))
    memory.judging = None if held is None else Judging(fold, brings_rows=fold is None)
    return Material(data, held, memory, given, class_weight)


def held_out_rows(
    data: Dataset, validation: Any, dtype: np.dtype[Any], read: Callable[[Any], Rows], scaler: Scaler | None, team: Team
) -> tuple[Dataset, Dataset | None]:
    """The rows for training, and any for validation."""
    if validation is None or isinstance(validation, Fold | Split):
        return (data, None) if validation is None else validation.split(data, team)
    try:
        X, y, *weights = validation
        held = make_dataset(read(X), y, data.meaning, dtype, *weights)
        require_finite_rows(held.inputs, dtype if scaler is None else np.dtype(np.float64), held.kept)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in validation, {error}") from None
    return data, held


def require_agreement(options: dict[str, Any], team: Team) -> None:
    """Ranks that were given different arguments would not make the same calls on each other."""

    def outline(name: str, value: Any) -> str:
        if name == "validation" and isinstance(value, tuple | list):
            return f"{sum(part is not None for part in value)} arrays"
        if value is not None and (name in OWN_DATA or callable(value)):
            return "one"
        return repr(sorted(value.items(), key=repr) if isinstance(value, dict) else value)

    if team.size > 1:
        shared = {name: outline(name, value) for name, value in options.items() if name not in OWN_TO_A_RANK}
        first, *others = team.gather(shared)
        for rank, other in enumerate(others, start=1):
            for name in sorted(first.keys() | other.keys()):
                if first.get(name) != other.get(name):
                    found = f"rank 0 has {first.get(name)!s:.200}, but rank {rank} has {other.get(name)!s:.200}"
                    raise ValueError(f"ranks differ in {name}: {found}")


def check_weights(
    weights: Any, shapes: list[tuple[tuple[int, ...], ...]], dtype: np.dtype[Any], argument: str = "initial_weights"
) -> Weights | None:
    if weights is None:
        return None
    if not isinstance(weights, Sequence) or not all(isinstance(arrays, Sequence) for arrays in weights):
        raise TypeError(f"{argument} must be like model.weights: a list with a tuple, such as (W, b), for each layer")
    if len(weights) != len(shapes):
        raise ValueError(f"{argument} has {len(weights)} entries, but there are {len(shapes)} layers with weights")
    checked = []
    for number, (arrays, needed) in enumerate(zip(weights, shapes, strict=True)):
        name = f"{argument}[{number}]"
        checked.append(tuple(as_finite(f"{name}[{i}]", array, dtype) for i, array in enumerate(arrays)))
        if (found := tuple(array.shape for array in checked[-1])) != needed:
            raise ValueError(f"{name} has shapes {found}, but the model needs {needed}")
        if len(needed) == 4 and checked[-1][3].min() < 0:
            raise ValueError(f"{name}[3] is batch norm's variance, which cannot be negative")
    return checked
