"""Plain TCP, as the baseline: some sockets with a thread each, which neither encrypt nor check."""

import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from driver import Driver
from pool import Pool, slots
from work import CannotRun, Record, Shape

WRITE, READ, DONE, STOP = b"w", b"r", b"d", b"s"
CALL = 256  # blocks for one system call


def send(stream: socket.socket, blocks: list[memoryview]) -> None:
    for at in range(0, len(blocks), CALL):
        some = blocks[at : at + CALL]
        if stream.sendmsg(some) != sum(map(len, some)):
            raise CannotRun("a socket took only some of its bytes")


def receive(stream: socket.socket, blocks: list[memoryview]) -> None:
    for at in range(0, len(blocks), CALL):
        some = blocks[at : at + CALL]
        if stream.recvmsg_into(some, 0, socket.MSG_WAITALL)[0] != sum(map(len, some)):
            raise CannotRun("a socket closed early")


class Sockets(Driver):
    """Both ends know each turn's pages, so only payload crosses."""

    def __init__(self, initiator: bool, address: str, streams: int) -> None:
        self.initiator, self.count = initiator, streams
        self.listener = socket.create_server((address, 0))
        self.threads = ThreadPoolExecutor(streams)

    def register(self, pool: Pool) -> Record:
        self.memory = memoryview(pool.words).cast("B")
        return {"address": self.listener.getsockname()}

    def connect(self, peer: Record) -> None:
        def open_stream(number: int) -> tuple[int, socket.socket]:
            if self.initiator:
                stream = socket.create_connection(tuple(peer["address"]))
                stream.send(bytes([number]))
            else:
                stream = self.listener.accept()[0]
                number = stream.recv(1)[0]
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return number, stream

        opened = dict(self.threads.map(open_stream, range(self.count)))
        self.streams = [opened[number] for number in range(self.count)]

    def prepare(self, op: str, shape: Shape) -> None:
        self.op, self.shape = WRITE if op == "write" else READ, shape

    def arguments(self, turn: int) -> tuple[Any, ...]:
        size = self.shape.size
        numbers = slots(self.shape, self.initiator, turn).tolist()
        blocks = [self.memory[slot * size : (slot + 1) * size] for slot in numbers]
        return tuple(blocks[number :: self.count] for number in range(self.count))

    def request(self, *arguments: Any) -> None:
        def move(stream: socket.socket, blocks: list[memoryview]) -> None:
            stream.send(self.op)
            if self.op == WRITE:
                send(stream, blocks)
                stream.recv(1)
            else:
                receive(stream, blocks)

        list(self.threads.map(move, self.streams, arguments))

    def round(self) -> None:
        raise CannotRun("plain sockets have no prepared transfers")

    def finish(self) -> None:
        for stream in self.streams:
            stream.send(STOP)

    def serve(self, shape: Shape) -> None:
        def answer(stream: socket.socket, blocks: list[memoryview]) -> bool:
            op = stream.recv(1)
            if op == WRITE:
                receive(stream, blocks)
                stream.send(DONE)
            elif op == READ:
                send(stream, blocks)
            return op in (WRITE, READ)

        self.shape, turn = shape, 0
        while False not in list(self.threads.map(answer, self.streams, self.arguments(turn))):
            turn += 1
