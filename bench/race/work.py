"""What is raced: the cases, and the shapes of a transfer."""

from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    """A transfer of `pages` pages of `size` bytes, at equal places in each layer."""

    pages: int
    size: int
    layers: int = 1

    @staticmethod
    def parse(text: str) -> "Shape":
        parts = text.split("x")
        if len(parts) not in (2, 3) or not all(part.isdecimal() and int(part) for part in parts):
            raise ValueError(f"'{text}' is not [LAYERSx]BLOCKSxBYTES, such as 32x512x65536")
        *layers, pages, size = map(int, parts)
        if size % 8:
            raise ValueError(f"'{text}': the bytes of a block must be a multiple of 8")
        return Shape(pages, size, *layers)

    @property
    def blocks(self) -> int:
        return self.layers * self.pages

    @property
    def total(self) -> int:
        return self.blocks * self.size

    def __str__(self) -> str:
        return f"{self.layers}x{self.pages}x{self.size}".removeprefix("1x")


# The small-message round, which is reported as a time.
SMALL = Shape(1, 8)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    memory: str  # as haulway-bench names it
    network: bool
    shapes: str

    def default_shapes(self) -> list[Shape]:
        return [Shape.parse(text) for text in self.shapes.split()]


HOST = "1x8 131072x256 16384x8192 4096x65536 256x1048576 1x268435456"
GPU = "1x8 131072x256 40960x8192 16384x65536 1024x1048576 1x268435456"
KV = "32x512x65536 80x512x8192 80x32x8192 64x8192x2048 160x8192x256"

CASES = {
    case.name: case
    for case in (
        Case("kv", "A paged KV cache, two processes on one GPU", "cuda", False, KV),
        Case("host", "Host memory, one machine", "host", False, HOST),
        Case("shared", "The library's own shared memory, one machine", "shared", False, HOST),
        Case("tcp", "Host memory, TCP between two namespaces", "host", True, HOST),
        Case("cuda", "GPU memory, two processes on one GPU", "cuda", False, GPU),
        Case("cuda-tcp", "GPU memory, TCP between two namespaces", "cuda", True, HOST),
    )
}

CONTENDERS = {
    "haulway": "Haulway",
    "views": "Haulway's views",
    "haulway.nixl": "haulway.nixl",
    "nixl-haulway": "NIXL + HAULWAY",
    "nixl-ucx": "NIXL + UCX",
    "mooncake": "Mooncake",
    "torch": "PyTorch over CUDA IPC",
}

LINK_CONTENDERS = {
    "sockets": "plain sockets",
    "haulway": "Haulway",
    "nixl-ucx": "NIXL + UCX",
    "mooncake": "Mooncake",
}


class CannotRun(Exception):
    """A contender cannot run a case, or failed in it. The text says why."""
