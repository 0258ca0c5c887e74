"""What an emulated machine has time for: files from x86 give their answers, and training gives the same model."""

import threading

import numpy as np
import pytest

import backjit as bj
from tests.helpers import assert_close, assert_same_bits
from tests.storage.models import FOLDER, trained


@pytest.mark.parametrize("name", ["quantile", "pocket", "table"])
def test_a_file_from_another_machine_predicts_and_learns_as_it_did_there(name):
    _, rows, y = trained(name, epochs=0)
    predicted, resumed = np.load(FOLDER / "format2/answers.npz")[name]
    model = bj.load(FOLDER / f"format2/{name}.safetensors")
    assert_close(model.decision_function(rows), predicted, 1e-5)
    assert_close(model.resume(rows, y, 1).decision_function(rows), resumed, 1e-4)


def test_saving_waits_for_a_reader_of_the_old_file(tmp_path):
    old, new = (trained("pocket", epochs)[0] for epochs in (0, 1))
    old.save(path := tmp_path / "model")
    with path.open("rb") as reader:
        (timer := threading.Timer(0.3, reader.close)).start()
        new.save(path)
        timer.join()
    assert_same_bits(bj.load(path), new)
