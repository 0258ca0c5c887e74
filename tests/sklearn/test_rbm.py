"""What `BernoulliRBM` adds to scikit-learn's own tests of it."""

from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn import neural_network

from backjit.sklearn import BernoulliRBM
from tests.helpers import python
from tests.machines import binary_rows

X = binary_rows(60, 9, 0.4)


def test_scikit_learns_own_tests_pass(tmp_path):
    source = (Path(sklearn.__file__).parent / "neural_network/tests/test_rbm.py").read_text("utf-8")
    changed = source.replace("from sklearn.neural_network import", "from backjit.sklearn import")
    assert changed != source
    (tmp_path / "test_theirs.py").write_text(changed, "utf-8")
    code = "import sys, pytest; sys.exit(pytest.main(['-q', '--tb=short', '-p', 'no:cacheprovider', *sys.argv[1:]]))"
    skipped = "test_fit_gibbs or (test_transform and not dtypes)"  # they need its random stream, and a private method
    report = python(code, tmp_path, "--disable-warnings", "-k", f"not ({skipped})").stdout
    assert int(report.split(" passed")[0].split()[-1]) > 20


def test_with_its_coefficients_it_answers_as_scikit_learns_does():
    theirs = neural_network.BernoulliRBM(4, random_state=3).fit(X)
    ours = BernoulliRBM(4, random_state=3).fit(X)
    assert ours.get_params() == theirs.get_params() | {"device": "cpu", "threads": None}
    assert ours.h_samples_.shape == theirs.h_samples_.shape
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(ours, name, getattr(theirs, name))
    for method in ("transform", "gibbs"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-10)
    assert np.array_equal(ours.gibbs(X[0]), theirs.gibbs(X[0]))
    means = [
        np.mean([each.set_params(random_state=seed).score_samples(X) for seed in range(150)]) for each in (ours, theirs)
    ]
    assert means[0] == pytest.approx(means[1], rel=0.05)


def test_partial_fit_follows_a_change_of_rate():
    machine = BernoulliRBM(4, random_state=0).partial_fit(X)
    before = machine.components_
    assert machine.set_params(learning_rate=1e-12).partial_fit(X).components_ == pytest.approx(before, abs=1e-10)
    assert machine.set_params(learning_rate=0.1).partial_fit(X).components_ != pytest.approx(before, abs=1e-3)


def test_the_scores_of_repeated_rows_average_out():
    rows = np.zeros((1000, 10))
    rows[::2, 0] = 1
    machine = BernoulliRBM(4, random_state=0).fit(rows)
    assert np.ptp([machine.set_params(random_state=seed).score_samples(rows).mean() for seed in range(5)]) < 1e-9
