"""One GPU: its memory, launches and graphs. Every call to the driver is here."""

import ctypes
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver as bindings
from cuda.bindings.nvjitlink import nvJitLinkError
from numba import cuda
from numpy.typing import DTypeLike, NDArray

from backjit.compiler.compiling import once
from backjit.cuda.jit import SIMULATED, Kernel
from backjit.errors import DeviceError

type Array = Any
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
    if number >= count_cards():
        raise DeviceError(f"device='cuda:{number}' does not exist: the GPUs here are 0 to {count_cards() - 1}")
    return Card(number)


def count_cards() -> int:
    if not cuda.is_available():
        raise DeviceError(
            f"device='cuda' needs an NVIDIA GPU and its driver, and found none. {cuda.cuda_error() or ''}"
        )
    return len(cuda.gpus)


def card_holding(address: int) -> int:
    """The number of the GPU on which another library's array lies. The driver tells without opening any."""
    count_cards()
    if SIMULATED:
        return 0
    ordinal = bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_checked(bindings.cuPointerGetAttribute(ordinal, address)))


def _checked(outcome: tuple[Any, ...]) -> Any:
    """What a call of the driver gave. Numba's own wrappers cost more than a small copy takes."""
    if outcome[0]:
        raise DeviceError(f"the GPU's driver reports {outcome[0].name}")
    return outcome[-1]


def _address(array: Array, index: int = 0) -> int:
    return int(array.device_ctypes_pointer.value + index * array.dtype.itemsize)


class Card:
    """Its methods need it to be current: `with card:`. The caller's own context comes back afterwards.

    Work goes to the default stream, and copies wait for it.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        if SIMULATED:
            self.capability = (9, 0)
            self.processors = 4
            self.shared_bytes = 48 << 10
            return
        device = cuda.gpus[number]
        self.capability = device.compute_capability
        self.processors = device.MULTIPROCESSOR_COUNT
        self.shared_bytes = device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        self._context = _checked(bindings.cuDevicePrimaryCtxRetain(_checked(bindings.cuDeviceGet(number))))
        with self:  # Numba's first look at a card pops whichever other context is current
            device.get_primary_context()

    def __enter__(self) -> None:
        _IN_USE.acquire()
        if not SIMULATED:
            bindings.cuCtxPushCurrent(self._context)  # if it fails, so does the next call

    def __exit__(self, *_: object) -> None:
        if not SIMULATED:
            bindings.cuCtxPopCurrent()
        _IN_USE.release()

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
        assert start + host.size <= array.size
        host = np.ascontiguousarray(host, array.dtype)
        if SIMULATED:
            array[start : start + host.size] = host.ravel()
        elif host.size:
            _checked(bindings.cuMemcpyHtoD(_address(array, start), host, host.nbytes))

    def read(self, array: Array, start: int, stop: int) -> NDArray[Any]:
        assert stop <= array.size
        host = np.empty(stop - start, array.dtype)
        if SIMULATED:
            host[:] = array[start:stop].copy_to_host()
        elif host.size:
            _checked(bindings.cuMemcpyDtoH(host, _address(array, start), host.nbytes))
        return host

    def copy(self, array: Array, into: Array) -> None:
        assert (array.size, array.dtype) == (into.size, into.dtype)
        if SIMULATED:
            into.copy_to_device(array)
        else:
            _checked(bindings.cuMemcpyDtoD(_address(into), _address(array), array.size * array.dtype.itemsize))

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
        try:
            self._launch(launch, stream)
        except nvJitLinkError as error:
            raise DeviceError(
                "a kernel could not be linked. nvJitLink must be at least as new as NVVM, so upgrade it: "
                f"pip install --upgrade nvidia-nvjitlink, or nvidia-nvjitlink-cu12 for CUDA 12. It said: {error}"
            ) from error

    def _launch(self, launch: Launch, stream: Any) -> None:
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
        from numba.cuda.cudadrv.driver import driver
        from numba.cuda.typing.typeof import typeof

        compiled = launch.kernel.dispatcher.compile(tuple(map(typeof, launch.arguments)))
        attribute = bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.cuKernelSetAttribute(attribute, launch.shared_bytes, compiled.library.get_cufunc().handle, self.number)
