"""The names of NIXL's module nixl._bindings."""

import enum

from .base_agent import NIXL_INIT_AGENT, lacks, nixl_status_t, nixl_xfer_op_t, nixlAgent
from .config import DEFAULT_COMM_PORT, nixl_thread_sync_t, nixlAgentConfig
from .descs import (
    BLK_SEG,
    DRAM_SEG,
    FILE_SEG,
    OBJ_SEG,
    VRAM_SEG,
    nixl_mem_t,
    nixlRegDList,
    nixlXferDList,
)
from .errors import (
    nixlBackendError,
    nixlCancelledError,
    nixlError,
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNotAllowedError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotPostedError,
    nixlNotSupportedError,
    nixlRemoteDisconnectError,
    nixlRepostActiveError,
    nixlUnknownError,
)
from .request import nixlXferTelemetry


class nixl_cost_t(enum.IntEnum):
    NIXL_COST_ANALYTICAL_BACKEND = 0


class nixlRemoteDList:
    __init__ = lacks("memory views for GPU kernels")


HAVE_UCX_GPU_DEVICE_API = False
(NIXL_COST_ANALYTICAL_BACKEND,) = nixl_cost_t
NIXL_READ, NIXL_WRITE = nixl_xfer_op_t
NIXL_THREAD_SYNC_NONE, NIXL_THREAD_SYNC_STRICT, NIXL_THREAD_SYNC_RW = nixl_thread_sync_t
NIXL_THREAD_SYNC_DEFAULT = nixl_thread_sync_t.NIXL_THREAD_SYNC_DEFAULT
(
    NIXL_IN_PROG,
    NIXL_SUCCESS,
    NIXL_ERR_NOT_POSTED,
    NIXL_ERR_INVALID_PARAM,
    NIXL_ERR_BACKEND,
    NIXL_ERR_NOT_FOUND,
    NIXL_ERR_MISMATCH,
    NIXL_ERR_NOT_ALLOWED,
    NIXL_ERR_REPOST_ACTIVE,
    NIXL_ERR_UNKNOWN,
    NIXL_ERR_NOT_SUPPORTED,
) = nixl_status_t

__all__ = [
    "BLK_SEG",
    "DEFAULT_COMM_PORT",
    "DRAM_SEG",
    "FILE_SEG",
    "HAVE_UCX_GPU_DEVICE_API",
    "NIXL_COST_ANALYTICAL_BACKEND",
    "NIXL_ERR_BACKEND",
    "NIXL_ERR_INVALID_PARAM",
    "NIXL_ERR_MISMATCH",
    "NIXL_ERR_NOT_ALLOWED",
    "NIXL_ERR_NOT_FOUND",
    "NIXL_ERR_NOT_POSTED",
    "NIXL_ERR_NOT_SUPPORTED",
    "NIXL_ERR_REPOST_ACTIVE",
    "NIXL_ERR_UNKNOWN",
    "NIXL_INIT_AGENT",
    "NIXL_IN_PROG",
    "NIXL_READ",
    "NIXL_SUCCESS",
    "NIXL_THREAD_SYNC_DEFAULT",
    "NIXL_THREAD_SYNC_NONE",
    "NIXL_THREAD_SYNC_RW",
    "NIXL_THREAD_SYNC_STRICT",
    "NIXL_WRITE",
    "OBJ_SEG",
    "VRAM_SEG",
    "nixlAgent",
    "nixlAgentConfig",
    "nixlBackendError",
    "nixlCancelledError",
    "nixlError",
    "nixlInvalidParamError",
    "nixlMismatchError",
    "nixlNoTelemetryError",
    "nixlNotAllowedError",
    "nixlNotFoundError",
    "nixlNotPostedError",
    "nixlNotSupportedError",
    "nixlRegDList",
    "nixlRemoteDList",
    "nixlRemoteDisconnectError",
    "nixlRepostActiveError",
    "nixlUnknownError",
    "nixlXferDList",
    "nixlXferTelemetry",
    "nixl_cost_t",
    "nixl_mem_t",
    "nixl_status_t",
    "nixl_thread_sync_t",
    "nixl_xfer_op_t",
]
