"""Which releases of vLLM the connector runs on. Importing this refuses the others."""

import importlib
import inspect
import logging
import re
from types import ModuleType

import vllm

from .. import __version__

OLDEST, NEWEST = (0, 32), (0, 36)
_NIXL = "vllm.distributed.kv_transfer.kv_connector.v1.nixl"
# The methods through which blocks are offered, moved and freed, with their parameters. If vLLM went
# around one of them, no lease would stand between a late transfer and another prompt's blocks.
_NEEDED_FOR_LEASES = {
    "NixlPullConnectorWorker": {
        "start_load_kv": ["metadata"],
        "_read_blocks_for_req": ["req_id", "meta"],
        "get_transfer_results": [],
    },
    "NixlPushConnectorWorker": {
        "start_load_kv": ["metadata"],
        "_xfer_blocks_for_req": ["req_id", "meta"],
        "get_transfer_results": [],
    },
    "NixlBaseConnector": {"get_transfer_results": ["finished_req_ids"]},
}

logger = logging.getLogger("vllm.haulway")  # under vLLM's, whose handlers print it
_release = tuple(int(number) for number in re.findall(r"\d+", vllm.__version__)[:2])
_known = (
    f"Haulway {__version__} supports vLLM {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, "
    f"and this is {vllm.__version__}"
)


def refusal(fault: str) -> ImportError:
    return ImportError(f"{_known}, which {fault}. Install a supported vLLM, or another Haulway")


def _checked_package() -> ModuleType:
    if (0, 2) <= _release < OLDEST:  # a build from a shallow clone calls itself 0.1
        raise refusal("is too old")
    try:
        package = importlib.import_module(_NIXL)
    except ImportError as error:
        raise refusal(f"has no {_NIXL}") from error
    for owner, methods in _NEEDED_FOR_LEASES.items():
        for name, parameters in methods.items():
            method = getattr(getattr(package, owner, None), name, None)
            if not method or list(inspect.signature(method).parameters)[1:] != parameters:
                raise refusal(f"lacks {owner}.{name}({', '.join(parameters)}), needed for leases")
    if not OLDEST <= _release <= NEWEST:
        logger.warning("%s. It has the methods that leases need, but was never tested", _known)
    return package


_connector = _checked_package().NixlBaseConnector
# Each by a method that came with that release, since a build from source has no telling version.
# test/vllm/check_names.py gives mypy their values for the release that it checks.
SINCE_33 = hasattr(_connector, "unregister_kv_caches")
SINCE_34 = hasattr(_connector, "kv_cache_access")
SINCE_36 = hasattr(_connector, "supports_checkpoint")
