"""The progress bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from backjit.utils.communicator import SINGLE_PROCESS, Communicator
from backjit.utils.notices import QUIET

DELAY = 2.0
"""With `progress="auto"`, a call that takes fewer seconds shows nothing."""


class Progress:
    """Counts epochs. tqdm is imported only when there is a bar to draw."""

    def __init__(self, delay: float | None) -> None:
        self.epochs = 0
        self._due = None if delay is None else monotonic() + delay
        self.done = 0.0
        self.unit = "epoch"
        self._bar: Any = None

    def show(self, epochs_done: float, history: dict[str, list[float]]) -> None:
        self.done = epochs_done
        if self._due is None or monotonic() < self._due:
            return
        whole = int(epochs_done + 1e-6)
        if self._bar is None:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| " + self.unit + " {n}/{total} [{elapsed}<{remaining}{postfix}]"
            self._bar = tqdm(total=self.epochs, initial=whole, bar_format=layout, miniters=0)
        self._bar.set_postfix({name: values[-1] for name, values in history.items() if values}, refresh=False)
        self._bar.update(whole - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def showing_progress(setting: object, comm: Communicator = SINGLE_PROCESS) -> Iterator[Progress]:
    if setting not in ("auto", True, False):
        raise ValueError(f"progress must be 'auto', True or False, not {setting!r}")
    setting = False if comm.rank else setting
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    delay = None
    if setting == "auto" and watched:
        delay = DELAY
    elif setting != "auto" and setting:
        delay = 0.0
    progress = Progress(delay)
    token = QUIET.set(not setting)
    try:
        yield progress
    finally:
        QUIET.reset(token)
        progress.close()
