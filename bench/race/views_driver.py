"""Haulway's Python API: a view of the pool, and page numbers on it."""

from typing import Any

import haulway
from driver import Driver
from pool import Pool, pages
from work import Record, Shape


class Views(Driver):
    def __init__(self, name: str, sleeps: bool) -> None:
        self.timeout = 1 if sleeps else 0  # of one wait for a notification, in seconds
        self.agent = haulway.Agent(name)

    def allocate(self, size: int) -> int:
        self.shared = haulway.empty(size)
        return int(self.shared.ctypes.data)

    def register(self, pool: Pool) -> Record:
        self.pool = self.agent.register(pool.words, "pool")
        return {"blob": self.agent.blob().hex()}

    def connect(self, peer: Record) -> None:
        self.peer = self.agent.load(bytes.fromhex(peer["blob"]))

    def prepare(self, op: str, shape: Shape) -> None:
        self.shape, self.move = shape, self.peer.read if op == "read" else self.peer.write
        self.near, self.far = (
            pool[: 2 * shape.total // 8].reshape(shape.layers, 2 * shape.pages, -1)
            for pool in (self.pool, self.peer.lookup("pool"))
        )
        mine, theirs = self.arguments(0)
        near, far = self.near[:, mine], self.far[:, theirs]
        self.prepared = self.peer.prepare("read" if op == "read" else "write", near, far)

    def arguments(self, turn: int) -> tuple[Any, ...]:
        return pages(self.shape, True, turn), pages(self.shape, False, turn)

    def request(self, *arguments: Any) -> None:
        mine, theirs = arguments
        self.move(self.near[:, mine], self.far[:, theirs]).wait()  # dropping it releases it

    def listen(self) -> bytes:
        while not (event := self.agent.next_event(self.timeout)):
            pass
        return event.message

    def round(self) -> None:
        self.prepared.post(notify=b"round").wait()
        self.listen()

    def finish(self) -> None:
        self.peer.notify(b"stop")
        self.listen()

    def serve(self, shape: Shape) -> None:
        message = None
        while message != b"stop":
            message = self.listen()
            self.peer.notify(b"answer")
