# cython: language_level=3, binding=False, auto_pickle=False, always_allow_keywords=False
"""haulway.h for the package's modules. python/haulway/_binding.pyi has the types.

Python runs signal handlers only in Python code. So each call here does its bookkeeping before it
returns, no destructor runs Python code, and an interrupt never falls between the two. Every call
that can wait releases the GIL. A negative status raises its exception.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset, strlen
from posix.dlfcn cimport RTLD_NOW, dlerror, dlopen, dlsym

from haulway_h cimport *

import functools
import os
import threading

from haulway.errors import BY_STATUS, ClosedError, Error, StateError

cdef const haul_api *api
cdef dict errors = BY_STATUS
cdef object partial = functools.partial


cdef str text(const char *bytes):
    return bytes[: strlen(bytes)].decode("utf-8", "replace")


cdef object error_for(int status, str cause):
    return errors.get(status, Error)(cause)


cdef int check(int status) except -1:
    """Passes on a status that a call has just returned on this thread, or raises its failure."""
    if status < 0:
        raise error_for(status, text(api.last_error()))
    return status


cdef inline const char *chars(bytes data) except? NULL:
    if data is None:
        return NULL
    return data


cdef inline bytes room_for(size_t length):
    """A new object, which may be filled until somebody else sees it."""
    return PyBytes_FromStringAndSize(NULL, length)


def load(bytes path):
    """Loads the library, and returns its release."""
    global api
    cdef void *library = dlopen(path, RTLD_NOW)
    cdef void *get_api = dlsym(library, "haul_get_api") if library else NULL
    if not get_api:
        raise ImportError(text(dlerror()))
    api = (<haul_get_api_fn>get_api)(HAUL_ABI_VERSION)
    if not api or api.size < sizeof(haul_api):
        raise ImportError(f"{os.fsdecode(path)} is older than this package")
    return text(api.release)


READ, WRITE = HAUL_READ, HAUL_WRITE
SM_UNLIMITED, MAX_DIMS = HAUL_SM_UNLIMITED, HAUL_MAX_DIMS
MEMORY_HOST, MEMORY_CUDA = HAUL_MEMORY_HOST, HAUL_MEMORY_CUDA
XFER_ONE_SIDED, XFER_NETWORK = HAUL_XFER_ONE_SIDED, HAUL_XFER_NETWORK
POST_FENCE, POST_URGENT, POST_BACKGROUND = HAUL_POST_FENCE, HAUL_POST_URGENT, HAUL_POST_BACKGROUND
POST_SIGNAL_ADD, POST_SIGNAL_SET = HAUL_POST_SIGNAL_ADD, HAUL_POST_SIGNAL_SET
TEAM_HOST = HAUL_TEAM_HOST

include "lifetime.pxi"
include "completions.pxi"
include "agents.pxi"
include "memory.pxi"
include "peers.pxi"
include "transfers.pxi"
include "kernels.pxi"
include "weights.pxi"
include "diagnostics.pxi"
