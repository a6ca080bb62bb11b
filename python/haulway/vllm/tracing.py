# mypy: allow-subclassing-any
"""Finds what this rank reads of each tensor of a checkpoint, and which parameter that goes to.

Only a model's own load_weights() knows that. So it is run on tensors that have a shape and no data,
with such tensors in place of the parameters too, while each of PyTorch's operations is watched.
"""

import collections
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from vllm.model_executor.layers.attention import is_deferred_attention_layer
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.model_loader.reload.layerwise import get_layerwise_info
from vllm.model_executor.model_loader.reload.meta import to_meta_tensor
from vllm.model_executor.model_loader.reload.sanitize import restore_layer_refs

from ..errors import InvalidError, NotFoundError

Box = tuple[tuple[int, int], ...]  # the start and stop on each axis
Checkpoint = Mapping[str, torch.Tensor]  # on the device "meta": only shapes and dtypes
_aten = torch.ops.aten


@dataclass
class Parameter:
    """One of the model's, or a buffer that checkpoints may hold."""

    name: str
    layer: torch.nn.Module
    live: torch.Tensor | None  # as the model's kernels use it, perhaps quantized or repacked
    stand_in: torch.Tensor  # as a checkpoint is loaded into it
    is_required: bool
    writes: list[torch.Tensor] = field(default_factory=list)  # views of the stand-in
    sources: set[str] = field(default_factory=set)

    def is_as_loaded(self) -> bool:
        live, loaded = self.live, self.stand_in
        return (
            live is not None
            and not live.is_meta
            and (live.shape, live.stride(), live.dtype)
            == (loaded.shape, loaded.stride(), loaded.dtype)
        )


class Place(NamedTuple):
    """Some elements of a parameter."""

    parameter: Parameter
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def live(self) -> torch.Tensor:
        assert self.parameter.live is not None
        data = self.parameter.live.data
        return data.as_strided(self.shape, self.strides, data.storage_offset() + self.offset)


@dataclass
class Trace:
    boxes: dict[str, set[Box]] = field(default_factory=dict)  # all that is read
    copies: list[tuple[str, Box, Place]] = field(default_factory=list)
    fills: list[tuple[Place, Any]] = field(default_factory=list)  # such as padding
    computes: str = ""  # the first thing that the model does besides those copies and fills


def whole_box(tensor: torch.Tensor) -> Box:
    return tuple((0, size) for size in tensor.shape)


def _long_axes(tensor: torch.Tensor) -> list[tuple[int, int]]:
    return [pair for pair in zip(tensor.shape, tensor.stride(), strict=True) if pair[0] != 1]


def _box_of(view: torch.Tensor, whole: torch.Tensor) -> tuple[Box, list[int]] | None:
    """Also the whole's axis for each of the view's that is longer than 1. None if it is no box."""
    axis_of = {stride: axis for axis, stride in enumerate(whole.stride()) if whole.shape[axis] != 1}
    sizes, axes = [1] * whole.ndim, []
    for size, stride in _long_axes(view):
        if stride not in axis_of:
            return None
        axes.append(axis_of.pop(stride))
        sizes[axes[-1]] = size
    starts = [
        view.storage_offset() // s % n for n, s in zip(whole.shape, whole.stride(), strict=True)
    ]
    box = tuple((start, start + size) for start, size in zip(starts, sizes, strict=True))
    fits = all(stop <= size for (_, stop), size in zip(box, whole.shape, strict=True))
    return (box, axes) if fits and view.dtype == whole.dtype else None


def _storage(tensor: Any) -> int:
    return tensor.untyped_storage()._cdata if _is_meta(tensor) else 0


def _is_meta(thing: object) -> bool:
    return isinstance(thing, torch.Tensor) and thing.is_meta


