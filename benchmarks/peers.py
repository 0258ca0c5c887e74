"""The same workloads in the other libraries, each written the fastest way that its own docs teach."""

import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import pairwise

import numpy as np

from .workloads import Predictor, Workload


def with_sklearn(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(work.widths[1:-1], alpha=0, batch_size=work.batch_size, max_iter=work.epochs, random_state=0)
    model.set_params(solver="sgd" if work.plain_sgd else "adam", momentum=0)
    with warnings.catch_warnings(action="ignore"):  # it has not converged
        return model.set_params(n_iter_no_change=work.epochs).fit(X, y).predict


def with_onnxruntime(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    """It cannot train, so it serves scikit-learn's net, as a graph that computes only the labels."""
    import onnx
    import onnxruntime

    net = with_sklearn(work, X, y).__self__
    steps = [f"z{n} = Gemm(h{n}, W{n}, b{n})" for n in range(len(net.coefs_))]
    rectified = [f"{step} h{n + 1} = Relu(z{n})" for n, step in enumerate(steps[:-1])]
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 18]>
        net (float[rows, {X.shape[1]}] h0) => (int64[rows] labels) {{
            {" ".join(rectified)} {steps[-1]}
            labels = ArgMax<axis = 1, keepdims = 0>(z{len(rectified)})
        }}"""
    )
    for letter, arrays in {"W": net.coefs_, "b": net.intercepts_}.items():
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, f"{letter}{n}") for n, a in enumerate(arrays))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda rows: session.run(None, {"h0": rows})[0]


def with_sklearn_perceptron(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    from sklearn.linear_model import Perceptron

    return Perceptron(max_iter=work.epochs, tol=None, n_jobs=int(os.environ["OMP_NUM_THREADS"])).fit(X, y).predict


def with_torch(
    work: Workload, X: np.ndarray, y: np.ndarray, device: str = "cpu", graphs: bool = False, bfloat16: bool = False
) -> Predictor:
    """With `graphs`, the first three steps warm up, the next is captured, and the rest replay it."""
    import torch

    torch.set_flush_denormal(True)
    net = torch.nn.Sequential()
    for inputs, units in pairwise(work.widths):
        net.extend([torch.nn.Linear(inputs, units, device=device), torch.nn.ReLU()])
    del net[-1]
    if work.plain_sgd:
        optimizer = torch.optim.SGD(net.parameters(), 1e-3, fused=True)
    else:
        optimizer = torch.optim.Adam(net.parameters(), fused=True, capturable=graphs)
    inputs = torch.from_numpy(X).to(device)
    labels = torch.from_numpy(y).to(device)
    batches = torch.cat([torch.randperm(work.rows, device=device) for _ in range(work.epochs)]).split(work.batch_size)

    def step(batch: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16) if bfloat16 else nullcontext():
            loss = torch.nn.functional.cross_entropy(net(inputs[batch]), labels[batch])
        loss.backward()
        optimizer.step()

    if graphs:
        graph = torch.cuda.CUDAGraph()
        side = torch.cuda.Stream()
        current = batches[0].clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for batch in batches[:3]:
                step(batch)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            step(current)
        for batch in batches[3:]:
            current.copy_(batch)
            graph.replay()
    else:
        for batch in batches:
            step(batch)
    net.cpu()  # which waits for the last step
    return torch.inference_mode()(lambda rows: net(torch.from_numpy(rows)).numpy().argmax(1))


def with_torch_bags(work: Workload, X: np.ndarray, y: np.ndarray) -> Predictor:
    """For sparse rows and one hidden layer."""
    import torch

    torch.set_flush_denormal(True)
    bags = torch.nn.EmbeddingBag(*work.widths[:2], mode="sum")
    last = torch.nn.Linear(*work.widths[1:])
    torch.nn.init.xavier_uniform_(bags.weight)
    adam = torch.optim.Adam([*bags.parameters(), *last.parameters()], fused=True)

    def scores(rows: np.ndarray) -> torch.Tensor:
        return last(bags(*map(torch.from_numpy, (rows.indices, rows.indptr[:-1], rows.data))).relu())

    for _ in range(work.epochs):
        for batch in np.random.default_rng(0).permutation(work.rows).reshape(-1, work.batch_size):
            adam.zero_grad()
            torch.nn.functional.cross_entropy(scores(X[batch]), torch.from_numpy(y[batch])).backward()
            adam.step()
    return lambda rows: scores(rows).argmax(1).numpy()


def dense_scores(layers: list, rows: np.ndarray) -> np.ndarray:
    import jax

    for W, b in layers[:-1]:
        rows = jax.nn.relu(rows @ W + b)
    return rows @ layers[-1][0] + layers[-1][1]


@cache
def jax_functions(plain_sgd: bool = False, scores: Callable = dense_scores) -> tuple[Callable, Callable, Callable]:
    """To start the optimiser, to take every step, and to predict."""
    import jax
    import optax

    optimizer = (optax.sgd if plain_sgd else optax.adam)(1e-3)

    def loss(layers, rows, labels):
        return optax.softmax_cross_entropy_with_integer_labels(scores(layers, rows), labels).mean()

    def run(carry, batches, X, y):
        def step(carry, batch):
            layers, state = carry
            updates, state = optimizer.update(jax.grad(loss)(layers, X[batch], y[batch]), state)
            return (optax.apply_updates(layers, updates), state), None

        return jax.lax.scan(step, carry, batches)[0][0]

    return jax.jit(optimizer.init), jax.jit(run), jax.jit(lambda layers, rows: scores(layers, rows).argmax(1))


def jax_start(work: Workload, rng: np.random.Generator, shapes: Sequence = ()) -> tuple[list, np.ndarray]:
    """Starting weights, and the rows of every batch."""
    layers = [
        ((rng.random((inputs, units), np.float32) - 0.5) * (24 / (inputs + units)) ** 0.5, np.zeros(units, np.float32))
        for inputs, units in shapes or pairwise(work.widths)
    ]
    batches = np.concatenate([rng.permutation(work.rows) for _ in range(work.epochs)]).reshape(-1, work.batch_size)
    return layers, batches


def with_jax(
    work: Workload, X: np.ndarray, y: np.ndarray, scores: Callable = dense_scores, shapes: Sequence = ()
) -> Predictor:
    """All the epochs are one `scan` under `jit`."""
    import jax

    (start, run, predict) = jax_functions(work.plain_sgd, scores)
    rng = np.random.default_rng(0)
    layers, batches = jax_start(work, rng, shapes)
    layers = jax.block_until_ready(run((layers, start(layers)), batches, X, y))
    return lambda rows: np.asarray(predict(layers, rows))
