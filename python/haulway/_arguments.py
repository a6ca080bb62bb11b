"""Checks Python values, and turns them into the ABI's."""

import math
import numbers
import operator
from collections.abc import Iterable, Mapping
from datetime import timedelta
from os import PathLike, fsdecode
from typing import Any, SupportsFloat

from .errors import InvalidError

Message = bytes | bytearray | memoryview | str
Seconds = SupportsFloat | timedelta | None  # None: for ever

LONGEST_US = 1 << 62
_TIME_OPTIONS = "timeout", "busy_timeout", "spin", "gpu_unmap_after"


def text(value: str, what: str) -> bytes:
    if not isinstance(value, str):
        raise InvalidError(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise InvalidError(f"{what} {value!r} has a zero byte")
    return value.encode(errors="surrogatepass")


def data(value: Any, what: str) -> bytes:
    try:
        return value if type(value) is bytes else bytes(memoryview(value))
    except TypeError:
        raise InvalidError(f"{what} must be bytes, not {type(value).__name__}") from None


def message(value: Message) -> bytes:
    return value.encode() if isinstance(value, str) else data(value, "a notification")


def unsigned(value: int, what: str, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidError(f"{what} must be an integer, not {value!r}") from None
    if not 0 <= number < 1 << bits:
        raise InvalidError(f"{what} is {number}; it must be from 0 to 2**{bits} - 1")
    return number


def seconds(value: Seconds, what: str) -> float:
    """Takes Python's and NumPy's numbers, 0-d tensors and timedeltas."""
    if value is None:
        return math.inf
    if isinstance(value, timedelta):
        return value.total_seconds()
    try:
        number = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    except OverflowError:
        number = math.inf
    if math.isnan(number):
        raise InvalidError(f"{what} is a number of seconds or None, not {value!r}")
    return number


def microseconds(timeout: Seconds) -> int:
    if timeout is None:
        return LONGEST_US
    return int(min(max(seconds(timeout, "a timeout") * 1e6, 0), LONGEST_US))


def _option_value(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, numbers.Real) and key in _TIME_OPTIONS:
        return f"{float(value):.6f}s"
    if isinstance(value, bytes | PathLike):
        return fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return str(value)


def options(given: Mapping[str, object]) -> list[tuple[bytes, bytes]]:
    """Keywords as the library's keys and values. None leaves an option unset."""
    return [
        (text(key, "an option"), text(_option_value(key, value), f"the option {key}"))
        for key, value in given.items()
        if value is not None
    ]


def _cuda_handle(value: Any, what: str, *attributes: str) -> int:
    """PyTorch keeps the driver's handle in one of `attributes`, and CuPy in `ptr`."""
    found = (getattr(value, name) for name in (*attributes, "ptr") if hasattr(value, name))
    handle = next(found, value)
    if not isinstance(handle, int):
        raise InvalidError(f"expected a CUDA {what} or its handle, not {type(value).__name__}")
    return unsigned(handle, f"the {what}'s handle")


def cuda_stream(stream: Any) -> int:
    return _cuda_handle(stream, "stream", "cuda_stream", "native_handle")


def gpu_of_stream(stream: Any) -> int:
    """-1 if the stream does not say, as a bare handle and CuPy's default stream do not."""
    return int(getattr(stream, "device_index", getattr(stream, "device_id", -1)))


def is_stream(value: Any) -> bool:
    return hasattr(value, "cuda_stream") or hasattr(value, "wait_event")


def cuda_event(event: Any) -> int:
    handle = _cuda_handle(event, "event", "cuda_event")
    if not handle:
        raise InvalidError("the CUDA event has not been recorded")
    return handle
