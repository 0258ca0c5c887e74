"""scikit-learn's own checks and tests, on our estimators."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn import linear_model, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from backjit.sklearn import BernoulliRBM, MLPClassifier, MLPRegressor, NetClassifier, NetRegressor, Perceptron
from tests.helpers import python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"ensemble": 2, "hidden": (32,), "epochs": 20}
TWINS = {
    Perceptron: linear_model.Perceptron,
    MLPClassifier: neural_network.MLPClassifier,
    MLPRegressor: neural_network.MLPRegressor,
}


def expected_failures(estimator):
    """scikit-learn's own Perceptron fails the same two."""
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names, "one large step is not several small ones") if type(estimator) is Perceptron else {}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [Perceptron(), MLPClassifier(), MLPRegressor(), NetClassifier(**QUICK), NetRegressor(**QUICK), BernoulliRBM()],
    expected_failed_checks=expected_failures,
)
def test_the_common_checks(estimator, check):
    check(estimator)


PRIVATE = ["test_gradient", "test_learning_rate_warmstart", "test_adaptive_learning_rate", "test_n_iter_no_change"]
DIFFERENCES = [
    "test_nonfinite_params",  # the error names X, or the rate
    "test_mlp_diverging_loss",  # DivergenceError
    "test_early_stopping_stratified",  # a class with one row stays in training
    "(test_preserve_feature_names and MLPClassifier)",  # its y has one class
]
NEED_RAW_ROWS = [  # they expect numbers that were worked out without scaling
    "(test_fit and not partial)",
    "test_lbfgs_classification_maxfun",
    "test_perceptron_correctness",
    "test_perceptron_l1_ratio",
]


@pytest.mark.parametrize("scaling", ["standard", None])
def test_scikit_learns_own_tests_pass(scaling, tmp_path):
    for name in ("neural_network/tests/test_mlp.py", "linear_model/tests/test_perceptron.py"):
        source = (Path(sklearn.__file__).parent / name).read_text("utf-8")
        for line in ("neural_network import MLPClassifier, MLPRegressor", "linear_model import Perceptron"):
            source = source.replace(f"from sklearn.{line}", f"from backjit.sklearn import{line.partition('import')[2]}")
        assert "backjit" in source
        (tmp_path / Path(name).name).write_text(source, "utf-8")
    (tmp_path / "conftest.py").write_text(
        "import numpy, pytest, backjit.sklearn as ours\n"
        "for kind in ours.Perceptron, ours.MLPClassifier, ours.MLPRegressor:\n"
        f"    kind.__init__.__kwdefaults__['scaling'] = {scaling!r}\n"
        "global_random_seed = pytest.fixture(lambda: 42, name='global_random_seed')\n"
        "seeded = pytest.fixture(lambda: numpy.random.seed(0), name='seeded', autouse=True)\n"
    )
    skipped = " or ".join(PRIVATE + DIFFERENCES + (NEED_RAW_ROWS if scaling else []))
    code = "import sys, pytest; sys.exit(pytest.main(['-q', '--tb=short', '-p', 'no:cacheprovider', *sys.argv[1:]]))"
    report = python(code, tmp_path, "--disable-warnings", "-k", f"not ({skipped})").stdout
    assert int(report.split(" passed")[0].split()[-1]) > 50


@pytest.mark.parametrize(("ours", "theirs"), TWINS.items())
@pytest.mark.parametrize("options", [{}, {"early_stopping": True}])
def test_parameters_and_attributes_are_scikit_learns(ours, theirs, options):
    for method in ("__init__", "fit", "partial_fit"):
        mine, their = (inspect.signature(getattr(kind, method)).parameters.values() for kind in (ours, theirs))
        assert [(p.name, p.kind, p.default) for p in mine][: len(their)] == [(p.name, p.kind, p.default) for p in their]
    X, y = load_iris(return_X_y=True, as_frame=True)
    fitted = ours(**options).fit(X, y)
    for name, value in vars(theirs(**options).fit(X, y)).items():
        if name.endswith("_") and not name.startswith("_"):
            assert (getattr(fitted, name) is None) == (value is None), name


def test_they_work_inside_other_estimators():
    X, y = load_iris(return_X_y=True)
    for estimator in (Perceptron(), MLPClassifier(random_state=0), NetClassifier(**QUICK)):
        calibrated = CalibratedClassifierCV(make_pipeline(MinMaxScaler(), estimator), cv=2).fit(X, y)
        assert pickle.loads(pickle.dumps(calibrated)).score(X, y) > 0.8
        np.testing.assert_allclose(calibrated.predict_proba(X).sum(axis=1), 1, 1e-6)


def test_a_parallel_search_fills_an_empty_cache_soundly(tmp_path):
    code = """
        import logging, sys
        from sklearn.datasets import load_iris
        from sklearn.model_selection import GridSearchCV
        from backjit.sklearn import Perceptron
        search = GridSearchCV(Perceptron(), {"eta0": [0.5, 1]}, n_jobs=2, error_score="raise")
        assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.8
    """
    assert "compiling" in python(code, NUMBA_CACHE_DIR=tmp_path).stderr
    assert "compiling" not in python(code, NUMBA_CACHE_DIR=tmp_path).stderr


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor, NetClassifier, NetRegressor])
def test_a_search_finds_the_better_length(kind):
    X, y = load_iris(return_X_y=True)
    order = np.random.default_rng(0).permutation(150)
    name = "max_iter" if kind in TWINS else "epochs"
    search = GridSearchCV(kind(random_state=0), {name: [1, 100]}, cv=2).fit(X[order], y[order])
    assert search.best_params_ == {name: 100}
