"""asv: time, peak memory and accuracy of perceptrons, and the cost of a small update."""

from .timing import DEVICES, Measured, Timed
from .workloads import PERCEPTRONS, WORKLOADS, with_backjit, with_backjit_perceptron

SETTINGS = {
    "classic": {},
    "default": {"rule": "auto", "scaling": "standard"},
    "joint": {"multiclass": "joint"},
    "delta": {"rule": "delta"},
    "penalties": {"l1": 1e-6, "l2": 1e-5, "epochs": 1},
}


class Train(Measured):
    param_names = ("workload", "setting", "device")
    params = (list(PERCEPTRONS), list(SETTINGS), DEVICES)

    def setup(self, workload, setting, device):
        self.prepare(with_backjit_perceptron, PERCEPTRONS[workload], device=device, **SETTINGS[setting])


class Update(Timed):
    param_names = ("model", "rows", "device")
    params = (["perceptron", "network"], [1, 160], DEVICES)
    number = 0

    def setup(self, model, rows, device):
        self.prepare(
            with_backjit if model == "network" else with_backjit_perceptron, WORKLOADS["tiny"], epochs=1, device=device
        )
        self.update = self.predict.__self__.update
        self.chunk = (self.X[:rows], self.y[:rows])
        self.update(*self.chunk).update(*self.chunk)

    def time_update(self, *_):
        self.update(*self.chunk)
