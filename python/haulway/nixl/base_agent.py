"""nixlAgent, the class of NIXL's bindings on which nixl_agent stands. Its methods keep NIXL's names
and arguments. An agent has one backend under several names, so `backends` selects nothing."""

import contextlib
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from .. import errors
from . import config, exchange, prepped
from .config import DEFAULT_COMM_PORT, nixlAgentConfig
from .descs import integer_table, nixl_mem_t, nixlRegDList, nixlXferDList, require_list
from .directory import Contact, Directory
from .errors import (
    nixlBackendError,
    nixlInvalidParamError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotSupportedError,
    nixlRemoteDisconnectError,
    translated,
)
from .inbox import Notifications, notification
from .prepped import nixl_prepped_dlist_handle
from .request import nixl_xfer_handle, nixlXferTelemetry

Name = str | bytes
Backends = Sequence[int]
NIXL_INIT_AGENT = ""
_MEMORY_NAMES = "DRAM_SEG", "VRAM_SEG"
# How long to try a listener that may start later, and one that may have ended.
_EXCHANGE_SECONDS, _FAREWELL_SECONDS = 60, 2


class nixl_xfer_op_t(enum.IntEnum):
    NIXL_READ = 0
    NIXL_WRITE = 1


class nixl_status_t(enum.IntEnum):
    NIXL_IN_PROG = 1
    NIXL_SUCCESS = 0
    NIXL_ERR_NOT_POSTED = -1
    NIXL_ERR_INVALID_PARAM = -2
    NIXL_ERR_BACKEND = -3
    NIXL_ERR_NOT_FOUND = -4
    NIXL_ERR_MISMATCH = -5
    NIXL_ERR_NOT_ALLOWED = -6
    NIXL_ERR_REPOST_ACTIVE = -7
    NIXL_ERR_UNKNOWN = -8
    NIXL_ERR_NOT_SUPPORTED = -9


_SUCCESS = nixl_status_t.NIXL_SUCCESS
_STATUSES = {"DONE": _SUCCESS, "PROC": nixl_status_t.NIXL_IN_PROG}
_IS_READ = {nixl_xfer_op_t.NIXL_READ: True, nixl_xfer_op_t.NIXL_WRITE: False}


def lacks(feature: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: object, **keywords: object) -> NoReturn:
        raise nixlNotSupportedError(f"haulway.nixl has no {feature}")

    return refuse


def _whose(contact: Contact | None, kind: nixl_mem_t) -> str:
    owner = f'the metadata of "{contact.peer.name}"' if contact else "what this agent registered"
    return f"every {kind.name} range in {owner}"


