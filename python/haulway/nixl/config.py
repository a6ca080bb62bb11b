"""An agent's configuration in NIXL's terms, and the Haulway options that follow from it."""

import enum
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import diagnostics
from .errors import nixlNotFoundError

DEFAULT_COMM_PORT = 8888
BACKEND = "HAULWAY"
# Programs ask for UCX, or on AWS for LIBFABRIC, and mean whatever moves memory between agents.
BACKEND_NAMES = BACKEND, "UCX", "LIBFABRIC"
# A server can stall for many seconds, to compile or to capture graphs, and must not count as lost.
HOSTED_TIMEOUT = "60s"


class nixl_thread_sync_t(enum.IntEnum):
    """Accepted, and without effect: every call is thread-safe."""

    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


@dataclass
class nixlAgentConfig:
    """Only useListenThread, listenPort and captureTelemetry have an effect."""

    useProgThread: bool = False
    useListenThread: bool = False
    listenPort: int = DEFAULT_COMM_PORT
    syncMode: int = nixl_thread_sync_t.NIXL_THREAD_SYNC_DEFAULT
    numWorkers: int = 1
    pthrDelay: int = 0
    lthrDelay: int = 100_000
    captureTelemetry: bool = False
    etcdWatchTimeout: int = 5_000_000


class nixl_agent_config:
    """The threads and their locking are Haulway's own, whatever this says about them."""

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        # By name, so that a value of NIXL's own class passes too.
        if sync_mode is not None and type(sync_mode).__name__ != nixl_thread_sync_t.__name__:
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t, and is {sync_mode!r}")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode

    def for_bindings(self) -> nixlAgentConfig:
        default = "NIXL_THREAD_SYNC_STRICT" if self.enable_listen else "NIXL_THREAD_SYNC_NONE"
        mode = nixl_thread_sync_t[default if self.sync_mode is None else self.sync_mode.name]
        threads = self.enable_pthread, self.enable_listen
        return nixlAgentConfig(*threads, self.port, mode, captureTelemetry=self.capture_telemetry)


def wants_telemetry(config: nixlAgentConfig) -> bool:
    """The environment can only turn it on. Platforms turn it off to stop NIXL's exporter, which
    this module lacks, and vLLM takes a request without figures for a failed one."""
    word = os.environ.get("NIXL_TELEMETRY_ENABLE", "").strip().lower()
    return config.captureTelemetry or word in ("y", "yes", "1", "on", "true", "enable")


def check_backend(name: str) -> None:
    if name not in BACKEND_NAMES:
        raise nixlNotFoundError(
            f"haulway.nixl has no backend {name!r}: it moves DRAM and VRAM between agents. "
            "For storage and other backends, use an agent of the package nixl beside it"
        )


def option_names() -> list[str]:
    facts = diagnostics.facts_of(0)
    return list(dict.fromkeys(fact.item for fact in facts if fact.section == "option"))


def _listen_host(options: Mapping[str, str]) -> str:
    """Loopback without a key. With one, the host of the option `bind`, or "" for all interfaces."""
    key, bind = (
        (options.get(name) or os.environ.get(f"HAULWAY_{name.upper()}", "")).strip()
        for name in ("key", "bind")
    )
    if not key:
        return "127.0.0.1"
    bind = bind.strip("\"'")
    if bind.count(":") > 1 and not bind.startswith("["):
        return f"[{bind}]"
    return re.sub(r":[^\]]*$", "", bind)


def agent_options(
    backend: str, parameters: Mapping[str, str], config: nixlAgentConfig
) -> dict[str, str]:
    """Of UCX's parameters only the devices apply. For HAULWAY, an unknown one is an error."""
    options = {key: value for key, value in parameters.items() if value != ""}
    if backend != BACKEND:
        devices = options.get("device_list") or options.get("ucx_devices")
        known = option_names()
        options = {key: value for key, value in options.items() if key in known}
        if devices:
            options.setdefault("devices", devices)
    if not os.environ.get("HAULWAY_TIMEOUT", "").strip():
        options.setdefault("timeout", HOSTED_TIMEOUT)
    if config.useListenThread:
        options.setdefault("listen", f"{_listen_host(options)}:{config.listenPort}")
    return options
