"""The choice of threads, on a made-up clock."""

import pytest

from backjit.cpu.thread_tuner import LONGEST_RUN, ThreadTuner


def simulate(tuner, seconds_per_slice, slices):
    """The seconds of each run."""
    runs = []
    while slices > 0:
        threads, count = tuner.next_run()
        count = min(count, slices)
        runs.append(count * seconds_per_slice[threads])
        tuner.record(threads, count, runs[-1])
        slices -= count
    return runs


@pytest.mark.parametrize("multiplies", [10_000, 10_000_000])
@pytest.mark.parametrize(
    "costs", [{1: 20e-6, 2: 60e-6, 4: 200e-6}, {1: 80e-6, 2: 40e-6, 4: 20e-6}, {1: 50e-6, 2: 20e-6, 4: 70e-6}]
)
def test_it_settles_near_the_best_count_whatever_it_guessed(costs, multiplies):
    assert sum(simulate(ThreadTuner(1, 4, multiplies), costs, 200_000)) < 1.1 * 200_000 * min(costs.values())


def test_it_follows_a_machine_that_changes():
    tuner = ThreadTuner(1, 2, 10_000_000)
    simulate(tuner, {1: 200e-6, 2: 100e-6}, 10_000)
    assert tuner.threads == 2
    simulate(tuner, {1: 200e-6, 2: 900e-6}, 10_000)
    assert tuner.threads == 1


def test_a_fixed_count_is_kept_and_runs_stay_short():
    assert max(simulate(ThreadTuner(2, 2, 1000), {2: 1e-4}, 100_000)) <= LONGEST_RUN * 1.001


def test_a_few_long_steps_are_not_spent_on_trials():
    assert sum(simulate(ThreadTuner(1, 2, 3 * 10**9), {2: 0.04}, 10)) == pytest.approx(0.4)


def test_tiny_steps_never_wake_another_thread():
    assert sum(simulate(ThreadTuner(1, 2, 10_000), {1: 2e-6}, 100_000)) == pytest.approx(0.2)
