"""Keeps PyTorch from moving or freeing a storage while it is registered.

A reference keeps the storage object alive, but not its bytes. Resizing is refused through the flag
that PyTorch itself sets in Tensor.numpy(). That works for CPU tensors alone and cannot be undone,
so the flag is set here directly. Moving to shared memory ignores the flag, and is refused by
attributes of that one storage object.

Tensor.resize_() sets the new shape before it looks at the flag, and its refusal would leave a
tensor that is larger than its storage. So that method is wrapped, to put the old shape back.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from ._library import binding
from .errors import InvalidError, StateError

_GUARD = "_haulway_guard"
_MOVES = "_share_fd_cpu_", "_share_filename_cpu_"
_SEARCHED_BYTES = 72  # of a c10::StorageImpl, which is larger
_lock = threading.Lock()
_undoings: dict[int, list[Callable[[], object]]] = {}  # what ends the guard of each storage


class RegisteredError(StateError, RuntimeError):
    """PyTorch's own refusals are RuntimeErrors, and programs catch them so."""


class Guard(binding.Finalizer):
    """The storage can be moved again once the last reference to this is gone."""

    __slots__ = ("__weakref__",)


def _refuse(*arguments: object, **keywords: object) -> NoReturn:
    raise RegisteredError(
        "this would move or free a storage that is registered with Haulway, and peers would reach "
        "freed memory: close its view first, and register the tensor again afterwards"
    )


@functools.cache
def _flag_offset(torch: Any) -> int:
    """Where a storage keeps `resizable`: in the one byte that Tensor.numpy() clears."""
    tensor = torch.empty(1, dtype=torch.uint8, device="cpu")
    storage = tensor.untyped_storage()
    fields = binding.bytes_at(storage._cdata, _SEARCHED_BYTES)
    before = bytes(fields)
    tensor.numpy()
    cleared = [i for i, pair in enumerate(zip(before, fields, strict=True)) if pair == (1, 0)]
    if len(cleared) == 1 and not storage.resizable():
        fields[cleared[0]] = 1
        if storage.resizable():
            return cleared[0]
    raise InvalidError(
        f"Haulway cannot keep PyTorch {torch.__version__} from freeing a registered tensor: keep "
        "it in place yourself, and use register_address()"
    )


def _keeping_the_shape(torch: Any, resize: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(resize)
    def wrapper(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not (is_plain and torch._C._has_storage(tensor)):
            return resize(tensor, *arguments, **keywords)
        if _GUARD not in vars(tensor.untyped_storage()):
            return resize(tensor, *arguments, **keywords)
        place = tensor.size(), tensor.stride(), tensor.storage_offset()
        try:
            return resize(tensor, *arguments, **keywords)
        except RuntimeError:
            if tensor.size() == place[0]:
                raise
            tensor.as_strided_(*place)
            _refuse()

    return wrapper


@functools.cache
def _wrap_resizing(torch: Any) -> None:
    for name in "resize_", "resize_as_":
        setattr(torch.Tensor, name, _keeping_the_shape(torch, getattr(torch.Tensor, name)))


def guard(torch: Any, tensor: Any) -> Guard:
    storage = tensor.untyped_storage()
    attributes = vars(storage)
    with _lock:
        known: Guard | None = attributes.get(_GUARD, lambda: None)()
        if known:
            return known
        _wrap_resizing(torch)
        names = ["resize_", *(() if storage.is_shared() else _MOVES)]
        flag = binding.bytes_at(storage._cdata + _flag_offset(torch), 1)
        undo: list[Callable[[], object]] = [functools.partial(flag.__setitem__, 0, flag[0])]
        # Each of these calls also keeps the storage alive.
        undo += [functools.partial(attributes.pop, name, storage) for name in (*names, _GUARD)]
        undo.append(functools.partial(_undoings.pop, storage._cdata, None))
        made = Guard(*undo)
        _undoings[storage._cdata] = undo
        flag[0] = 0
        attributes.update(dict.fromkeys(names, _refuse), **{_GUARD: weakref.ref(made)})
        return made


def _release_in_child() -> None:
    """No peer reaches a child's copy, and a DataLoader's workers move theirs to shared memory."""
    _lock.release()
    for undo in list(_undoings.values()):
        for call in undo:
            call()


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_release_in_child
)
