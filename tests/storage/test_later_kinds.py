"""Frozen files of the kinds of model that do not take a table and its targets."""

import pickle

import numpy as np
import pytest

import backjit as bj
from tests.helpers import assert_close
from tests.storage.models import FOLDER

ROWS = (np.arange(60).reshape(12, 5) % 7 < 3) * 1.0
SEQUENCES = [np.arange(length) % 5 for length in (3, 1, 6, 4)]
FILES = sorted(FOLDER.glob("format*/later_kinds/*.[sp]*"))


def answers(model):
    """Before and after one more epoch."""
    if isinstance(model, bj.BoltzmannMachine | bj.BeliefNet):
        return [model.reconstruct(ROWS), model.resume(ROWS, 1).reconstruct(ROWS)]
    return [model.predict_proba(SEQUENCES), model.resume(SEQUENCES, [0, 1, 2, 0], 1).predict_proba(SEQUENCES)]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_they_answer_and_go_on_learning(path):
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else bj.load(path)
    with np.load(path.with_name("answers.npz")) as frozen:
        assert_close(answers(model), frozen[path.stem], 1e-4)


def test_each_kind_has_its_files():
    assert {path.stem for path in FILES} == {"machine", "stack", "recurrent"}
