"""Write the pickles of the current format, which every later version must open: python -m tests.make_pickles

Run it once, when the format's number changes, and keep the earlier files.
"""

import math
import pickle

from scipy import sparse

import backjit as bj
from backjit.model import PICKLE_FORMAT
from tests.helpers import ROOT, blobs, fit

X, y = blobs(30)
wave = bj.CustomActivation(math.tanh, lambda z: 1 - math.tanh(z) ** 2)
layers = [bj.Dense(4, wave), bj.BatchNorm(), bj.Activation("relu"), bj.Dropout(0.1), bj.LayerNorm(), bj.Dense(3)]
models = [
    fit(X, y, layers, optimizer=bj.AdamW(bj.schedules.cosine(0.01, final=0.001)), scaling="robust", l2=0.01),
    fit(X, y, [bj.Dense(1)], loss=bj.Quantile(0.3), optimizer=bj.SGD(0.01, 0.9), sample_weight=1 + y),
    bj.train_perceptron(sparse.csr_array(X), y, l1=0.01, epochs=3, class_weight="balanced"),
]
cases = [(pickle.dumps(model), model.decision_function(X), model.update(X, y).decision_function(X)) for model in models]
(ROOT / "tests" / "pickles" / f"format{PICKLE_FORMAT}.pickle").write_bytes(pickle.dumps((X, y, cases)))
