"""One rank of fan_out.py. It answers each line of JSON with another."""

import dataclasses
import json
import sys
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import haulway
from haulway import weights

sys.path.append(str(Path(__file__).resolve().parents[1] / "race"))

from one_host import step

ROWS, COLUMNS = 1024, 2048
Answer = dict[str, Any]


def wire_bytes() -> int:
    folder = Path("/sys/class/net/race/statistics")
    return sum(int((folder / name).read_text()) for name in ("rx_bytes", "tx_bytes"))


class Rank:
    """The weights are random bits, so that no path can compress them."""

    def __init__(self, agent: haulway.Agent) -> None:
        self.agent, self.random = agent, np.random.default_rng(1)

    def start_trainer(self, megabytes: int, rank: int, ranks: int) -> Answer:
        self.values: Any = self.random.integers(
            0, 1 << 16, (megabytes // 4, ROWS, COLUMNS), np.uint16
        )
        rows = np.s_[ROWS * rank // ranks : ROWS * (rank + 1) // ranks]
        tensors = {str(n): (values[rows], rows) for n, values in enumerate(self.values)}
        self.publisher = weights.Publisher(self.agent, tensors)
        return {"ticket": self.publisher.ticket().hex()}

    def publish(self, dense: bool) -> Answer:
        if dense:
            self.values += 12345
        else:
            step(self.values, self.random)
        self.publisher.publish()
        return self.checksum() | {"half": zlib.crc32(self.values[..., : COLUMNS // 2].copy())}

    def start_server(self, tickets: list[str], halved: bool) -> Answer:
        given, width = list(map(bytes.fromhex, tickets)), COLUMNS // 2 if halved else COLUMNS
        self.values = np.ones((len(weights.describe(given)), ROWS, width), np.uint16)
        tensors = {str(n): (values, np.s_[:, :width]) for n, values in enumerate(self.values)}
        self.subscriber = weights.Subscriber(self.agent, given, tensors)
        return {}

    def pull(self) -> Answer:
        before = wire_bytes()
        update = dataclasses.asdict(self.subscriber.pull(100))
        return update | {"ended_at": time.monotonic(), "wire": wire_bytes() - before}

    def checksum(self) -> Answer:
        return {"all": zlib.crc32(self.values)}

    def start_gloo(self, rank: int, ranks: int) -> Answer:
        try:
            import torch.distributed
        except ImportError:
            return {"cannot_run": "gloo needs PyTorch; pass --no-gloo"}
        self.torch = torch
        torch.distributed.init_process_group(
            "gloo", "tcp://192.0.2.1:29500", rank=rank, world_size=ranks
        )
        torch.distributed.barrier()
        return {}

    def broadcast(self, pieces: int) -> Answer:
        flat = self.torch.from_numpy(self.values.reshape(-1).view(np.uint8))
        started = [
            self.torch.distributed.broadcast(each, 0, async_op=True) for each in flat.chunk(pieces)
        ]
        for work in started:
            assert work
            work.wait()
        return {"ended_at": time.monotonic()}


if __name__ == "__main__":
    with haulway.Agent() as ours:
        this = Rank(ours)
        for line in sys.stdin:
            call, arguments = json.loads(line)
            print(json.dumps(getattr(this, call)(**arguments)), flush=True)
