# mypy: allow-subclassing-any
"""The server's side of the weight-transfer backend `haulway`."""

import base64
import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from vllm.config.vllm import VllmConfig
from vllm.config.weight_transfer import WeightTransferConfig
from vllm.distributed.weight_transfer.base import (
    WeightTransferEngine,
    WeightTransferInitInfo,
    WeightTransferUpdateInfo,
)
from vllm.v1.worker.gpu_worker import Worker

from .. import weights
from .._waiting import Deadline
from ..agent import Agent
from ..errors import InvalidError, StateError, TimeoutError
from . import ranks
from .releases import logger
from .sharing import Sharing
from .slices import Slices, checkpoint_of

_BAR_WIDTH = 30
_BAR_SECONDS = 0.2  # between two lines


@dataclass
class InitInfo(WeightTransferInitInfo):
    tickets: list[str]  # of each trainer rank's Publisher, in base64


@dataclass
class UpdateInfo(WeightTransferUpdateInfo):
    version: int
    timeout: float = 240


def decoded(tickets: object) -> list[bytes]:
    try:
        if isinstance(tickets, list) and tickets:
            return [base64.b64decode(ticket, validate=True) for ticket in tickets]
    except (ValueError, TypeError):
        pass
    raise InvalidError('"tickets" must be a list with the ticket of each publisher, in base64')


class _Bar:
    """Logs a pull's progress."""

    def __init__(self) -> None:
        self._next = 0.0

    def __call__(self, done: int, total: int) -> None:
        if total and (done == total or time.monotonic() >= self._next):
            self._next = time.monotonic() + _BAR_SECONDS
            bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, ".")
            percent = 100 * done // total
            logger.info("Receiving weights: [%s] %3d%% of %.1f MB", bar, percent, total / 1e6)


def pull(
    subscriber: weights.Subscriber, config: VllmConfig, version: int, timeout: float
) -> weights.Update:
    """With a progress bar, where vLLM would show one for a checkpoint.

    `timeout` also covers the transfer, since the server answers no request meanwhile.
    """
    is_shown = config.load_config.use_tqdm_on_load and ranks.is_first()
    deadline, bar = Deadline(timeout), _Bar()

    def progress(done: int, total: int) -> None:
        if done < total and not deadline.left_us():
            raise TimeoutError(f"version {version} has not arrived within {timeout} s")
        if is_shown:
            bar(done, total)

    update = subscriber.pull(timeout, version=version, progress=progress)
    logger.info(
        "Haulway received version %d: %d bytes for %d bytes of weights, in %.3f s",
        *(update.version, update.received_bytes, subscriber.nbytes, update.seconds),
    )
    return update


def _engine_of(worker: Worker) -> "HaulwayWeightTransferEngine":
    assert isinstance(worker.weight_transfer_engine, HaulwayWeightTransferEngine)
    return worker.weight_transfer_engine


@functools.cache
def _guard(worker: Worker) -> None:
    """vLLM would run a model whose update failed halfway, and has no hook that prevents it."""
    engine = _engine_of(worker)

    def guarded(method: Any, *work: Any, **keywords: Any) -> Any:
        is_idle = work and not work[0].total_num_scheduled_tokens
        if engine.damage and not is_idle:
            raise StateError(
                "this server stops rather than answer from a mix of two versions of its weights: "
                f"their last update failed, and was not repeated ({engine.damage})"
            )
        return method(*work, **keywords)

    # Ray's executor calls the runner itself. A dummy batch serves other engines' tokens.
    for owner, name in (worker.model_runner, "execute_model"), (worker, "execute_dummy_batch"):
        setattr(owner, name, functools.partial(guarded, getattr(owner, name)))


def _share(worker: Worker, holder: str) -> dict[str, str]:
    engine = _engine_of(worker)
    if engine.damage:
        raise StateError(f"the last update of this server's weights failed: {engine.damage}")
    return {"ticket": base64.b64encode(engine.sharing.hold(holder)).decode()}


