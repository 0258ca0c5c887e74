"""The cache of compiled kernels, for every device.

Numba's own checks a kernel against its file's date alone, trusts what it reads, and needs a folder that it can write.
Here each kernel is one file, named by digests of all that shapes it, and checked before any of it is used. So anything
that is wrong with a file only makes it a miss.
"""

import hashlib
import inspect
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.serialize import dumps

from backjit.utils.notices import say_once

PACKAGE = files("backjit")
CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """One kernel's entry, with the interface that Numba's dispatchers expect. A device says how to pack its kernels.

    `variant` is every constant that the function closes over, and whatever else it is compiled for.
    """

    def __init__(self, function: Callable[..., Any], variant: tuple[object, ...]) -> None:
        toolchain = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
        self._name = function.__qualname__.partition(".")[0]
        try:
            self._identity: str | None = _describe((function, variant, toolchain))
        except OSError:  # a user's formula or kernel has no file, so an edit to it could not be noticed
            self._identity = None
        # Cached code is linked by name, so no two variants may share one.
        unique = _digest(self._identity.encode()) if self._identity else secrets.token_hex(6)
        function.__qualname__ = f"{self._name}_{unique}_{source_digest()}"

    def pack(self, compiled: Any) -> Any:
        raise NotImplementedError

    def unpack(self, packed: Any, context: Any) -> Any:
        raise NotImplementedError

    def target(self, context: Any) -> Any:
        """What the machine code is made for."""
        return context.codegen().magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        identity = repr((self._identity, signature, self.target(context)))
        self._file_name = f"{self._name}_{_digest(identity.encode())}_{source_digest()}.nbc"
        for folder in folders() if self._identity else ():
            with suppress(OSError):
                content = (folder / self._file_name).read_bytes()
                if content[:CHECKSUM_BYTES] == self._checksum(content[CHECKSUM_BYTES:]):
                    return self.unpack(pickle.loads(content[CHECKSUM_BYTES:]), context)
        say_once("compiling kernels for this machine. That takes a few seconds, and later runs reuse them.")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._identity is None:
            return
        content = dumps(self.pack(compiled))
        for folder in folders():
            with suppress(OSError):  # it is read-only, or the disk is full
                _write(folder / self._file_name, self._checksum(content) + content)
                _clear_older_versions(folder)
                return
        say_once("no cache folder can be written, so each process compiles its kernels. NUMBA_CACHE_DIR names one.")

    def _checksum(self, content: bytes) -> bytes:
        """It covers the name too, so that one entry cannot pass for another."""
        return hashlib.sha256(self._file_name.encode() + content).digest()


def folders() -> Iterator[Path]:
    """All are read, in this order, and the first that can be written is. Each installation has folders of its own."""
    own_name = f"backjit_{_digest(os.fsencode(str(PACKAGE)))}"
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, own_name)
        return
    yield Path(str(PACKAGE), "__pycache__")
    from platformdirs import user_cache_path

    yield user_cache_path("backjit") / own_name


@cache
def source_digest() -> str:
    """Kernels inline code from all over the package, so an edit anywhere in it makes them stale."""
    return _digest(b"".join(_sources(PACKAGE)))


def _sources(folder: Traversable) -> Iterator[bytes]:
    """This also works inside a zip."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{secrets.token_hex(8)}_{path.name}")
    try:
        temporary.write_bytes(content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@cache
def _clear_older_versions(folder: Path) -> None:
    for entry in folder.glob("*.nbc"):
        if source_digest() not in entry.name:
            with suppress(OSError):  # another process may be clearing up too
                entry.unlink()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _describe(constant: object) -> str:
    """Text that is the same in every process. A function from outside the package brings the digest of its file."""
    if isinstance(constant, tuple):
        return f"({','.join(map(_describe, constant))})"
    if not inspect.isfunction(constant):
        return repr(constant)
    name = f"{constant.__module__}.{constant.__qualname__}"
    if name.startswith("backjit."):
        return name
    return f"{name}@{_digest(Path(constant.__code__.co_filename).read_bytes())}"
