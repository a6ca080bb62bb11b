# mypy: allow-subclassing-any
"""The load format `haulway`: a new server takes its weights from one that is running."""

import contextlib
import json
import urllib.error
import urllib.request
import uuid
from typing import Any

import torch
from vllm.config.load import LoadConfig
from vllm.config.model import ModelConfig
from vllm.config.vllm import get_current_vllm_config
from vllm.model_executor.model_loader.base_loader import BaseModelLoader

from ..errors import Error, InvalidError, PeerLostError

_EXAMPLE = """--model-loader-extra-config '{"source": "http://HOST:8000"}'"""
_TIMEOUT = 600


class HaulwayModelLoader(BaseModelLoader):
    """Every vLLM process imports this module, so the rest is imported when it is needed."""

    def __init__(self, load_config: LoadConfig) -> None:
        super().__init__(load_config)
        settings = load_config.model_loader_extra_config
        source = settings.get("source") if isinstance(settings, dict) else None
        if not isinstance(source, str) or not isinstance(settings, dict) or len(settings) > 1:
            raise InvalidError(f"the load format haulway needs {_EXAMPLE}, not {settings!r}")
        self._source = (source if "://" in source else f"http://{source}").rstrip("/")
        self._source = self._source.removesuffix("/v1")

    def download_model(self, model_config: ModelConfig) -> None:
        """There is no file to fetch."""

    def _call(self, method: str, holder: str) -> Any:
        body = json.dumps({"method": method, "args": [holder]}).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self._source}/collective_rpc", body, headers)
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT) as answer:
                return json.loads(answer.read() or "{}").get("results")
        except urllib.error.HTTPError as error:
            raise InvalidError(
                f"{self._source} did not share its weights: HTTP {error.code}, "
                f"{error.read(600).decode(errors='replace')}. It needs VLLM_SERVER_DEV_MODE=1 and "
                """--weight-transfer-config '{"backend": "haulway"}', and its log may say more"""
            ) from None
        except OSError as error:
            raise PeerLostError(f"cannot reach the source {self._source}: {error}") from None

    def load_weights(self, model: torch.nn.Module, model_config: ModelConfig) -> None:
        from .. import weights
        from ..agent import Agent
        from . import ranks
        from .sharing import LOADED
        from .slices import Slices, checkpoint_of
        from .weight_engine import decoded, pull

        config, holder = get_current_vllm_config(), uuid.uuid4().hex

        def ask() -> list[str]:
            shares = self._call("haulway_share_weights", holder) if ranks.is_first() else []
            return [share["ticket"] for share in shares]

        def receive() -> None:
            with (
                Agent("vLLM's weights") as agent,
                weights.Subscriber(agent, tickets, slices.tensors) as subscriber,
            ):
                pull(subscriber, config, 1, _TIMEOUT)

        tickets = decoded(ranks.gathered(ranks.together(ask))[0])
        try:
            slices = Slices(model, config, checkpoint_of(tickets))
            ranks.together(receive)
        finally:
            if ranks.is_first():
                with contextlib.suppress(Error):  # the source also lets go by itself
                    self._call("haulway_release_weights", holder)
        slices.load()
        if config.weight_transfer_config and config.weight_transfer_config.backend == "haulway":
            slices.equal_the_model = True
            setattr(model, LOADED, slices)
