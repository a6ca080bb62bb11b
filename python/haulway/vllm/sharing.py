"""A running server publishes its weights, for as long as new servers are starting from them."""

import contextlib
import threading
from collections.abc import Iterator

import torch
from vllm.config.vllm import VllmConfig
from vllm.model_executor.model_loader import get_model_loader

from .. import weights
from ..agent import Agent
from ..errors import Error, StateError
from . import ranks
from .slices import Slices

LONGEST_HOLD = 900  # seconds, after which a new server is taken to have died
LOADED = "_haulway_slices"  # the attribute in which the load format `haulway` leaves its Slices


class _Snapshot:
    """One version in host memory. Later updates of the model do not change it."""

    def __init__(self, slices: Slices) -> None:
        with contextlib.ExitStack() as resources:
            agent = resources.enter_context(Agent("vLLM's shared weights"))
            if slices.is_in_place:
                _check_awake(agent, slices)
            publisher = resources.enter_context(weights.Publisher(agent, slices.on_host()))
            publisher.publish()
            self.ticket = publisher.ticket()
            self.close = resources.pop_all().close


def _check_awake(agent: Agent, slices: Slices) -> None:
    """Reading unmapped memory would end the process, but registering it only fails."""
    parts = (tensor for pairs in slices.tensors.values() for tensor, _ in pairs if tensor.is_cuda)
    try:
        if (part := next(parts, None)) is not None:
            agent.register(part).close()
    except Error as error:
        raise StateError(f"this server's weights are asleep: wake it up first ({error})") from error


class Sharing:
    """Servers that start together get the same snapshot, and so pass it on to each other."""

    def __init__(self, model: torch.nn.Module, config: VllmConfig) -> None:
        self._model, self._config = model, config
        self.slices: Slices | None = vars(model).pop(LOADED, None)  # what it last received
        self._newest: _Snapshot | None = None
        self._holds: dict[str, tuple[_Snapshot, threading.Timer]] = {}
        self._lock = threading.Lock()

    def note_update(self, slices: Slices) -> None:
        slices.equal_the_model = True
        with self._lock:
            self.slices, self._newest = slices, None

    def _own_checkpoint(self) -> Iterator[tuple[str, torch.Tensor]]:
        load_config = self._config.load_config
        with contextlib.suppress(NotImplementedError):
            if read := getattr(get_model_loader(load_config), "get_all_weights", None):
                yield from read(self._config.model_config, self._model)
                return
        raise StateError(
            f"a server with the load format {load_config.load_format!r} can share its weights only "
            "after an update"
        )

    def _slices_before_any_update(self) -> Slices:
        """Only the checkpoint has the tensors' names and whole shapes."""
        shapes = ranks.together(
            lambda: {
                name: torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
                for name, tensor in self._own_checkpoint()
            }
        )
        slices = Slices(self._model, self._config, shapes)
        if not slices.is_in_place:
            ranks.together(lambda: slices.fill_from(self._own_checkpoint()))
        slices.equal_the_model = True
        return slices

    def hold(self, holder: str) -> bytes:
        """Gives this worker's ticket. All workers of the engine call it together."""
        if self.slices is None:
            self.slices = self._slices_before_any_update()
        if not self.slices.equal_the_model:
            raise StateError("this server can share its weights again after its next whole update")
        self.release(holder)
        timer = threading.Timer(LONGEST_HOLD, self.release, [holder])
        timer.daemon = True
        with self._lock:
            self._newest = self._newest or _Snapshot(self.slices)
            self._holds[holder] = self._newest, timer
            timer.start()
            return self._newest.ticket

    def release(self, holder: str) -> None:
        with self._lock:
            if holder not in self._holds:
                return
            snapshot, timer = self._holds.pop(holder)
            timer.cancel()
            if all(snapshot is not other for other, _ in self._holds.values()):
                if self._newest is snapshot:
                    self._newest = None
                snapshot.close()
