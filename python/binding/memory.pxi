# Regions, and the ways to find where an array or a DLPack tensor lies.
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport uint8_t, uint16_t

cdef extern from "Python.h":
    object PyMemoryView_FromMemory(char *, Py_ssize_t, int)

cdef enum:
    BUFFER_WRITABLE = 0x200  # PyBUF_WRITE, which the limited API of Python 3.10 does not name
    ARRAY_NOT_SWAPPED = 0x200
    DLPACK_READ_ONLY = 0x1
    DLPACK_COPIED = 0x2

# What NumPy's __array_struct__ points to.
cdef struct ArrayInterface:
    int two, ndim
    char kind
    int itemsize, flags
    Py_ssize_t *shape
    Py_ssize_t *strides
    char *data

# What a DLPack capsule named "dltensor" starts with, and what one of version 1 holds.
cdef struct DLTensor:
    char *data
    int32_t device_type, device, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLVersioned:
    uint32_t major, minor
    void *manager
    void *deleter
    uint64_t flags
    DLTensor tensor


cdef inline ArrayInterface *interface_of(capsule) except NULL:
    return <ArrayInterface *>PyCapsule_GetPointer(capsule, NULL)


cdef void *data_of(array) except? NULL:
    capsule = array.__array_struct__
    return interface_of(capsule).data


def read_dlpack(capsule):
    """The address, (device type, device), (code, bits, lanes), shape, strides in elements or None,
    and whether it is read-only."""
    cdef DLVersioned *versioned
    cdef DLTensor *tensor
    cdef uint64_t flags = 0
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <DLVersioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if versioned.major != 1:
            raise BufferError(f"it has DLPack's version {versioned.major}")
        if versioned.flags & DLPACK_COPIED:
            raise BufferError("it gave a copy, and not its own memory")
        tensor, flags = &versioned.tensor, versioned.flags
    else:
        tensor = <DLTensor *>PyCapsule_GetPointer(capsule, "dltensor")
    return (
        <uintptr_t>tensor.data + tensor.byte_offset,
        (tensor.device_type, tensor.device),
        (tensor.code, tensor.bits, tensor.lanes),
        [tensor.shape[i] for i in range(tensor.ndim)],
        [tensor.strides[i] for i in range(tensor.ndim)] if tensor.strides else None,
        flags & DLPACK_READ_ONLY != 0,
    )


def bytes_at(uintptr_t address, Py_ssize_t length):
    return PyMemoryView_FromMemory(<char *>address, length, BUFFER_WRITABLE)


cdef class Allocation:
    """Memory from mem_alloc()."""

    cdef readonly uintptr_t address

    def _allocate(self, uint64_t length, int numa_node):
        cdef void *address = NULL
        cdef int status
        with nogil:
            status = api.mem_alloc(length, numa_node, &address)
        check(status)
        self.address = <uintptr_t>address

    def __dealloc__(self):
        if self.address:
            with nogil:
                api.mem_free(<void *>self.address)


cdef class RegionInfo:
    cdef readonly uint64_t id, address, length
    cdef readonly int device
    cdef readonly bint read_only, pinned
    cdef readonly str name
    cdef readonly bytes metadata


cdef RegionInfo region_info(const haul_region_info *info):
    cdef RegionInfo made = RegionInfo.__new__(RegionInfo)
    made.id, made.address, made.length = info.id, info.address, info.length
    made.device, made.name, made.metadata = info.device, text(info.name), b""
    made.read_only = info.flags & HAUL_REGION_READ_ONLY
    made.pinned = info.flags & HAUL_REGION_PINNED
    return made


def register(Agent agent, list handles, uintptr_t address, uint64_t length, uint32_t memory,
             bint read_only, bint published, bytes name, bytes metadata):
    """Appends the new region's handle to `handles`."""
    cdef haul_region_params params
    cdef haul_region_info info
    cdef uint64_t handle = 0
    cdef int status
    memset(&params, 0, sizeof(params))
    params.size, info.size = sizeof(params), sizeof(info)
    params.flags = HAUL_REGION_READ_ONLY * read_only | HAUL_REGION_PUBLISHED * published
    params.address, params.length, params.memory = <void *>address, length, memory
    params.name, params.metadata = chars(name), chars(metadata)
    params.metadata_length = len(metadata)
    with nogil:
        status = api.region_register(agent._handle, &params, &handle)
    check(status)
    handles.append(handle)
    check(api.region_info(handle, &info))
    return region_info(&info)


cdef int call(int (*function)(uint64_t) noexcept nogil, uint64_t handle) except -1:
    cdef int status
    with nogil:
        status = function(handle)
    return check(status)


def deregister(uint64_t region):
    call(api.region_deregister, region)


def suspend(uint64_t region):
    call(api.region_suspend, region)


def resume(uint64_t region):
    call(api.region_resume, region)
