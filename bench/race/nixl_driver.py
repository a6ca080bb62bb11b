"""NIXL's API, driven as vLLM drives it: prepared lists, and indices into them."""

import importlib
from typing import Any

import numpy as np

from driver import Driver
from pool import Pool, slots
from work import CannotRun, Record, Shape


class Nixl(Driver):
    """NIXL itself with either backend, or haulway.nixl."""

    def __init__(self, name: str, options: Record) -> None:
        backend, api = options["backend"], importlib.import_module(options.get("api", "nixl._api"))
        self.index_type = options.get("indices", "int32")
        # Both ends poll, so a progress thread would only take a core from them.
        config = api.nixl_agent_config(enable_prog_thread=False, backends=[])
        self.agent = api.nixl_agent(name, config)
        if backend not in self.agent.get_plugin_list():
            raise CannotRun(f"NIXL does not see the backend {backend}")
        self.agent.create_backend(backend, options.get("parameters", {}))

    def register(self, pool: Pool) -> Record:
        self.pool = pool
        self.memory = "VRAM" if pool.on_gpu else "DRAM"
        self.agent.register_memory([(pool.address, pool.size, 0, "")], self.memory)
        return {"metadata": self.agent.get_agent_metadata().hex(), "address": pool.address}

    def connect(self, peer: Record) -> None:
        self.peer = self.agent.add_remote_agent(bytes.fromhex(peer["metadata"])).decode()
        self.peer_address = peer["address"]

    def all_slots(self, owner: str, address: int, shape: Shape) -> Any:
        table = np.zeros((2 * shape.blocks, 3), np.uint64)
        table[:, 0] = address + np.arange(len(table), dtype=np.uint64) * shape.size
        table[:, 1] = shape.size
        return self.agent.prep_xfer_dlist(owner, table, self.memory)

    def prepare(self, op: str, shape: Shape) -> None:
        self.op, self.shape = op.upper(), shape
        self.local = self.all_slots("", self.pool.address, shape)
        self.remote = self.all_slots(self.peer, self.peer_address, shape)
        self.prepared = self.make(*self.arguments(0))

    def arguments(self, turn: int) -> tuple[Any, ...]:
        return tuple(slots(self.shape, end, turn).astype(self.index_type) for end in (True, False))

    def make(self, mine: Any, theirs: Any) -> Any:
        return self.agent.make_prepped_xfer(self.op, self.local, mine, self.remote, theirs)

    def run(self, handle: Any, message: bytes) -> None:
        state = self.agent.transfer(handle, message)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)

    def request(self, *arguments: Any) -> None:
        handle = self.make(*arguments)
        self.run(handle, b"")
        self.agent.release_xfer_handle(handle)

    def listen(self) -> list[bytes]:
        while not (messages := self.agent.get_new_notifs()):
            pass
        return list(messages[self.peer])

    def round(self) -> None:
        self.run(self.prepared, b"round")
        self.listen()

    def finish(self) -> None:
        self.agent.send_notif(self.peer, b"stop")
        self.listen()

    def serve(self, shape: Shape) -> None:
        messages = None
        while messages != [b"stop"]:
            messages = self.listen()
            self.agent.send_notif(self.peer, b"answer")
