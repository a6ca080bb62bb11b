"""Finds the address, shape and dtype of a Python object's memory, and keeps that memory alive."""

import importlib
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _storage
from ._layout import Layout
from ._library import binding
from .errors import InvalidError

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED = 1, 2, 3
# By DLPack's type code. These names end in their number of bits.
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
# The types that have one byte an element, by DLPack's type code.
_BYTE_TYPES = {
    6: "bool",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn_x2",
}
_SIZES_UNKNOWN_TO_NUMPY = {"bfloat16": 2, "complex32": 4} | dict.fromkeys(_BYTE_TYPES.values(), 1)
PINNED = -2  # in place of a GPU's ordinal: host memory that the current GPU's streams may write


class Memory(NamedTuple):
    layout: Layout
    keep: object  # the memory stays where it is while this lives
    read_only: bool = False
    kind: int = 0  # what the library must find at the address: enum haul_memory, or 0
    device: int | None = -1  # a GPU's ordinal, PINNED, -1 for other host memory, or None: unknown
    library: str = ""  # whose current stream writes it: "torch", "cupy", "cuda", or "" if unknown
    tensors: tuple[Any, ...] = ()  # PyTorch's, which count the changes made in place


def dtype_of(dtype: Any) -> tuple[str, int]:
    """The name and size of a dtype of NumPy's or PyTorch's, or of its name."""
    name = str(dtype).removeprefix("torch.")
    if name in _SIZES_UNKNOWN_TO_NUMPY:
        return name, _SIZES_UNKNOWN_TO_NUMPY[name]
    try:
        known = np.dtype(name if type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        hint = ": reshape() changes a view's shape" if isinstance(dtype, int) else ""
        raise InvalidError(f"{dtype!r} is no dtype{hint}") from None
    if known.hasobject or not known.itemsize:
        raise InvalidError(f"elements of the dtype {known} cannot be moved as bytes")
    return str(known), known.itemsize


def _from_torch(torch: Any, tensor: Any) -> Memory:
    if hasattr(tensor, "device_mesh"):  # a DTensor stands for this rank's shard
        tensor = tensor.detach().to_local()
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        tensor = tensor.wait()
    if tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
        raise ValueError("its bytes are not its values: resolve it first")
    if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"it is {tensor.layout} on {tensor.device}")
    tensor = tensor.detach()  # which stays on this storage, whatever the program does with its own
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise ValueError("its storage has been freed")
    dtype, itemsize = dtype_of(tensor.dtype)
    strides = tuple(step * itemsize for step in tensor.stride())
    layout = Layout(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, itemsize)
    keep = tensor, _storage.guard(torch, tensor) if tensor.numel() else None
    counting = () if tensor.is_inference() else (tensor,)
    if tensor.is_cuda:
        return Memory(
            layout, keep, False, binding.MEMORY_CUDA, tensor.device.index, "torch", counting
        )
    pinned = torch.cuda.is_initialized() and tensor.is_pinned()
    return Memory(layout, keep, False, 0, PINNED if pinned else -1, "torch", counting)


def _from_numpy(array: NDArray[Any]) -> Memory:
    layout = Layout(array.ctypes.data, array.shape, array.strides, *dtype_of(array.dtype))
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    torch = sys.modules.get("torch")
    if torch and isinstance(base, torch.Tensor):
        of_tensor = _from_torch(torch, base)
        keep = array, of_tensor.keep
        return of_tensor._replace(layout=layout, keep=keep, read_only=not array.flags.writeable)
    return Memory(layout, array, not array.flags.writeable)


def _from_dlpack(thing: Any) -> Memory:
    """The capsule is never consumed, so it frees its hold on the memory when it is collected.

    A producer orders CUDA's default stream after its own work. CuPy is told not to, since its
    current stream is followed.
    """
    is_cupy = type(thing).__module__.partition(".")[0] == "cupy"
    keywords = {"stream": -1} if is_cupy else {}
    try:
        capsule = thing.__dlpack__(max_version=(1, 0), **keywords)
    except TypeError:  # a producer from before version 1, which has no read-only memory
        capsule = thing.__dlpack__(**keywords)
    address, (place, device), (code, bits, lanes), shape, steps, read_only = binding.read_dlpack(
        capsule
    )
    if place not in (_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED):
        raise InvalidError(f"memory of DLPack's device type {place} is not supported")
    itemsize, spare_bits = divmod(bits * lanes, 8)
    if code in _FAMILIES and lanes == 1 and not spare_bits:
        dtype = f"{_FAMILIES[code]}{bits}"
    elif code in _BYTE_TYPES and (itemsize, spare_bits) == (1, 0):
        dtype = _BYTE_TYPES[code]
    else:
        raise InvalidError(f"DLPack's dtype {code} is not supported: view it as uint8")
    if steps is None:
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    layout = Layout(address, tuple(shape), tuple(s * itemsize for s in steps), dtype, itemsize)
    if place == _DLPACK_CUDA:
        library = "cupy" if is_cupy else "cuda"
        return Memory(layout, capsule, read_only, binding.MEMORY_CUDA, device, library)
    return Memory(layout, capsule, read_only, 0, PINNED if place == _DLPACK_PINNED else -1)


