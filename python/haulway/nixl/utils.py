"""NIXL's module nixl._utils, with which its examples handle memory by address."""

import ctypes
import mmap

__all__ = ["ba_buf", "free_passthru", "malloc_passthru", "verify_transfer"]

_allocations: dict[int, mmap.mmap] = {}


def malloc_passthru(size: int) -> int:
    """The address of `size` new bytes, at the start of a page."""
    memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    _allocations[address] = memory
    return address


def free_passthru(address: int) -> None:
    if address not in _allocations:
        raise ValueError(f"{address:#x} is not from malloc_passthru(), or has been freed")
    _allocations.pop(address).close()


def ba_buf(address: int, size: int) -> None:
    """Fills the bytes with 0xba."""
    ctypes.memset(address, 0xBA, size)


def verify_transfer(first: int, second: int, size: int) -> None:
    if ctypes.string_at(first, size) != ctypes.string_at(second, size):
        raise AssertionError(f"the {size} bytes at {first:#x} and at {second:#x} differ")
