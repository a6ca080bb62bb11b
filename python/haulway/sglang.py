"""Haulway under SGLang: SGLANG_USE_HAULWAY=1, with --disaggregation-transfer-backend nixl.

With that variable, each of SGLang's processes calls register() through haulway_switches.
"""

import functools
import logging
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from . import __version__, nixl

_NIXL_API = "nixl._api"

logger = logging.getLogger("haulway.sglang")


def _refuse(problem: str) -> ValueError:
    return ValueError(f"SGLANG_USE_HAULWAY is set, but {problem}")


def check_arguments(server_args: Any) -> None:
    """Refuses a server that would run without Haulway."""
    if server_args.disaggregation_mode not in ("prefill", "decode"):
        raise _refuse("this server moves no cache: pass --disaggregation-mode prefill or decode")
    if (backend := server_args.disaggregation_transfer_backend) != "nixl":
        raise _refuse(
            f"the transfer backend is {backend}: pass --disaggregation-transfer-backend nixl"
        )


def with_haulway_agent(build: Callable[[], object], on_cpu: bool) -> None:
    """The KV manager imports NIXL's API while it is built, and only then gets Haulway's. So
    SGLang's storage cache keeps the real NIXL."""
    names = []

    def make_agent(*arguments: Any, **keywords: Any) -> nixl.nixl_agent:
        agent = nixl.nixl_agent(*arguments, **keywords)
        if on_cpu:  # where SGLang still calls its cache VRAM
            agent.nixl_mems["VRAM"] = nixl.DRAM_SEG
        names.append(agent.name)
        return agent

    real = sys.modules.get(_NIXL_API)
    api: Any = SimpleNamespace(**vars(nixl) | {"nixl_agent": make_agent})
    sys.modules[_NIXL_API] = api
    try:
        build()
    finally:
        if real:
            sys.modules[_NIXL_API] = real
        else:
            del sys.modules[_NIXL_API]
    if not names:
        raise _refuse("this release of SGLang makes its NIXL agent in a way that is not known")
    logger.info("Haulway %s moves this worker's KV cache, as agent %s", __version__, names[0])


def register() -> None:
    """It wraps two methods itself, since SGLang's registry of hooks ignores one that fails."""
    from sglang.srt.disaggregation.nixl import conn
    from sglang.srt.server_args import ServerArgs
    from sglang.srt.utils import is_cpu

    check, build = ServerArgs.check_server_args, conn.NixlKVManager.__init__

    @functools.wraps(check)
    def check_server_args(server_args: Any) -> Any:
        check_arguments(server_args)
        return check(server_args)

    @functools.wraps(build)
    def build_manager(*arguments: Any, **keywords: Any) -> None:
        with_haulway_agent(lambda: build(*arguments, **keywords), is_cpu())

    ServerArgs.check_server_args = check_server_args
    conn.NixlKVManager.__init__ = build_manager
    if hasattr(conn, "_NIXL_TRANSPORT_ERRORS"):  # those that it logs without a traceback
        conn._NIXL_TRANSPORT_ERRORS += (
            nixl.nixlRemoteDisconnectError,
            nixl.nixlBackendError,
            nixl.nixlCancelledError,
        )