def _release(worker: Worker, holder: str) -> None:
    _engine_of(worker).sharing.release(holder)


@functools.cache
def _extend_the_worker() -> None:
    """An engine does not know its worker, and /collective_rpc reaches only a worker's methods."""
    update = Worker.update_weights

    def update_or_guard(worker: Worker, update_info: Any) -> None:
        try:
            update(worker, update_info)
        finally:
            if getattr(worker.weight_transfer_engine, "damage", ""):
                _guard(worker)

    for name, method in (
        ("update_weights", update_or_guard),
        ("haulway_share_weights", _share),
        ("haulway_release_weights", _release),
    ):
        setattr(Worker, name, method)


class HaulwayWeightTransferEngine(WeightTransferEngine[InitInfo, UpdateInfo]):
    """An update is one call, so no request can run in the middle of it."""

    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(
        self,
        config: WeightTransferConfig,
        vllm_config: VllmConfig,
        device: torch.device,
        model: torch.nn.Module,
    ) -> None:
        super().__init__(config, vllm_config, device, model)
        self.damage = ""  # why the model may hold a mix of versions
        self.sharing = Sharing(model, vllm_config)
        self._link: tuple[Agent, weights.Subscriber, Slices] | None = None
        self._resources = contextlib.ExitStack()
        _extend_the_worker()

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        tickets = decoded(init_info.tickets)
        checkpoint, slices = checkpoint_of(tickets), self.sharing.slices
        is_reusable = slices and not slices.is_in_place and slices.are_of(checkpoint)
        if not all(ranks.gathered(bool(is_reusable))):
            slices = Slices(self.model, self.vllm_config, checkpoint)
        assert slices
        self.shutdown()
        with contextlib.ExitStack() as resources:

            def subscribe() -> tuple[Agent, weights.Subscriber, Slices]:
                agent = resources.enter_context(Agent("vLLM's weights"))
                subscriber = weights.Subscriber(agent, tickets, slices.tensors)
                resources.enter_context(subscriber)
                agent.suspend_gpu_memory()
                return agent, subscriber, slices

            self._link = ranks.together(subscribe)
            self._resources = resources.pop_all()

    def start_weight_update(self) -> None:
        if not self._link:
            raise StateError("call init_weight_transfer_engine with the trainer's tickets first")

    @contextlib.contextmanager
    def _on_failure(self, has_written: list[bool]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Engines that share experts have each other's weights, and the others may have gone on.
            shares_experts = (
                self.parallel_config.data_parallel_size > 1 and self.model_config.is_moe
            )
            if any(ranks.gathered(any(has_written))) or shares_experts:
                self.damage = f"{type(error).__name__}: {error}"
            self.finish_weight_update()
            if self.damage:
                state = "the weights are not to be used: repeat the update before any request"
            else:
                state = "the server keeps the weights that it had"
            logger.error("Haulway's update failed, and %s: %s", state, error)
            raise StateError(f"the update failed, and {state}: {error}") from error

    def receive_weights(self, update_info: UpdateInfo) -> None:
        assert self._link
        (agent, subscriber, slices), has_written = self._link, []

        def receive() -> None:
            agent.resume_gpu_memory()
            try:
                pull(subscriber, self.vllm_config, update_info.version, update_info.timeout)
            except weights.IncompleteError:
                note_write()
                raise
            note_write()

        def note_write() -> None:
            slices.equal_the_model = False
            has_written.append(slices.is_in_place)

        with self._on_failure(has_written):
            ranks.together(receive)
            has_written.append(True)
            ranks.together(slices.reload)
        self.damage = ""
        self.sharing.note_update(slices)

    def finish_weight_update(self) -> None:
        """Until now other servers could read from this one. From now on it may go to sleep."""
        if self._link:
            self._link[0].suspend_gpu_memory()

    def shutdown(self) -> None:
        self._link = None
        self._resources.close()