class _Watcher(TorchDispatchMode):
    def __init__(self, checkpoint: Checkpoint, parameters: list[Parameter]) -> None:
        super().__init__()
        self.trace = Trace()
        self.checkpoint = checkpoint
        self.names = {_storage(tensor): name for name, tensor in checkpoint.items()}
        self.parameters = {_storage(each.stand_in): each for each in parameters}

    def read(self, view: torch.Tensor) -> tuple[Box, list[int]] | None:
        if (name := self.names.get(_storage(view))) is None or not view.numel():
            return None
        found = _box_of(view, self.checkpoint[name])
        box = found[0] if found else whole_box(self.checkpoint[name])
        self.trace.boxes.setdefault(name, set()).add(box)
        return found

    def _copy(self, target: torch.Tensor, source: torch.Tensor, parameter: Parameter) -> bool:
        found, long_axes = self.read(source), _long_axes(target)
        if not found or [size for size, _ in long_axes] != [n for n, _ in _long_axes(source)]:
            return False
        (box, axes), name = found, self.names[_storage(source)]
        stride_of = {axis: stride for axis, (_, stride) in zip(axes, long_axes, strict=True)}
        strides = tuple(stride_of.get(axis, 1) for axis in range(len(box)))
        shape = tuple(stop - start for start, stop in box)
        place = Place(parameter, shape, strides, target.storage_offset())
        self.trace.copies.append((name, box, place))
        parameter.sources.add(name)
        return True

    def _is_plain_write(self, operation: Any, target: torch.Tensor, rest: tuple[Any, ...]) -> bool:
        if not (parameter := self.parameters.get(_storage(target))):
            return False
        parameter.writes.append(target)
        if not target.numel():
            return True
        if target.dtype != parameter.stand_in.dtype:
            return False
        if operation in (_aten.fill_.Scalar, _aten.zero_.default):
            place = Place(parameter, tuple(target.shape), target.stride(), target.storage_offset())
            self.trace.fills.append((place, rest[0] if rest else 0))
            return True
        return operation is _aten.copy_.default and self._copy(target, rest[0], parameter)

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operation.is_view or not any(map(_is_meta, tree_leaves((args, kwargs)))):
            return operation(*args, **kwargs)
        if operation._schema.is_mutable and self._is_plain_write(operation, args[0], args[1:]):
            return args[0]
        if operation is _aten._to_copy.default and kwargs.get("dtype") in (None, args[0].dtype):
            return args[0].as_strided(args[0].shape, args[0].stride())  # to another device
        self.trace.computes = self.trace.computes or str(operation)
        for leaf in tree_leaves((args, kwargs)):
            self.read(leaf)
        if operation is _aten._local_scalar_dense.default:
            return 1
        args, kwargs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
        return operation(*args, **(kwargs | {"device": "meta"} if "device" in kwargs else kwargs))


def _stand_in(tensor: torch.Tensor, layer: torch.nn.Module) -> torch.Tensor:
    made = to_meta_tensor(tensor)
    made.data = torch.empty_strided(made.shape, made.stride(), dtype=made.dtype, device="meta")
    restore_layer_refs(made, layer)
    # Quantization at load time wraps a loader in one that would quantize the live layer.
    while getattr(getattr(made, "weight_loader", None), "__name__", "") == "online_process_loader":
        made.weight_loader = made.weight_loader.__wrapped__  # type: ignore[attr-defined,unused-ignore]
    return made


@contextlib.contextmanager
def _standing_in(model: torch.nn.Module, is_quantized: bool) -> Iterator[list[Parameter]]:
    """vLLM has noted each parameter as it was before loading. Tied ones share a stand-in."""
    found: dict[int, Parameter] = {}
    with contextlib.ExitStack() as undo:
        for prefix, layer in model.named_modules():
            for attributes in vars(layer), layer._parameters, layer._buffers:
                undo.callback(attributes.update, dict(attributes))
                undo.callback(attributes.clear)
            parameters, buffers = get_layerwise_info(layer).restore_metadata
            buffers = {
                n: b for n, b in buffers.items() if n not in layer._non_persistent_buffers_set
            }
            for table, noted in (layer._parameters, parameters), (layer._buffers, buffers):
                others = table if table is layer._parameters else {}
                for name, tensor in {**others, **noted}.items():
                    if tensor is None:
                        continue
                    live = table.get(name)
                    key = id(tensor if live is None else live)
                    if key not in found:
                        is_required = (
                            (name in parameters or name == "bias")
                            and (name == "weight" or not is_quantized)
                            and not is_deferred_attention_layer(layer)
                        )
                        title = f"{prefix}.{name}".lstrip(".")
                        stand_in = _stand_in(tensor, layer)
                        found[key] = Parameter(title, layer, live, stand_in, is_required)
                    vars(layer).pop(name, None)
                    table[name] = found[key].stand_in
        yield list(found.values())


