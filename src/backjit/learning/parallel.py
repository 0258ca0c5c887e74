"""Running many trainers at once: a net to a core, or a net to a block of the GPU."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextvars import copy_context
from typing import Any

from backjit.data.dataset import naming_bad_values
from backjit.devices import learn_together
from backjit.errors import DivergenceError
from backjit.learning.learner import Learner
from backjit.learning.metadata import History
from backjit.learning.progress import Progress
from backjit.learning.trainer import Trainer
from backjit.utils.limits import THREAD_SHARE, default_threads

type Outcome = Learner | DivergenceError


class _PartOfProgress(Progress):
    """One trainer's part of the bar. It is also where that trainer hears that the others have stopped."""

    def __init__(self, whole: Progress, parts: int, lock: threading.Lock, stopped: threading.Event) -> None:
        self._whole = whole
        self._parts = parts
        self._lock = lock
        self._stopped = stopped
        self.done = 0.0

    def show(self, epochs_done: float, history: History) -> None:
        """The bar has the mean of the trainers' epochs, and the measures of whichever spoke last."""
        if self._stopped.is_set():
            raise CancelledError
        with self._lock:
            self._whole.show(self._whole.done + (epochs_done - self.done) / self._parts, history)
        self.done = epochs_done


def run_together(trainers: Sequence[Trainer], threads: int | None, progress: Progress) -> list[Outcome]:
    """A trainer that diverges leaves its error in its place. Any other error stops them all."""
    progress.epochs = math.ceil(sum(trainer.last_epoch for trainer in trainers) / max(1, len(trainers)))
    if len(trainers) == 1:
        return [_outcome(trainers[0].run, progress)]
    lock = threading.Lock()
    stopped = threading.Event()
    parts = {trainer: _PartOfProgress(progress, len(trainers), lock, stopped) for trainer in trainers}
    if trainers and trainers[0].takes_turns:
        return [_outcome(trainer.run, parts[trainer]) for trainer in trainers]
    outcomes = _run_in_lockstep([trainer for trainer in trainers if _may_share_a_grid(trainer)], parts)
    rest = [trainer for trainer in trainers if trainer not in outcomes]
    cores = threads or default_threads()
    workers = max(1, min(cores, len(rest)))
    context = copy_context()
    context.run(THREAD_SHARE.set, cores // workers)
    with ThreadPoolExecutor(workers) as pool:
        try:
            futures = {pool.submit(context.copy().run, _outcome, each.run, parts[each]): each for each in rest}
            for future in as_completed(futures):
                outcomes[futures[future]] = future.result()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return [outcomes[trainer] for trainer in trainers]


def best_of(trainers: Sequence[Trainer], outcomes: Sequence[Outcome]) -> Outcome:
    """The best restart, or the first one's error if all diverged."""
    sound = [trainer for trainer, outcome in zip(trainers, outcomes, strict=True) if isinstance(outcome, Learner)]
    if len(sound) < 2:
        return sound[0].learner if sound else outcomes[0]
    best = max(sound, key=Trainer.merit).learner
    best.engine.free_buffers()
    return best


def train_best(restarts: Sequence[Trainer], threads: int | None, progress: Progress) -> Learner:
    outcome = best_of(restarts, run_together(restarts, threads, progress))
    if isinstance(outcome, DivergenceError):
        raise outcome
    return outcome


def _outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except DivergenceError as error:
        return error.with_traceback(None)


def _may_share_a_grid(trainer: Trainer) -> bool:
    return trainer.learner.setup.device != "cpu" and not trainer.learner.traits.line_search


def _run_in_lockstep(trainers: list[Trainer], parts: dict[Trainer, _PartOfProgress]) -> dict[Trainer, Outcome]:
    """All ask for their next epochs, the device runs those that are alike in one grid, and all take their results."""
    outcomes: dict[Trainer, Outcome] = {}
    while active := [trainer for trainer in trainers if trainer not in outcomes]:
        jobs = {trainer: trainer.next_epochs() for trainer in active if not trainer.is_over}
        left_alone = {id(job) for job in learn_together(list(jobs.values()))}
        for trainer in active:
            job = jobs.get(trainer)
            with naming_bad_values(trainer.data, trainer.learner.setup.dtype):
                if job is None:
                    outcomes[trainer] = _outcome(trainer.finish)
                elif id(job) in left_alone:
                    outcomes[trainer] = _outcome(trainer.run, parts[trainer])
                elif error := _outcome(trainer.end_epochs, job.totals):
                    outcomes[trainer] = error
            parts[trainer].show(trainer.epochs_done, trainer.learner.metadata.history)
    return outcomes
