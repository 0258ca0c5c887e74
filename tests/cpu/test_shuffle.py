from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from backjit.cpu.kernels.shuffle import shuffled


@pytest.mark.parametrize("rows", [1, 2, 97, 70_001])
def test_each_epoch_is_a_permutation(rows):
    np.testing.assert_array_equal(np.sort(shuffled(rows, 5, 0, 3)), np.tile(np.arange(rows), (3, 1)))


def test_an_order_depends_on_the_seed_and_the_epoch_alone():
    orders = shuffled(50, 1, 0, 4)
    np.testing.assert_array_equal(orders[2:], shuffled(50, 1, 2, 2))
    assert len({tuple(order) for order in [*orders, *shuffled(50, 2, 0, 4)]}) == 8


def test_all_permutations_are_as_likely():
    counts = Counter(map(tuple, shuffled(4, 0, 0, 24_000)))
    assert len(counts) == 24
    assert chisquare(list(counts.values())).pvalue > 0.001
