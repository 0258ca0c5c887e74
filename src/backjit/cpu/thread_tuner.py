"""Let the clock choose the number of threads, and the length of each run.

Whether another thread helps a small step depends on where the cores sit and on what else is running. The bits are the
same either way, so now and then a short run tries half or twice the threads, and the faster count is kept.
"""

import math

UP = 1
DOWN = -1
SECONDS_PER_MULTIPLY = 2.5e-11
"""A first guess at one core's speed."""
SECONDS_PER_THREAD = 12e-6
"""A slice starts with one thread for each this much work."""
SHORTEST_TO_SHARE = 6e-6
"""The threads of a shorter slice would only wait for each other, so more are not even tried."""
LONGEST_RUN = 0.1
"""Python sees Ctrl-C only between runs."""
SHORTEST_TRIAL = 4e-4
WARM = 8 * SHORTEST_TRIAL
"""Nothing is compared until runs are this long: the first ones wake threads and fill caches."""
TRIAL_BUDGET = 0.01
"""The share of the time that failed trials in each direction may waste."""


class ThreadTuner:
    """`fewest` and `most` bound the threads. `multiplies` is the work in a slice."""

    def __init__(self, fewest: int, most: int, multiplies: int) -> None:
        alone = multiplies * SECONDS_PER_MULTIPLY
        self.fewest = fewest
        self.most = most
        self.threads = max(fewest, min(most, int(alone / SECONDS_PER_THREAD)))
        self._slice_seconds = alone / self.threads + 1e-6
        self._run_seconds = 2 * SHORTEST_TRIAL  # runs start short, in case the guess is far off
        self._credit = {UP: 0.0, DOWN: SHORTEST_TRIAL}  # seconds that a trial in each direction may waste

    def next_run(self) -> tuple[int, int]:
        """The threads and the most slices for the next run."""
        slices = self._slices_in(max(SHORTEST_TRIAL, self._run_seconds / 128))
        # Half the threads may well take twice as long. More threads are tried on trust, and paid for afterwards.
        if self._run_seconds < WARM:
            return self.threads, self._slices_in(self._run_seconds)
        if self.threads > self.fewest and self._credit[DOWN] >= slices * self._slice_seconds:
            return max(self.fewest, (self.threads + 1) // 2), slices
        if self.threads < self.most and self._credit[UP] > 0 and self._slice_seconds >= SHORTEST_TO_SHARE:
            return min(self.most, 2 * self.threads), slices
        return self.threads, self._slices_in(self._run_seconds)

    def record(self, threads: int, slices: float, seconds: float) -> None:
        """Take note of a run."""
        direction = UP if threads > self.threads else DOWN
        wasted = seconds - slices * self._slice_seconds
        if threads == self.threads:
            self._slice_seconds = seconds / slices
            self._run_seconds = min(LONGEST_RUN, 2 * self._run_seconds)
            self._credit = {way: credit + TRIAL_BUDGET * seconds for way, credit in self._credit.items()}
        elif wasted < 0:  # go on in this direction at once, and back only when that is paid for
            self.threads = threads
            self._slice_seconds = seconds / slices
            self._credit = {direction: math.inf, -direction: wasted if direction == DOWN else 0.0}
        else:
            self._credit[direction] = min(0.0, self._credit[direction] - wasted)

    def _slices_in(self, seconds: float) -> int:
        return max(1, int(seconds / self._slice_seconds))
