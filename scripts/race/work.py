"""What is raced: the cases, and the shapes of a transfer."""

from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    blocks: int
    size: int

    @staticmethod
    def parse(text: str) -> "Shape":
        blocks, _, size = text.partition("x")
        if not (blocks.isdecimal() and size.isdecimal() and int(blocks) and int(size)):
            raise ValueError(f"'{text}' is not BLOCKSxBYTES, such as 4096x65536")
        if int(size) % 8:
            raise ValueError(f"'{text}': the bytes of a block must be a multiple of 8")
        return Shape(int(blocks), int(size))

    @property
    def total(self) -> int:
        return self.blocks * self.size

    def __str__(self) -> str:
        return f"{self.blocks}x{self.size}"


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
        return [SMALL, *(Shape.parse(text) for text in self.shapes.split())]


HOST = "131072x256 16384x8192 4096x65536 256x1048576 1x268435456"
GPU = "131072x256 40960x8192 16384x65536 1024x1048576 1x268435456"

CASES = {
    case.name: case
    for case in (
        Case("host", "Host memory, one machine", "host", False, HOST),
        Case("shared", "The library's own shared memory, one machine", "shared", False, HOST),
        Case("tcp", "Host memory, TCP between two namespaces", "host", True, HOST),
        Case("cuda", "GPU memory, two processes on one GPU", "cuda", False, GPU),
        Case("cuda-tcp", "GPU memory, TCP between two namespaces", "cuda", True, HOST),
    )
}

CONTENDERS = {
    "haulway": "Haulway",
    "nixl-haulway": "NIXL + HAULWAY",
    "nixl-ucx": "NIXL + UCX",
    "mooncake": "Mooncake",
}


class CannotRun(Exception):
    """A contender cannot run a case, or failed in it. The text says why."""
