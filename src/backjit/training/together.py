"""Running many trainings at once: a net to a core, or a net to a block of the GPU."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextvars import copy_context
from functools import partial
from typing import Any

import numba

from backjit.data.dataset import naming_bad_values
from backjit.devices import Lesson, learn_together
from backjit.errors import DivergenceError
from backjit.model import Model
from backjit.training.epochs import Training
from backjit.training.progress import Progress

Outcome = Model | DivergenceError


class _Share(Progress):
    """One training's part of the bar. It is also where that training hears that the others have stopped."""

    def __init__(self, whole: Progress, lock: threading.Lock, stopped: threading.Event) -> None:
        self._whole = whole
        self._lock = lock
        self._stopped = stopped
        self._done = 0.0

    def show(self, epochs_done: float, history: dict[str, list[Any]]) -> None:
        if self._stopped.is_set():
            raise CancelledError
        with self._lock:
            self._whole.show(self._whole.done + epochs_done - self._done, {})
        self._done = epochs_done


def run_together(trainings: Sequence[Training], threads: int | None, progress: Progress) -> list[Outcome]:
    """A training that diverges leaves its error in its place. Any other error stops them all."""
    progress.epochs = sum(training.epochs for training in trainings)
    if len(trainings) == 1:
        return [_outcome(partial(trainings[0].run, progress))]
    lock = threading.Lock()
    stopped = threading.Event()
    shares = {training: _Share(progress, lock, stopped) for training in trainings}
    if trainings and trainings[0].team.size > 1:  # ranks must work on the same one
        return [_outcome(partial(training.run, shares[training])) for training in trainings]
    outcomes = _run_in_step([training for training in trainings if _shares_a_grid(training)], shares)
    rest = [training for training in trainings if training not in outcomes]
    cores = threads or numba.get_num_threads()
    workers = max(1, min(cores, len(rest)))
    each = min(cores // workers, numba.config.NUMBA_NUM_THREADS)
    with ThreadPoolExecutor(workers, initializer=numba.set_num_threads, initargs=(each,)) as pool:
        try:
            futures = [pool.submit(copy_context().run, _outcome, partial(t.run, shares[t])) for t in rest]
            for future in as_completed(futures):
                future.result()
            outcomes.update(zip(rest, (future.result() for future in futures), strict=True))
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return [outcomes[training] for training in trainings]


def best_of(trainings: Sequence[Training], outcomes: Sequence[Outcome]) -> Outcome:
    sound = [training for training, outcome in zip(trainings, outcomes, strict=True) if isinstance(outcome, Model)]
    if len(sound) < 2:
        return sound[0].model if sound else outcomes[0]
    best = max(sound, key=Training.merit)
    best.learner.engine.rest()
    return best.model


def _outcome(run: Callable[[], Any]) -> Any:
    try:
        return run()
    except DivergenceError as error:
        return error.with_traceback(None)


def _shares_a_grid(training: Training) -> bool:
    return type(training) is Training and training.learner.setup.device != "cpu"


def _run_in_step(trainings: list[Training], shares: dict[Training, _Share]) -> dict[Training, Outcome]:
    """All ask for their next epochs, the device runs those that are alike in one grid, and all take their results."""
    outcomes: dict[Training, Outcome] = {}
    while active := [training for training in trainings if training not in outcomes]:
        lessons = {
            t: Lesson(t.learner.engine, t.data, *t.next_epochs(), t.learner.batch_size(len(t.data)))
            for t in active
            if not t.is_over
        }
        left = learn_together(list(lessons.values()))
        for training in active:
            lesson = lessons.get(training)
            with naming_bad_values(training.data, training.learner.dtype):
                if lesson is not None and any(lesson is other for other in left):
                    outcomes[training] = _outcome(partial(training.run, shares[training]))
                elif lesson is None:
                    outcomes[training] = _outcome(training.finish)
                elif error := _outcome(partial(training.end_epochs, lesson.totals)):
                    outcomes[training] = error
            shares[training].show(training.done, {})
    return outcomes
