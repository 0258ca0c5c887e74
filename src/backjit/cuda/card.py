"""One GPU: its memory, launches and graphs. Every call to the driver is here."""

import ctypes
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike, NDArray

from backjit.compiler.compiling import once
from backjit.cuda.jit import SIMULATED, Kernel
from backjit.errors import DeviceError

Array: TypeAlias = Any
"""A flat array in the card's memory."""

OUT_OF_MEMORY = 2
_IN_USE = threading.RLock()  # engines share the default stream, and a graph's capture must see no other work


class Launch(NamedTuple):
    kernel: Kernel
    blocks: int
    arguments: tuple[Any, ...]
    shared_bytes: int = 0


@once
def open_card(number: int) -> "Card":
    if not cuda.is_available():
        raise DeviceError(
            f"device='cuda' needs an NVIDIA GPU and its driver, and found none. {cuda.cuda_error() or ''}"
        )
    if number >= len(cuda.gpus):
        raise DeviceError(f"device='cuda:{number}' does not exist: the GPUs here are 0 to {len(cuda.gpus) - 1}")
    return Card(number)


def count_cards() -> int:
    open_card(0)
    return len(cuda.gpus)


def card_holding(address: int) -> int:
    """The number of the GPU on which another library's array lies."""
    with open_card(0).current():
        if SIMULATED:
            return 0
        from cuda.bindings.driver import CUpointer_attribute
        from numba.cuda.cudadrv.driver import driver

        return int(driver.cuPointerGetAttribute(CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))


class Card:
    """All its methods but `current` need it to be current. Work goes to the default stream, and copies wait for it."""

    def __init__(self, number: int) -> None:
        self.number = number
        if SIMULATED:
            self.capability = (9, 0)
            self.processors = 4
            self.shared_bytes = 48 << 10
        else:
            device = cuda.gpus[number]
            self.capability = device.compute_capability
            self.processors = device.MULTIPROCESSOR_COUNT
            self.shared_bytes = device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN

    @contextmanager
    def current(self) -> Iterator[None]:
        with _IN_USE, cuda.gpus[self.number]:
            yield

    def free_bytes(self) -> float:
        return float(cuda.current_context().get_memory_info().free)

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        try:
            return cuda.device_array(max(1, size), dtype)
        except Exception as error:
            if getattr(error, "code", None) != OUT_OF_MEMORY:
                raise
            needed = size * np.dtype(dtype).itemsize
            free = int(self.free_bytes())
            raise DeviceError(
                f"cuda:{self.number} is out of memory: {needed:,} more bytes are needed, and {free:,} are free"
            ) from None

    def upload(self, host: NDArray[Any]) -> Array:
        self.write(array := self.empty(host.size, host.dtype), host)
        return array

    def write(self, array: Array, host: NDArray[Any], start: int = 0) -> None:
        if host.size:  # Numba asks for a writable buffer, though it only reads
            array[start : start + host.size].copy_to_device(np.require(host, requirements=("C", "A", "W")).ravel())

    def read(self, array: Array, start: int, stop: int) -> NDArray[Any]:
        host: NDArray[Any] = array[start:stop].copy_to_host()
        return host

    def copy(self, array: Array, into: Array | None = None) -> Array:
        into = self.empty(array.size, array.dtype) if into is None else into
        into.copy_to_device(array)
        return into

    def borrow(self, address: int, size: int, dtype: np.dtype[Any], stream: int | None, owner: object) -> Array:
        """Another library's memory, once its stream has finished with it."""
        if SIMULATED:
            return np.frombuffer(memoryview((ctypes.c_char * (size * dtype.itemsize)).from_address(address)), dtype)
        if stream is None:  # PyTorch names none, whichever it used
            cuda.synchronize()
        interface = {"shape": (size,), "typestr": dtype.str, "data": (address, False), "version": 3, "stream": stream}
        array = cuda.from_cuda_array_interface(interface, owner)
        array.stream = 0
        return array

    def launch(self, launch: Launch, stream: Any = 0) -> None:
        dispatcher = launch.kernel.dispatcher
        if launch.shared_bytes > 48 << 10:
            self._allow_shared(launch)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Grid size")  # a persistent kernel's is 1 by design
            configured = dispatcher[launch.blocks, launch.kernel.threads, stream, launch.shared_bytes]
        configured(*launch.arguments)

    def launch_all(self, launches: Sequence[Launch], stream: Any = 0) -> None:
        for launch in launches:
            self.launch(launch, stream)

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A function that replays these launches as one graph. Each must have been launched before."""
        if SIMULATED:
            return partial(self.launch_all, launches)
        from cuda.core import Device

        device = Device(self.number)
        device.set_current()
        with cuda.defer_cleanup():
            builder = device.create_graph_builder().begin_building()
            try:
                self.launch_all(launches, builder)
            finally:
                builder.end_building()
            graph = builder.complete()
        return lambda: graph.launch(device.default_stream)

    def _allow_shared(self, launch: Launch) -> None:
        """A block gets more than 48 KiB only on request, and Numba has no call for that."""
        from cuda.bindings.driver import CUfunction_attribute
        from numba.cuda.cudadrv.driver import driver
        from numba.cuda.typing.typeof import typeof

        compiled = launch.kernel.dispatcher.compile(tuple(map(typeof, launch.arguments)))
        attribute = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.cuKernelSetAttribute(attribute, launch.shared_bytes, compiled.library.get_cufunc().handle, self.number)
