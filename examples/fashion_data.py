"""Read Fashion-MNIST (Zalando Research, MIT licence) as published: four gzipped IDX files in a folder.

Get them from https://github.com/zalandoresearch/fashion-mnist, or from Debian's package dataset-fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np


def load_from_command_line(description: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training images and labels, then test images and labels. An image is a row of 784 bytes."""
    parser = argparse.ArgumentParser(description=description, epilog=__doc__)
    parser.add_argument("folder", type=Path, help="where train-images-idx3-ubyte.gz and the other three files are")
    folder = parser.parse_args().folder

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)

    X, X_test = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
    y, y_test = (read(f"{part}-labels-idx1", 8) for part in ("train", "t10k"))
    return X, y, X_test, y_test
