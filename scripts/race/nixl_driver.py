"""NIXL with either backend, driven as vLLM drives it: prepared lists, and indices into them."""

import time
from typing import Any

import numpy as np
from nixl import _bindings
from nixl._api import nixl_agent, nixl_agent_config

from driver import Driver
from pool import Pool, slots
from work import CannotRun, Record, Shape


class Nixl(Driver):
    def __init__(self, name: str, options: Record) -> None:
        backend = options["backend"]
        # Both ends poll, so a progress thread would only take a core from them.
        config = nixl_agent_config(enable_prog_thread=False, backends=[])
        self.agent = nixl_agent(name, config)
        if backend not in self.agent.get_plugin_list():
            raise CannotRun(f"NIXL does not see the backend {backend}")
        self.agent.create_backend(backend, options.get("parameters", {}))
        # The rounds skip the Python wrapper, which would add a microsecond to each call.
        self.core = self.agent.agent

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

    def prepare(self, op: str, shape: Shape) -> float:
        local = self.all_slots("", self.pool.address, shape)
        remote = self.all_slots(self.peer, self.peer_address, shape)
        mine, theirs = slots(shape, True), slots(shape, False)
        times = []
        for _ in range(5):
            self.request = None
            start = time.perf_counter()
            self.request = self.agent.make_prepped_xfer(op.upper(), local, mine, remote, theirs)
            times.append(time.perf_counter() - start)
        return float(np.median(times))

    def round(self) -> None:
        assert self.request
        core, handle = self.core, self.request._handle
        status = core.postXferReq(handle, b"round")
        while status == _bindings.NIXL_IN_PROG:
            status = core.getXferStatus(handle)
        while not core.getNotifs({}, []):
            pass

    def finish(self) -> None:
        self.core.genNotif(self.peer, b"stop")
        while not self.core.getNotifs({}, []):
            pass

    def serve(self, shape: Shape) -> None:
        core = self.core
        while True:
            if messages := core.getNotifs({}, []):
                core.genNotif(self.peer, b"answer")
                if messages[self.peer] == [b"stop"]:
                    return
