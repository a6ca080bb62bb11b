"""Looks a program's tensors up, and notices when PyTorch has given them other memory."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import InvalidError


def _places(value: Any) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _places(each)
    elif hasattr(value, "data_ptr") and hasattr(value, "stride"):
        local = getattr(value, "_local_tensor", value)
        try:
            yield local.data_ptr(), local.shape, local.stride()
        except RuntimeError:  # as for a sparse tensor, which is refused by name later
            yield None


class Whereabouts:
    """The tensors of a module or mapping at one moment. `Whereabouts(it.given)` looks again."""

    def __init__(self, given: Any) -> None:
        torch = sys.modules.get("torch")
        if torch and isinstance(given, torch.nn.Module):
            state = given.state_dict(keep_vars=True).items()
            self.tensors = {name: each for name, each in state if isinstance(each, torch.Tensor)}
        elif isinstance(given, Mapping):
            self.tensors = given = dict(given)
        else:
            raise InvalidError(
                "expected a torch.nn.Module or a mapping of names to tensors, not "
                f"{type(given).__name__}"
            )
        self.given = given
        self._places: dict[str, object] = {
            name: list(_places(value)) for name, value in self.tensors.items()
        }

    def first_moved(self, earlier: "Whereabouts") -> str | None:
        """A name that has moved, come or gone. The earlier memory must still be allocated."""
        now, then = self._places, earlier._places
        if now == then:
            return None
        return next(name for name in now | then if now.get(name) != then.get(name))