class nixlAgent:
    """One Haulway agent. It is created with the first backend, whose parameters are its options."""

    def __init__(self, name: str, agent_config: nixlAgentConfig) -> None:
        if not name:
            raise ValueError("the agent's name is empty")
        self._name, self._config = name, agent_config
        self._telemetry = config.wants_telemetry(agent_config)
        self._backends: dict[int, dict[str, str]] = {}  # the parameters of each, by handle
        self._parts: tuple[Directory, exchange.Exchange] | None = None

    def _created(self) -> tuple[Directory, exchange.Exchange]:
        if not self._parts:
            raise nixlNotFoundError("the agent has no backend: call create_backend()")
        return self._parts

    @property
    def directory(self) -> Directory:
        return self._created()[0]

    # Backends

    def getAvailPlugins(self) -> list[str]:
        return list(config.BACKEND_NAMES)

    def getPluginParams(self, plugin: str) -> tuple[dict[str, str], list[str]]:
        """The values are empty: a default that was passed back would hide the environment's."""
        config.check_backend(plugin)
        return dict.fromkeys(config.option_names(), ""), list(_MEMORY_NAMES)

    def getBackendParams(self, backend: int) -> tuple[dict[str, str], list[str]]:
        return dict(self._backends[backend]), list(_MEMORY_NAMES)

    def createBackend(self, plugin: str, parameters: Mapping[str, str]) -> int:
        config.check_backend(plugin)
        handle = 1 + config.BACKEND_NAMES.index(plugin)
        if handle in self._backends or (self._parts and parameters):
            raise nixlInvalidParamError("the agent has its backend already")
        if not self._parts:
            try:
                options = config.agent_options(plugin, parameters, self._config)
                directory = Directory(self._name, options)
                self._parts = directory, exchange.Exchange(directory)
            except errors.Error as error:
                raise nixlBackendError(str(error)) from error
        self._backends[handle] = dict(parameters)
        return handle

    # Memory

    def registerMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        self.directory.register(require_list(nixlRegDList, descs))
        return _SUCCESS

    def deregisterMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        self.directory.deregister(require_list(nixlRegDList, descs))
        return _SUCCESS

    # Peers

    def getLocalMD(self) -> bytes:
        return self.directory.metadata()

    def getLocalPartialMD(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Backends = ()
    ) -> bytes:
        """It always has the connection info."""
        return self.directory.metadata(require_list(nixlRegDList, descs))

    def loadRemoteMD(self, metadata: bytes) -> bytes:
        return self.directory.load(metadata).peer.name.encode()

    def invalidateRemoteMD(self, remote_agent: Name) -> nixl_status_t:
        self.directory.remove(remote_agent)
        return _SUCCESS

    def makeConnection(self, remote_agent: Name, backends: Backends = ()) -> nixl_status_t:
        with translated:
            self.directory.find(remote_agent).reconnect()
        return _SUCCESS

    def checkRemoteMD(self, remote_agent: Name, descs: nixlXferDList | None) -> nixl_status_t:
        """A peer that is lost is not found, which tells a server to load its metadata again."""
        with contextlib.suppress(nixlNotFoundError, errors.ClosedError):
            contact = self.directory.find(remote_agent)
            if descs is not None:
                self._runs(contact, descs)
            if contact.peer.state != "lost":
                return _SUCCESS
        return nixl_status_t.NIXL_ERR_NOT_FOUND

    # Metadata by address and port. Each call returns once the listener has done its part.

    def _call(
        self, host: str, port: int, verb: bytes, body: bytes, seconds: float = _EXCHANGE_SECONDS
    ) -> bytes:
        return self._created()[1].call(host, port or DEFAULT_COMM_PORT, verb, body, seconds)

    def sendLocalMD(self, ip_addr: str = "", port: int = 0) -> None:
        self._call(ip_addr, port, exchange.LOAD, self.getLocalMD())

    def sendLocalPartialMD(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Backends = (),
        ip_addr: str = "",
        port: int = 0,
        label: str = "",
    ) -> None:
        self._call(ip_addr, port, exchange.LOAD, self.getLocalPartialMD(descs))

    def fetchRemoteMD(
        self, remote_agent: Name, ip_addr: str = "", port: int = 0, label: str = ""
    ) -> None:
        """As in NIXL, the peer is loaded under its own name, whatever `remote_agent` says."""
        self.loadRemoteMD(self._call(ip_addr, port, exchange.FETCH, b""))

    def invalidateLocalMD(self, ip_addr: str = "", port: int = 0) -> None:
        """A listener that has ended has nothing left to forget."""
        with contextlib.suppress(nixlRemoteDisconnectError):
            self._call(ip_addr, port, exchange.FORGET, b"", _FAREWELL_SECONDS)

    # Transfers

    def _runs(self, contact: Contact | None, blocks: nixlXferDList) -> prepped.Table:
        coverage = self.directory.coverage(contact, blocks.type)
        return prepped.runs_of_blocks(blocks.table, coverage, _whose(contact, blocks.type))

    def _owner(self, name: Name) -> Contact | None:
        return None if name in ("", b"", "NIXL_INIT_AGENT") else self.directory.find(name)

    def prepXferDlist(
        self, agent_name: Any = NIXL_INIT_AGENT, descs: Any = None, backend: Backends = ()
    ) -> nixl_prepped_dlist_handle:
        """For a local list, the name can be left out."""
        if isinstance(agent_name, nixlXferDList):
            agent_name, descs = NIXL_INIT_AGENT, agent_name
        contact = self._owner(agent_name)
        runs = self._runs(contact, require_list(nixlXferDList, descs))
        return nixl_prepped_dlist_handle(runs, contact, self.directory)

    def prepare_strided(self, name: Name, rows: Any, kind: nixl_mem_t) -> nixl_prepped_dlist_handle:
        """As prepXferDlist(), for rows of (address, length, device, stride, count)."""
        contact = self._owner(name)
        coverage = self.directory.coverage(contact, kind)
        runs = prepped.runs_of_strides(integer_table(rows, 5), coverage, _whose(contact, kind))
        return nixl_prepped_dlist_handle(runs, contact, self.directory)

    def makeXferReq(
        self,
        operation: nixl_xfer_op_t,
        local_side: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote_side: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notif_msg: bytes | str = b"",
        backend: Backends = (),
        skip_desc_merg: bool = False,
        rearrange: prepped.Rearrangement | None = None,
    ) -> nixl_xfer_handle:
        is_read = _IS_READ[operation]
        contact, lists = remote_side.contact, (local_side, remote_side)
        if local_side.contact or not contact:
            raise nixlInvalidParamError("the first list must be local, and the second a peer's")
        if not local_side.agent is remote_side.agent is self._created()[0]:
            raise nixlInvalidParamError("a list was prepared by another agent")
        try:
            made = prepped.prepare(
                contact.peer, is_read, lists, local_indices, remote_indices, rearrange
            )
            return nixl_xfer_handle(*made, notif_msg, contact)
        except errors.Error as error:
            raise contact.blame(error) from error

    def createXferReq(
        self,
        operation: nixl_xfer_op_t,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: bytes | str = b"",
        backend: Backends = (),
    ) -> nixl_xfer_handle:
        is_read = _IS_READ[operation]
        mine, theirs = (require_list(nixlXferDList, d).table for d in (local_descs, remote_descs))
        contact = self.directory.find(remote_agent)
        if len(mine) != len(theirs):
            raise nixlInvalidParamError(f"{len(mine)} local descriptors and {len(theirs)} remote")
        if (unequal := mine[:, 1] != theirs[:, 1]).any():
            raise nixlInvalidParamError(f"the descriptors {unequal.argmax()} differ in length")
        blocks = np.stack([mine[:, 0], theirs[:, 0], mine[:, 1]], axis=1)
        try:
            transfer = contact.peer.prepare_blocks("read" if is_read else "write", blocks)
            made = transfer, len(blocks), int(mine[:, 1].sum()), 0
            return nixl_xfer_handle(*made, notif_msg, contact)
        except errors.Error as error:
            raise contact.blame(error) from error

    def postXferReq(self, reqh: nixl_xfer_handle, notif_msg: bytes | str = b"") -> nixl_status_t:
        return _STATUSES[reqh.post(notif_msg)]

    def getXferStatus(self, reqh: nixl_xfer_handle) -> nixl_status_t:
        return _STATUSES[reqh.check()]

    def getXferTelemetry(self, reqh: nixl_xfer_handle) -> nixlXferTelemetry:
        if not self._telemetry:
            raise nixlNoTelemetryError("set capture_telemetry, or NIXL_TELEMETRY_ENABLE=y")
        return reqh.telemetry()

    def queryXferBackend(self, reqh: nixl_xfer_handle) -> int:
        return next(iter(self._backends))

    def releaseXferReq(self, reqh: nixl_xfer_handle) -> nixl_status_t:
        reqh.release()
        return _SUCCESS

    def releasedDlistH(self, handle: nixl_prepped_dlist_handle) -> nixl_status_t:
        handle.release()
        return _SUCCESS

    # Notifications

    def genNotif(self, remote_agent: Name, msg: Any, backends: Backends = ()) -> nixl_status_t:
        self.directory.notify(remote_agent, notification(msg))
        return _SUCCESS

    def getNotifs(self, notif_map: Notifications, backends: Backends = ()) -> Notifications:
        return self._created()[1].inbox.take(notif_map)

    queryMem = lacks("storage to query")
    estimateXferCost = lacks("cost estimates")
    prepMemView = releaseMemView = lacks("memory views for GPU kernels")
