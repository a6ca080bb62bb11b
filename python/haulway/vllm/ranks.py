"""Lets the workers of one engine take a step together, so that all succeed or all raise."""

from collections.abc import Callable
from typing import TypeVar

import torch
from vllm.distributed.parallel_state import get_pcp_group, get_pp_group, get_tp_group

from ..errors import StateError

Value = TypeVar("Value")


def is_first() -> bool:
    return not any(get().rank_in_group for get in (get_tp_group, get_pcp_group, get_pp_group))


def gathered(value: Value) -> list[Value]:
    """Each worker's value, the first worker's first."""
    values = [value]
    for group in get_tp_group(), get_pcp_group(), get_pp_group():
        if group.world_size > 1:
            lists: list[list[Value]] = [[]] * group.world_size
            torch.distributed.all_gather_object(lists, values, group=group.cpu_group)
            values = [each for its in lists for each in its]
    return values


def together(step: Callable[[], Value]) -> Value:
    """This worker's result, once no worker has failed."""
    try:
        result = step()
    except Exception as error:
        gathered(f"{type(error).__name__}: {error}")
        raise
    for number, failure in enumerate(gathered("")):
        if failure:
            raise StateError(f"worker {number} of this server failed with {failure}")
    return result
