"""One line of PyTorch on a tensor that CUDA IPC has mapped: mine[:, a] = theirs[:, b].

It has no notifications, so its rounds end at the completion, which favours it.
"""

from typing import Any

import cupy
import torch

from driver import Driver
from pool import Pool, pages
from work import Record, Shape


class Torch(Driver):
    def register(self, pool: Pool) -> Record:
        self.pool = pool
        return {"handle": cupy.cuda.runtime.ipcGetMemHandle(pool.address).hex()}

    def connect(self, peer: Record) -> None:
        self.handle = bytes.fromhex(peer["handle"])
        self.mapped: Any = None

    def prepare(self, op: str, shape: Shape) -> None:
        if self.mapped is None:
            address = cupy.cuda.runtime.ipcOpenMemHandle(self.handle)
            memory = cupy.cuda.UnownedMemory(address, self.pool.size, self)
            self.mapped = cupy.ndarray(
                self.pool.size // 8, "i8", cupy.cuda.MemoryPointer(memory, 0)
            )
        self.shape, self.is_read = shape, op == "read"
        self.near, self.far = (
            torch.from_dlpack(words[: 2 * shape.total // 8].view("i8")).view(
                shape.layers, 2 * shape.pages, -1
            )
            for words in (self.pool.words, self.mapped)
        )
        self.uploaded = [numbers.cuda() for numbers in self.arguments(0)]

    def arguments(self, turn: int) -> tuple[Any, ...]:
        return tuple(torch.from_numpy(pages(self.shape, end, turn)).long() for end in (True, False))

    def request(self, *arguments: Any) -> None:
        mine, theirs = arguments
        if self.is_read:
            self.near[:, mine] = self.far[:, theirs]
        else:
            self.far[:, theirs] = self.near[:, mine]
        torch.cuda.synchronize()

    def round(self) -> None:
        self.request(*self.uploaded)

    def finish(self) -> None:
        pass

    def serve(self, shape: Shape) -> None:
        pass
