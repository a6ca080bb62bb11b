"""A description of some elements of registered memory, here or at a peer."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from . import _layout, _memory, _regions
from ._arguments import Seconds
from ._layout import Layout, Place
from ._library import binding
from ._waiting import Deadline, Stopping, refuse_pickling
from .errors import InvalidError


def _numbers(arguments: tuple[Any, ...]) -> Sequence[int]:
    """NumPy takes both f(1, 2) and f((1, 2))."""
    numbers = arguments[0] if len(arguments) == 1 and np.ndim(arguments[0]) else arguments
    if not all(isinstance(number, int | np.integer) for number in numbers):
        raise InvalidError(f"expected integers, not {numbers!r}")
    return [int(number) for number in numbers]


class View(binding.View):
    """Elements of registered memory. It comes from Agent.register() or Peer.lookup().

    A view describes its elements and holds no data. It is indexed as in NumPy, with integers,
    slices and at most one array of page numbers.
    """

    __slots__ = ()
    _layout: Layout  # on the page axis, its size is the number of pages to choose from

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        shape, axis = self._layout.shape, self._page_axis
        if self._pages is None:
            return shape
        return (*shape[:axis], len(self._pages) // 4, *shape[axis + 1 :])

    @property
    def strides(self) -> tuple[int, ...]:
        """The step of each axis, in bytes. It is 0 for the axis of a list of tensors."""
        return self._layout.strides

    @property
    def dtype(self) -> str:
        """The elements' type, such as "bfloat16", whichever library the memory came from."""
        return self._layout.dtype

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self._layout.itemsize

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all elements, without the gaps between them."""
        return self.size * self.itemsize

    @property
    def name(self) -> str | None:
        """The name under which the memory was registered."""
        name: str | None = self._owner.name
        return name

    @property
    def device(self) -> str:
        """Either "cpu" or a GPU such as "cuda:0", as the memory's owner numbers its GPUs."""
        return "cpu" if self._owner.device < 0 else f"cuda:{self._owner.device}"

    @property
    def read_only(self) -> bool:
        """Whether writes to the memory are refused."""
        return bool(self._owner.read_only)

    @property
    def address(self) -> int:
        """The address of the first element, in the process that owns it."""
        place = self._place()
        return place.address + sum(axis.offset(0) for axis in place.axes if axis.size)

    @property
    def T(self) -> "View":
        """The view with its axes reversed."""
        return self.transpose()

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a view of one element has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<haulway.View {self.name!r} {self.shape} {self.dtype} on {self.device}>"

    def __copy__(self) -> "View":
        return self

    def __reduce__(self) -> NoReturn:
        refuse_pickling(
            self,
            "register the memory under a name and send agent.blob(); the other process then calls "
            "load() and lookup()",
        )

    def transpose(self, *axes: int | Sequence[int]) -> "View":
        """Reorders the axes as NumPy does: it takes all of them, or none to reverse them."""
        return self._at(_layout.transpose(self._place(), _numbers(axes)))

    def reshape(self, *shape: int | Sequence[int]) -> "View":
        """Returns the same elements in another shape. Raises if that would need a copy."""
        return self._at(_layout.reshape(self._place(), _numbers(shape)))

    def view(self, dtype: object) -> "View":
        """Returns the same bytes as another dtype. A change of item size resizes the last axis."""
        name, itemsize = _memory.dtype_of(dtype)
        place = _layout.retype(self._place(), self.itemsize, itemsize)
        return View(self._agent, self._owner, *place.pack(name, itemsize))

    def close(self, timeout: Seconds = None) -> None:
        """Deregisters all of the memory that this view was made from, and lets go of it.

        Transfers that use it fail, the peers' too, and nothing touches it afterwards. While a
        frozen peer is in the middle of a copy this waits, and raises BusyError after `timeout`.
        For a peer's memory it does nothing.
        """
        if isinstance(self._owner, _regions.Local):
            with Stopping(self._agent):
                self._owner.close(timeout)

    def suspend(self, timeout: Seconds = None) -> None:
        """Stops all access to the memory that this view was made from, so that it can be unmapped.

        Peers and NICs let go of it. Until resume(), transfers that use it raise RevokedError.
        Views, blobs and prepared transfers stay good. `timeout` is as for close().
        """
        with Stopping(self._agent):
            self._agent._check_own(self).suspend(Deadline(timeout))

    def resume(self) -> None:
        """Allows access again, once memory of the same kind is mapped at the same address."""
        self._agent._check()
        owner = self._agent._check_own(self)
        self._agent._order.wait(self._agent, owner.sources)
        owner.resume()

    def __enter__(self) -> "View":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not error:
            self.close()
        elif isinstance(self._owner, _regions.Local):
            self._owner.close()

    @staticmethod
    def _as_array(numbers: Any) -> Any:
        return _layout.index_array(numbers, "page numbers")

    def _index(self, key: tuple[Any, ...]) -> "View":
        return self._at(_layout.index(self._place(), key))

    def _place(self) -> Place:
        return Place.of(self._layout, self._page_axis, self._pages)

    def _at(self, place: Place) -> "View":
        return View(self._agent, self._owner, *place.pack(self.dtype, self.itemsize))

    def _counter_address(self) -> int:
        if self.size != 1 or self.dtype not in ("int64", "uint64"):
            raise InvalidError(
                f"a counter is one int64 or uint64, not the shape {self.shape} of {self.dtype}"
            )
        return self.address
