"""Keeps PyTorch from moving or freeing a storage while it is registered.

A reference keeps the storage object alive, but not its bytes. Resizing is refused through the flag
that PyTorch itself sets in Tensor.numpy(). That works for CPU tensors alone and cannot be undone,
so the flag is set here directly. Moving to shared memory ignores the flag, and is refused by
attributes of that one storage object.
"""

import functools
import os
import threading
import weakref
from typing import Any, NoReturn

from ._library import binding
from .errors import InvalidError, StateError

_GUARD = "_haulway_guard"
_MOVES = "_share_fd_cpu_", "_share_filename_cpu_"
_SEARCHED_BYTES = 72  # of a c10::StorageImpl, which is larger
_lock = threading.Lock()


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


def guard(torch: Any, tensor: Any) -> Guard:
    storage = tensor.untyped_storage()
    attributes = vars(storage)
    with _lock:
        known: Guard | None = attributes.get(_GUARD, lambda: None)()
        if known:
            return known
        names = ["resize_", *(() if storage.is_shared() else _MOVES)]
        # Each call also keeps the storage alive.
        undo = [functools.partial(attributes.pop, name, storage) for name in (*names, _GUARD)]
        flag = binding.bytes_at(storage._cdata + _flag_offset(torch), 1)
        made = Guard(functools.partial(flag.__setitem__, 0, flag[0]), *undo)
        flag[0] = 0
        attributes.update(dict.fromkeys(names, _refuse), **{_GUARD: weakref.ref(made)})
        return made


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