def _check_filled(parameter: Parameter, loaded: set[str]) -> None:
    """vLLM's loaders would leave the rest of a parameter as it is, or uninitialized."""
    whole, written = parameter.stand_in, sum(view.numel() for view in parameter.writes)
    if not written:
        if whole.numel() and parameter.name not in loaded:
            raise NotFoundError(f"no tensor was published for the parameter {parameter.name!r}")
        return
    is_short = isinstance(parameter.layer, LinearBase) and written < whole.numel()
    if whole.ndim == 3 and all(view.ndim < 3 for view in parameter.writes):  # one for each expert
        each = collections.Counter(v.storage_offset() // whole.stride(0) for v in parameter.writes)
        is_short = len({each[expert] for expert in range(len(whole))}) > 1
    if is_short:
        raise NotFoundError(
            f"only a part of the parameter {parameter.name!r} was published: "
            f"{sorted(parameter.sources)[:8]} fill {written} of its {whole.numel()} elements"
        )


def _check_all_read(trace: Trace, checkpoint: Checkpoint) -> None:
    """vLLM's loaders would take the first rows of a tensor that is too large."""
    counts: collections.Counter[str] = collections.Counter()
    for name, _, place in trace.copies:
        if isinstance(layer := place.parameter.layer, LinearBase):
            counts[name] += torch.Size(place.shape).numel() * max(layer.tp_size, 1)
    for name, count in counts.items():
        if count < checkpoint[name].numel() and not trace.computes:
            shape = tuple(checkpoint[name].shape)
            raise InvalidError(
                f"{name!r} has the shape {shape}, of which the model takes only a part"
            )


def trace_loading(model: torch.nn.Module, checkpoint: Checkpoint, is_quantized: bool) -> Trace:
    """Leaves the model as it was. Raises if the checkpoint does not fit it."""
    current = ""

    def tensors() -> Iterator[tuple[str, torch.Tensor]]:
        nonlocal current
        for current, tensor in checkpoint.items():
            yield current, tensor.detach()
        current = ""

    with torch.inference_mode(False), torch.no_grad(), _standing_in(model, is_quantized) as found:
        try:
            with _Watcher(checkpoint, found) as watcher:
                loaded = set(model.load_weights(tensors()) or ())  # type: ignore[operator,unused-ignore]
        except NotImplementedError as error:  # an operation that needs data
            boxes = {name: {whole_box(tensor)} for name, tensor in checkpoint.items()}
            return Trace(boxes, computes=str(error).partition("\n")[0])
        except Exception as error:
            what = f"{current!r} of the shape {tuple(checkpoint[current].shape)}" if current else ""
            raise InvalidError(
                f"{type(model).__name__} cannot load {what or 'these tensors'}: {error!r:.400}"
            ) from error
        # A loader may also keep a tensor itself, which takes no operation.
        for layer in model.modules():
            for kept in (
                *vars(layer).values(),
                *layer._parameters.values(),
                *layer._buffers.values(),
            ):
                if _storage(kept) in watcher.names:
                    watcher.read(kept)
                    watcher.trace.computes = f"an assignment in {type(layer).__name__}"
    for parameter in found:
        if parameter.is_required:
            _check_filled(parameter, loaded)
    trace: Trace = watcher.trace
    _check_all_read(trace, checkpoint)
    return trace
