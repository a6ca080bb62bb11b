# mypy: allow-subclassing-any
"""The trainer's side of the weight-transfer backend `haulway`. Importing this registers it."""

import base64
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from vllm.distributed.weight_transfer.base import (
    ModuleSource,
    TrainerInitInfo,
    TrainerWeightTransferEngine,
    VLLMWeightSyncClient,
    WeightSource,
)
from vllm.distributed.weight_transfer.factory import WeightTransferTrainerFactory

from .. import _placements, weights
from ..agent import Agent
from ..errors import InvalidError, StateError

SINCE_33 = hasattr(WeightSource, "iter_full")  # as in releases.py, whose import takes seconds
Value = TypeVar("Value")


@dataclass
class HaulwayTrainerInitInfo(TrainerInitInfo):
    """dtype:   the server's, for a trainer that has more precise weights.
    group:   the process group of all trainer ranks, if that is not PyTorch's default one.
    timeout: the seconds that a server may take to receive one version.
    """

    backend: ClassVar[str] = "haulway"

    dtype: Any = None
    group: Any = None
    timeout: float = 240


def _chunk(tensor: torch.Tensor, count: int, index: int) -> Any:
    """Of a tensor that `count` ranks have whole, the rows that this one publishes."""
    if not tensor.ndim:
        return tensor.clone()
    start, stop = (len(tensor) * (index + n) // count for n in (0, 1))
    return tensor[start:stop].clone(), slice(start, stop)


def _tensors(source: WeightSource, rank: int, ranks: int) -> Iterator[tuple[str, Any]]:
    """A source may reuse a tensor's memory for the next, so all but a module's are copied."""
    if type(source) is ModuleSource:
        # Its iterator would gather the shards, and leave out buffers such as a router's bias.
        seen = set()  # a checkpoint has only the first name of tied weights
        for name, tensor in source._module.state_dict(keep_vars=True).items():
            if isinstance(tensor, torch.Tensor) and id(tensor) not in seen:
                seen.add(id(tensor))
                yield name, tensor
    elif SINCE_33:
        metadata = {each.name: each for each in source.metadata}
        is_local = source.implements_iter_local()
        for name, tensor in source.iter_local() if is_local else source.iter_full():
            meta = metadata[name]
            owners = meta.owners or range(ranks)
            if is_local and meta.placements and meta.mesh_shape:
                coordinate = torch.unravel_index(torch.tensor(owners.index(rank)), meta.mesh_shape)
                runs = _placements.runs_for(
                    meta.shape, meta.mesh_shape, list(map(int, coordinate)), meta.placements
                )
                yield name, (tensor.clone(), [slice(run.start, run.stop) for (run,) in runs])
            else:
                yield name, _chunk(tensor, len(owners), owners.index(rank))
    else:
        is_everywhere = source.held_names() is None
        for name, tensor in source:
            if tensor is not None:
                yield name, _chunk(tensor, ranks, rank) if is_everywhere else tensor.clone()


def _reason(error: Exception) -> str:
    """The HTTP client leaves the server's own words out of its error."""
    words = getattr(getattr(error, "response", None), "text", "")
    return f"{type(error).__name__}: {error} {words}".strip()


class HaulwayTrainerWeightTransferEngine(TrainerWeightTransferEngine[HaulwayTrainerInitInfo]):
    """Every trainer rank calls each method. If one rank raises, all do."""

    init_info_cls = HaulwayTrainerInitInfo

    def __init__(
        self, info: HaulwayTrainerInitInfo, client: VLLMWeightSyncClient, source: WeightSource
    ) -> None:
        super().__init__(client=client, source=source, is_sender=info.is_sender)
        self.clients: list[VLLMWeightSyncClient] = []  # of the servers that get each update
        self._info = info
        self._version = 0  # counts failed calls too, since publish() may fail on one rank only
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._ranks = torch.distributed.get_world_size(info.group) if is_distributed else 1
        if not 0 <= info.rank < self._ranks:
            raise InvalidError(
                f"the rank is {info.rank}, but the process group has {self._ranks}: the ranks "
                "exchange their tickets through torch.distributed"
            )
        with contextlib.ExitStack() as resources:

            def ticket() -> str:
                agent = resources.enter_context(Agent(f"trainer {info.rank}"))
                self._publisher = weights.Publisher(agent, self._tensors(), info.dtype)
                resources.enter_context(self._publisher)
                return base64.b64encode(self._publisher.ticket()).decode()

            self._tickets = self._on_each_rank(ticket)
            self.add_server(client)
            self._resources = resources.pop_all()

    @classmethod
    def trainer_init(
        cls,
        init_info: HaulwayTrainerInitInfo,
        *,
        client: VLLMWeightSyncClient,
        source: WeightSource | None = None,
    ) -> "HaulwayTrainerWeightTransferEngine":
        if not isinstance(source, WeightSource):
            raise InvalidError(
                f"the source must be one such as ModuleSource(model), not {type(source).__name__}"
            )
        return cls(init_info, client, source)

    def _tensors(self) -> dict[str, Any]:
        assert self.source is not None
        with torch.no_grad():
            return dict(_tensors(self.source, self._info.rank, self._ranks))

    def _on_each_rank(self, step: Callable[[], Value]) -> list[Value]:
        failure: Exception | None = None
        try:
            outcomes: list[Any] = [(step(), "")] * self._ranks
        except Exception as error:
            failure, outcomes = error, [(None, _reason(error))] * self._ranks
        if self._ranks > 1:
            torch.distributed.all_gather_object(outcomes, outcomes[0], group=self._info.group)
        if failure:
            raise failure
        for rank, (_, reason) in enumerate(outcomes):
            if reason:
                raise StateError(f"trainer rank {rank} failed with {reason}")
        return [value for value, _ in outcomes]

    def _tell(self, clients: list[VLLMWeightSyncClient], *steps: Callable[[Any], object]) -> None:
        """Each step at all servers at once. One that fails drops out, and the others go on."""
        failures: dict[int, Exception] = {}

        def take(step: Callable[[Any], object], number: int) -> None:
            try:
                if number not in failures:
                    step(clients[number])
            except Exception as error:
                failures[number] = error

        if self.is_sender:
            for step in steps:
                with ThreadPoolExecutor(len(clients) or 1) as threads:
                    for number in range(1, len(clients)):
                        threads.submit(take, step, number)
                    if clients:
                        take(step, 0)
        if failures:
            reasons = "; ".join(
                f"{getattr(clients[number], 'base_url', f'server {number}')}: {_reason(error)}"
                for number, error in sorted(failures.items())
            )
            cause = failures[min(failures)]
            raise StateError(
                f"{len(failures)} of {len(clients)} servers failed: {reasons}"
            ) from cause

    def add_server(self, client: VLLMWeightSyncClient) -> None:
        """Makes one more server, or one that has restarted, take part from the next update on."""
        info = {"tickets": self._tickets}
        self._on_each_rank(
            lambda: self._tell([client], lambda c: c.init_weight_transfer_engine(info))
        )
        if client not in self.clients:
            self.clients.append(client)

    def send_weights(self) -> None:
        """Publishes the source as the next version, and returns once each server runs that."""
        self._version = version = self._version + 1
        self._on_each_rank(lambda: self._publisher.publish(self._tensors(), version=version))
        info = {"version": version, "timeout": self._info.timeout}
        self._on_each_rank(
            lambda: self._tell(
                self.clients,
                lambda client: client.start_weight_update(),
                lambda client: client.update_weights(info),
                lambda client: client.finish_weight_update(str(version)),
            )
        )

    def shutdown(self) -> None:
        self._resources.close()


WeightTransferTrainerFactory.register_engine("haulway", HaulwayTrainerWeightTransferEngine)
