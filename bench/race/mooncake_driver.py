"""Mooncake's Transfer Engine, with the P2P handshake and no metadata server.

Its notifications each open a connection, so only the small-message round has one. Its other rounds
end at the completion, which favours it.
"""

import ctypes
import os
from typing import Any

import numpy as np
from mooncake import engine

from driver import Driver
from pool import Pool, slots
from work import SMALL, CannotRun, Record, Shape

# TransferEngine::allocateSharedMemory(size_t), which is public in C++ and not bound in Python.
ALLOCATE_SHARED = "_ZN8mooncake14TransferEngine20allocateSharedMemoryEm"


def must(status: int, what: str) -> None:
    if status:
        raise CannotRun(f"Mooncake's {what} returned {status}")


class Mooncake(Driver):
    def __init__(self, address: str, options: Record) -> None:
        self.batch: int = options.get("batch", 1 << 30)
        self.engine = engine.TransferEngine()
        must(self.engine.initialize(address, "P2PHANDSHAKE", "tcp", ""), "initialize")
        self.name = f"{address}:{self.engine.get_rpc_port()}"

    def allocate(self, size: int) -> int:
        allocate = getattr(ctypes.CDLL(engine.__file__), ALLOCATE_SHARED, None)
        if not allocate:
            raise CannotRun("this Mooncake has no shared-memory transport")
        allocate.argtypes = ctypes.c_void_p, ctypes.c_size_t
        allocate.restype = ctypes.c_void_p
        address: int | None = allocate(self.engine.get_engine_ptr(), size)
        if not address:
            raise CannotRun("Mooncake could not allocate shared memory")
        return address

    def register(self, pool: Pool) -> Record:
        self.pool = pool
        must(self.engine.register_memory(pool.address, pool.size), "register_memory")
        return {"name": self.name, "address": pool.address}

    def connect(self, peer: Record) -> None:
        self.peer, self.peer_address = peer["name"], peer["address"]

    def prepare(self, op: str, shape: Shape) -> None:
        """It has no prepared transfers, so each round pays for the description."""
        self.shape = shape
        self.opcode = engine.Write if op == "write" else engine.Read
        self.move = getattr(self.engine, f"batch_transfer_sync_{op}_arrays", None)
        self.takes_lists = not self.move or shape == SMALL
        if self.takes_lists:
            self.move = getattr(self.engine, f"batch_transfer_sync_{op}")
        self.batches = self.arguments(0)

    def arguments(self, turn: int) -> tuple[Any, ...]:
        shape = self.shape
        table = np.full((3, shape.blocks), shape.size, np.uint64)
        table[0] = table[0] * slots(shape, True, turn).astype(np.uint64) + self.pool.address
        table[1] = table[1] * slots(shape, False, turn).astype(np.uint64) + self.peer_address
        batches = [table[:, at : at + self.batch] for at in range(0, shape.blocks, self.batch)]
        return tuple(batch.tolist() if self.takes_lists else batch for batch in batches)

    def request(self, *arguments: Any) -> None:
        assert self.move
        for batch in arguments:
            must(self.move(self.peer, *batch), "batch transfer")

    def notify(self, local: int, remote: int, opcode: object, text: str) -> None:
        notification = engine.TransferNotify(self.name, text)
        status = self.engine.transfer_sync(self.peer, local, remote, 8, opcode, notification)
        must(status, "transfer_sync")

    def speak(self, text: str) -> None:
        """A notification needs a transfer: this one is between words that no shape uses."""
        spare = self.pool.size - 8
        self.notify(self.pool.address + spare, self.peer_address + spare, engine.Write, text)

    def listen(self) -> str:
        while not (messages := self.engine.get_notifies()):
            os.sched_yield()  # its own threads, which deliver them, need the core
        return str(messages[0].msg)

    def round(self) -> None:
        if self.shape == SMALL:
            (local,), (remote,), _ = self.batches[0]
            self.notify(local, remote, self.opcode, "round")
            self.listen()
        else:
            self.request(*self.batches)

    def finish(self) -> None:
        if self.shape == SMALL:
            self.speak("stop")

    def serve(self, shape: Shape) -> None:
        while shape == SMALL and self.listen() != "stop":
            self.speak("answer")