def _export(thing: Any) -> Memory:
    torch = sys.modules.get("torch")
    if isinstance(thing, np.ndarray):
        return _from_numpy(thing)
    if torch and isinstance(thing, torch.Tensor):
        return _from_torch(torch, thing)
    if hasattr(thing, "__dlpack__"):
        return _from_dlpack(thing)
    return _from_numpy(np.asarray(memoryview(thing)))


def _inspect_one(thing: Any) -> Memory:
    try:
        memory = _export(thing)
    except InvalidError:
        raise
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InvalidError(
            f"cannot reach the memory of a {type(thing).__name__} through DLPack or the buffer "
            f"protocol: {error}"
        ) from error
    shape, strides = memory.layout.shape, memory.layout.strides
    steps = zip(shape, strides, strict=True)
    if 0 not in shape and any(size > 1 and stride < 0 for size, stride in steps):
        raise InvalidError(f"one of the strides {strides} is negative")
    # Libraries give an axis of one element any stride.
    strides = tuple(max(stride, 0) for stride in strides)
    return memory._replace(layout=memory.layout._replace(strides=strides))


def _traits(memory: Memory) -> dict[str, object]:
    layout = memory.layout
    steps = tuple(
        s if size > 1 else 0 for size, s in zip(layout.shape, layout.strides, strict=True)
    )
    return {"shape": layout.shape, "dtype": layout.dtype, "strides": steps, "kind": memory.kind}


def inspect(thing: Any) -> list[Memory]:
    """Each layer of a list or tuple of equal tensors, or the one tensor."""
    if isinstance(thing, Mapping):
        raise InvalidError(
            "a mapping is not one piece of memory: register each value, or use haulway.weights"
        )
    if not isinstance(thing, list | tuple):
        return [_inspect_one(thing)]
    if not thing:
        raise InvalidError("the list of layers is empty")
    layers = [_inspect_one(layer) for layer in thing]
    expected = _traits(layers[0])
    for number, layer in enumerate(layers):
        for trait, value in _traits(layer).items():
            if value != expected[trait]:
                raise InvalidError(
                    f"layer {number} has the {trait} {value}, and layer 0 {expected[trait]}"
                )
    return layers


def kept_in_place(keep: object) -> object:
    """`keep`, with a guard for each of PyTorch's tensors that it is or lists."""
    torch = sys.modules.get("torch")
    things = keep if isinstance(keep, list | tuple) else [keep]
    tensors = [thing for thing in things if torch and isinstance(thing, torch.Tensor)]
    return keep, [_inspect_one(tensor).keep for tensor in tensors]


class _Shared(binding.Allocation):
    """An array that NumPy makes of it keeps it alive."""

    def __init__(self, length: int, numa_node: int) -> None:
        self._allocate(max(length, 1), numa_node)
        data = self.address, False
        self.__array_interface__ = {
            "version": 3,
            "shape": (length,),
            "typestr": "|u1",
            "data": data,
        }


def empty(
    shape: int | Sequence[int], dtype: Any = np.uint8, *, numa_node: int | None = None
) -> Any:
    """Zeroed memory that peers on this host map and copy directly, with no staging.

    It is a NumPy array, or a PyTorch tensor for a dtype that NumPy lacks, such as bfloat16.
    """
    sizes = tuple(shape) if isinstance(shape, Sequence | np.ndarray) else (shape,)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise InvalidError(f"the shape {shape!r} is not of integers from 0 on")
    sizes = tuple(map(int, sizes))
    name, itemsize = dtype_of(dtype)
    length = math.prod(sizes) * itemsize
    if length >> 63:
        raise InvalidError(f"the shape {sizes} has more bytes than an address can count")
    is_named = isinstance(dtype, str) or type(dtype).__module__ == "torch"
    memory = np.asarray(_Shared(length, -1 if numa_node is None else numa_node))
    if name == "bool" or name not in _SIZES_UNKNOWN_TO_NUMPY or not is_named:
        return memory.view(
            np.dtype(name if is_named and not isinstance(dtype, str) else dtype)
        ).reshape(sizes)
    try:
        torch = importlib.import_module("torch")
        kind = getattr(torch, name)
    except (ImportError, AttributeError):
        raise InvalidError(
            f"{name} needs a PyTorch that has it; without, take uint{8 * itemsize} and view the "
            "registered memory as that"
        ) from None
    return torch.from_numpy(memory.view(f"int{8 * itemsize}").reshape(sizes)).view(kind)
