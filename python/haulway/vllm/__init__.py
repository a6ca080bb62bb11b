"""Haulway under vLLM: {"kv_connector": "HaulwayConnector", "kv_role": ...}.

That is short for {"kv_connector": "NixlConnector", "kv_connector_module_path": "haulway.vllm"}.
There are also a weight-transfer backend and a load format, both named "haulway".
vLLM calls register() in each of its processes, also when it does not use Haulway.
"""

import contextlib
import functools
import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.config.vllm import VllmConfig

CONNECTOR = "HaulwayConnector"
NIXL_NAMES = "NixlConnector", "NixlPullConnector", "NixlPushConnector"


def __getattr__(name: str) -> Any:
    """Gives vLLM the connector's class. Importing this package alone does not import vLLM."""
    if name not in (CONNECTOR, *NIXL_NAMES):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    register()
    return getattr(importlib.import_module(".connector", __name__), CONNECTOR)


def _nixl_is_replaced() -> bool:
    if not os.environ.get("HAULWAY_REPLACE_NIXL"):
        return False
    from vllm.distributed.nixl_utils import NixlWrapper

    from ..nixl import nixl_agent

    return NixlWrapper is nixl_agent


def _adopt(entry: dict[str, Any]) -> None:
    """Spells out one connector's settings if they choose Haulway.

    vLLM and some of its models check and adapt their configuration by the name NixlConnector.
    """
    name = entry.get("kv_connector")
    if name == "MultiConnector":
        for child in entry.get("kv_connector_extra_config", {}).get("connectors", []):
            _adopt(child)
    elif name == CONNECTOR:
        entry.update(kv_connector="NixlConnector", kv_connector_module_path=__name__)
    elif name in NIXL_NAMES and not entry.get("kv_connector_module_path") and _nixl_is_replaced():
        entry.update(kv_connector_module_path=__name__)
    if entry.get("kv_connector_module_path") == __name__:
        importlib.import_module(".connector", __name__)  # it may refuse this vLLM


def _register_for_weights() -> None:
    from vllm.distributed.weight_transfer.factory import WeightTransferEngineFactory
    from vllm.model_executor.model_loader import register_model_loader

    from .loader import HaulwayModelLoader

    engine = f"{__name__}.weight_engine", "HaulwayWeightTransferEngine"
    WeightTransferEngineFactory.register_engine("haulway", *engine)
    register_model_loader("haulway")(HaulwayModelLoader)


def register() -> None:
    from vllm.config.vllm import VllmConfig
    from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

    try:
        KVConnectorFactory.register_connector(CONNECTOR, f"{__name__}.connector", CONNECTOR)
    except ValueError:
        return  # it is registered already
    check = VllmConfig.__post_init__

    @functools.wraps(check)
    def adopt_and_check(self: "VllmConfig") -> None:
        if self.kv_transfer_config is not None:
            _adopt(vars(self.kv_transfer_config))
        check(self)

    VllmConfig.__post_init__ = adopt_and_check
    with contextlib.suppress(ImportError):  # a vLLM that is too old must still start
        _register_for_weights()
