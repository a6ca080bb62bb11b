"""NIXL's nixl_agent. Its methods keep NIXL's names and arguments."""

import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..agent import Agent
from . import bindings, config, prepped
from .base_agent import Name, lacks
from .config import DEFAULT_COMM_PORT, nixl_agent_config
from .descs import MEMORY_TYPES, make_list, nixl_mem_t, nixlRegDList, nixlXferDList, require_list
from .inbox import Notifications
from .prepped import nixl_prepped_dlist_handle
from .request import nixl_xfer_handle, nixlXferTelemetry

nixl_backend_handle = int


class nixl_agent:
    """It turns tensors, tuples and names into the types of `agent`, which does the work."""

    # Not NIXL's: for a local list, how reads into it change their layout, if they do.
    rearranger: Callable[[object], prepped.Rearrangement | None] | None = None

    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        backends = config.BACKEND_NAMES if instantiate_all and not nixl_conf else None
        nixl_conf = nixl_conf or nixl_agent_config()
        self.agent = bindings.nixlAgent(agent_name, nixl_conf.for_bindings())
        self.name = agent_name
        self.notifs: Notifications = {}
        self.plugin_list = self.agent.getAvailPlugins()
        self.backends: dict[str, nixl_backend_handle] = {}
        self.nixl_mems = dict(MEMORY_TYPES)
        self.nixl_ops = {"READ": bindings.NIXL_READ, "WRITE": bindings.NIXL_WRITE}
        self._notifs_lock = threading.RLock()
        for backend in backends or nixl_conf.backends:
            self.create_backend(backend)

    @property
    def haulway(self) -> Agent:
        """The agent underneath, for its metrics() and describe()."""
        return self.agent.directory.agent

    # Backends

    def create_backend(self, backend: str, initParams: Mapping[str, str] | None = None) -> None:
        self.backends[backend] = self.agent.createBackend(backend, initParams or {})

    def _check_backends(self, backends: Sequence[str]) -> None:
        for backend in backends:
            config.check_backend(backend)

    def get_plugin_list(self) -> list[str]:
        return list(self.plugin_list)

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        return self.agent.getPluginParams(backend)[1] if backend in self.plugin_list else []

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        return self.agent.getPluginParams(backend)[0] if backend in self.plugin_list else {}

    def get_backend_mem_types(self, backend: str) -> list[str]:
        handle = self.backends.get(backend)
        return self.agent.getBackendParams(handle)[1] if handle else []

    def get_backend_params(self, backend: str) -> dict[str, str]:
        handle = self.backends.get(backend)
        return self.agent.getBackendParams(handle)[0] if handle else {}

    # Memory

    def _memory(self, mem_type: str | None) -> nixl_mem_t | None:
        return None if mem_type is None else self.nixl_mems[mem_type]

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | None:
        return make_list(nixlRegDList, descs, self._memory(mem_type))

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | None:
        return make_list(nixlXferDList, descs, self._memory(mem_type))

    def get_serialized_descs(self, descs: nixlRegDList | nixlXferDList) -> bytes:
        return pickle.dumps(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> Any:
        """As in NIXL this is pickle, which runs whatever it is given."""
        return pickle.loads(serialized_descs)

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixlRegDList:
        self._check_backends(backends)
        ranges = require_list(nixlRegDList, reg_list, self._memory(mem_type))
        self.agent.registerMem(ranges)
        return ranges

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Sequence[str] = ()) -> None:
        self.agent.deregisterMem(dereg_list)

    # Peers

    def get_agent_metadata(self) -> bytes:
        return self.agent.getLocalMD()

    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Sequence[str] = ()
    ) -> bytes:
        return self.agent.getLocalPartialMD(descs)

    def add_remote_agent(self, metadata: bytes) -> bytes:
        return self.agent.loadRemoteMD(metadata)

    def remove_remote_agent(self, agent: Name) -> None:
        self.agent.invalidateRemoteMD(agent)

    def make_connection(self, remote_agent: Name, backends: Sequence[str] = ()) -> None:
        self.agent.makeConnection(remote_agent)

    def check_remote_metadata(self, agent: Name, descs: nixlXferDList | None = None) -> bool:
        return self.agent.checkRemoteMD(agent, descs) == bindings.NIXL_SUCCESS

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self.agent.sendLocalMD(ip_addr, port)

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Sequence[str] = (),
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        self.agent.sendLocalPartialMD(descs, ip_addr=ip_addr, port=port)

    def fetch_remote_metadata(
        self, remote_agent: Name, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        self.agent.fetchRemoteMD(remote_agent, ip_addr, port)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self.agent.invalidateLocalMD(ip_addr, port)

    # Transfers

    def prep_xfer_dlist(
        self,
        agent_name: Name,
        xfer_list: Any,
        mem_type: str | None = None,
        backends: Sequence[str] = (),
    ) -> nixl_prepped_dlist_handle:
        self._check_backends(backends)
        memory = self._memory(mem_type)
        if isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] == (5,):
            if memory is None:
                raise ValueError("a strided list needs a mem_type")
            return self.agent.prepare_strided(agent_name, xfer_list, memory)
        return self.agent.prepXferDlist(agent_name, require_list(nixlXferDList, xfer_list, memory))

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notif_msg: bytes = b"",
        backends: Sequence[str] = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        rearranger = self.rearranger if operation == "READ" else None
        return self.agent.makeXferReq(
            self.nixl_ops[operation],
            local_xfer_side,
            local_indices,
            remote_xfer_side,
            remote_indices,
            notif_msg,
            rearrange=rearranger(local_xfer_side) if rearranger else None,
        )

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: bytes = b"",
        backends: Sequence[str] = (),
    ) -> nixl_xfer_handle:
        op = self.nixl_ops[operation]
        self._check_backends(backends)
        return self.agent.createXferReq(op, local_descs, remote_descs, remote_agent, notif_msg)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: bytes = b"") -> str:
        return handle.post(notif_msg)

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        return handle.check()

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        return self.agent.getXferTelemetry(handle)

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        return next(iter(self.backends))

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    # Notifications

    def send_notif(
        self, remote_agent_name: Name, notif_msg: bytes, backend: str | None = None
    ) -> None:
        self.agent.genNotif(remote_agent_name, notif_msg)

    def get_new_notifs(self, backends: Sequence[str] = ()) -> Notifications:
        return self.agent.getNotifs({})

    def update_notifs(self, backends: Sequence[str] = ()) -> Notifications:
        with self._notifs_lock:
            self.notifs = self.agent.getNotifs(self.notifs)
            return self.notifs

    def check_remote_xfer_done(
        self,
        remote_agent_name: str,
        lookup_tag: bytes,
        backends: Sequence[str] = (),
        tag_is_prefix: bool = True,
    ) -> bool:
        """Takes that agent's first notification that starts with the tag, or contains it."""
        with self._notifs_lock:
            messages = self.update_notifs().get(remote_agent_name, [])
            for position, message in enumerate(messages):
                if message.startswith(lookup_tag) if tag_is_prefix else lookup_tag in message:
                    del messages[position]
                    return True
            return False

    query_memory = lacks("storage to query")
    estimate_xfer_cost = lacks("cost estimates")
    get_remote_descs = prep_mem_view = release_mem_view = lacks("memory views for GPU kernels")
