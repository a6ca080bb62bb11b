/* Simulated GPU memory: memfds, mapped at a fixed distance from the addresses that callers get. */
#include "test/gpu/sim/sim.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#include "plugin/base/util.h"
#include "plugin/gpu/device/driver.h"

#define SPACE (32 * HW_GIB)
#define GRANULE (2 * HW_MIB)
#define UNMAPPED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

enum kind { PLAIN, POOLED, IMPORTED, RESERVED, CHUNK, PINNED, REGISTERED };

struct backing {
    int fd;
    unsigned users;
    unsigned handle_types;
    bool imported;
};

struct area {
    enum kind kind;
    uint64_t base;
    uint64_t size;
    uint64_t serial;
    bool foreign;
    int device;
    struct backing *backing; /* NULL if it cannot be exported */
    LIST_ENTRY(area) link;
};

struct ipc_handle {
    int pid;
    int fd;
    uint64_t size;
    uint64_t serial;
    int device;
};

static LIST_HEAD(, area) areas;
static uint64_t area_count;
static _Atomic uint64_t space;

void *sim_reach(uint64_t address)
{
    return hw_pointer(space && address - space < SPACE ? address + SPACE : address);
}

static struct area *find(uint64_t address, bool reserved)
{
    struct area *area;

    LIST_FOREACH(area, &areas, link)
        if (address - area->base < area->size && (area->kind == RESERVED) == reserved)
            break;
    return area;
}

/* The lowest, so that a freed address comes back. */
static uint64_t free_address(uint64_t size)
{
    if (!space)
        space = (uintptr_t)mmap(NULL, 2 * SPACE, PROT_NONE, UNMAPPED, -1, 0);

    uint64_t address = hw_round_up(space, GRANULE);

    for (struct area *area = LIST_FIRST(&areas); area;) {
        bool overlaps = address < area->base + area->size && area->base < address + size;

        if (overlaps)
            address = hw_round_up(area->base + area->size, GRANULE);
        area = overlaps ? LIST_FIRST(&areas) : LIST_NEXT(area, link);
    }
    return hw_within(address, size, space, SPACE) ? address : 0;
}

static struct backing *new_backing(int fd, unsigned handle_types)
{
    struct backing *backing = fd < 0 ? NULL : malloc(sizeof(*backing));

    if (backing)
        *backing = (struct backing){fd, 1, handle_types};
    return backing;
}

static int new_file(size_t size)
{
    int fd = memfd_create("simulated-gpu", MFD_CLOEXEC);

    return fd < 0 || ftruncate(fd, (off_t)size) ? -1 : fd;
}

static void drop_backing(struct backing *backing)
{
    if (backing && !--backing->users) {
        close(backing->fd);
        free(backing);
    }
}

static CUresult add_area(enum kind kind, uint64_t base, size_t size, struct backing *backing)
{
    struct area *area = base ? calloc(1, sizeof(*area)) : NULL;

    if (!area || (backing && mmap(sim_reach(base), size, PROT_READ | PROT_WRITE,
                                  MAP_SHARED | MAP_FIXED, backing->fd, 0) == MAP_FAILED)) {
        free(area);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *area = (struct area){kind,
                          base,
                          size,
                          ++area_count,
                          kind == IMPORTED || kind == REGISTERED || (backing && backing->imported),
                          sim_device()};
    if (kind == PLAIN || (backing && backing->handle_types)) {
        area->backing = backing;
        backing->users++;
    }
    LIST_INSERT_HEAD(&areas, area, link);
    return CUDA_SUCCESS;
}

static CUresult remove_area(struct area *area, uint64_t base)
{
    if (!area || area->base != base)
        return CUDA_ERROR_INVALID_VALUE;
    if (area->kind == PINNED)
        munmap(hw_pointer(base), area->size);
    else if (area->kind != REGISTERED && mmap(sim_reach(base), area->size, PROT_NONE,
                                              UNMAPPED | MAP_FIXED, -1, 0) == MAP_FAILED)
        abort();
    drop_backing(area->backing);
    LIST_REMOVE(area, link);
    free(area);
    return CUDA_SUCCESS;
}

static CUresult allocate(enum kind kind, CUdeviceptr *address, size_t size, int fd)
{
    SIM_IN_CONTEXT();
    struct backing *backing = new_backing(fd, 0);

    *address = free_address(size);

    CUresult result = backing ? add_area(kind, *address, size, backing) : CUDA_ERROR_OUT_OF_MEMORY;

    drop_backing(backing);
    return result;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    return allocate(PLAIN, dptr, bytesize, new_file(bytesize));
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    return allocate(POOLED, dptr, bytesize, new_file(bytesize));
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    SIM_IN_CONTEXT();
    sim_drain();
    return remove_area(find(dptr, false), dptr);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    SIM_IN_CONTEXT();
    *pp = mmap(NULL, bytesize, PROT_READ | PROT_WRITE, UNMAPPED, -1, 0);
    return add_area(PINNED, *pp == MAP_FAILED ? 0 : (uintptr_t)*pp, bytesize, NULL);
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    SIM_IN_CONTEXT();
    if (find((uintptr_t)p, false))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return add_area(REGISTERED, (uintptr_t)p, bytesize, NULL);
}

CUresult cuMemHostUnregister(void *p)
{
    return cuMemFree((uintptr_t)p);
}

unsigned sim_imports(void)
{
    SIM_LOCKED();
    const struct area *area;
    unsigned count = 0;

    LIST_FOREACH(area, &areas, link)
        count += area->foreign;
    return count;
}

bool sim_can_copy(uint64_t address, uint64_t length)
{
    SIM_LOCKED();
    const struct area *area = find(address, false);

    return !area || area->kind != REGISTERED || hw_within(address, length, area->base, area->size);
}

CUresult cuMemFreeHost(void *p)
{
    return cuMemFree((uintptr_t)p);
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    SIM_IN_CONTEXT();
    const struct area *area = find(dptr, false);

    if (!area)
        return CUDA_ERROR_NOT_FOUND;
    *pbase = area->base;
    *psize = area->size;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    if (!sim_started())
        return CUDA_ERROR_NOT_INITIALIZED;
    SIM_LOCKED();
    const struct area *area = find(ptr, false);

    if (!area)
        return CUDA_ERROR_INVALID_VALUE;
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)data = area->kind >= PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        *(CUdeviceptr *)data = sim_context() ? ptr : 0;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)data = area->device;
    else if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
        *(uint64_t *)data = area->serial;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *(CUdeviceptr *)data = area->base;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *(size_t *)data = area->size;
    else if (attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES)
        *(unsigned *)data = area->backing ? area->backing->handle_types : 0;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
        *(const void **)data = area->kind == POOLED ? area : NULL;
    else
        *(unsigned *)data =
            attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE && area->kind == PLAIN;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    for (unsigned i = 0; i < numAttributes; i++)
        cuPointerGetAttribute(data[i], attributes[i], ptr);
    return sim_started() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    SIM_IN_CONTEXT();
    const struct area *area = find(dptr, false);

    if (!area || area->kind != PLAIN)
        return CUDA_ERROR_INVALID_VALUE;

    struct ipc_handle ours = {getpid(), area->backing->fd, area->size, area->serial, area->device};

    memset(pHandle, 0, sizeof(*pHandle));
    memcpy(pHandle, &ours, sizeof(ours));
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    struct ipc_handle theirs;
    char path[64];

    memcpy(&theirs, &handle, sizeof(theirs));
    if (theirs.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", theirs.pid, theirs.fd);
    if (theirs.device != sim_device() && sim_has_fault("no-peer"))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (sim_device() == 1)
        sim_hang_on("hang-map");

    CUresult result = allocate(IMPORTED, pdptr, theirs.size, open(path, O_RDWR | O_CLOEXEC));
    size_t page = (size_t)getpagesize();

    if (!result && theirs.size > page && sim_has_fault("wrong-bytes") &&
        mmap(sim_reach(*pdptr + page), page, PROT_READ | PROT_WRITE, UNMAPPED | MAP_FIXED, -1, 0) ==
            MAP_FAILED)
        abort();
    return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    return cuMemFree(dptr);
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    SIM_LOCKED();
    *ptr = free_address(size);
    return add_area(RESERVED, *ptr, size, NULL);
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    SIM_LOCKED();
    return remove_area(find(ptr, true), ptr);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    if (sim_has_fault("full"))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *handle = (uintptr_t)new_backing(new_file(size), prop->requestedHandleTypes);
    return *handle ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_LOCKED();
    drop_backing(hw_pointer(handle));
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    SIM_LOCKED();
    if (!find(ptr, true) || find(ptr, false) || offset)
        return CUDA_ERROR_INVALID_VALUE;
    return add_area(CHUNK, ptr, size, hw_pointer(handle));
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    SIM_LOCKED();
    for (uint64_t at = ptr; at < ptr + size;) {
        struct area *area = find(at, false);
        uint64_t length = area ? area->size : 0;

        if (remove_area(area, at))
            return CUDA_ERROR_INVALID_VALUE;
        at += length;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    SIM_LOCKED();
    const struct area *area = find((uintptr_t)addr, false);

    if (!area || area->kind != CHUNK || !area->backing)
        return CUDA_ERROR_INVALID_VALUE;
    area->backing->users++;
    *handle = (uintptr_t)area->backing;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    const struct backing *backing = hw_pointer(handle);
    int *fd = shareableHandle;

    if (!(backing->handle_types & handleType))
        return CUDA_ERROR_INVALID_VALUE;
    if (handleType == HW_CUDA_HANDLE_FABRIC) {
        memset(shareableHandle, 0, 64);
        snprintf(shareableHandle, 64, "/proc/%d/fd/%d", getpid(), backing->fd);
        return CUDA_SUCCESS;
    }
    *fd = fcntl(backing->fd, F_DUPFD_CLOEXEC, 0);
    return *fd < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    bool fabric = shHandleType == HW_CUDA_HANDLE_FABRIC;

    if (fabric && sim_has_fault("no-imex"))
        return CUDA_ERROR_NOT_PERMITTED;

    struct backing *backing = new_backing(fabric ? open(osHandle, O_RDWR | O_CLOEXEC)
                                          : sim_has_fault("deaf-peer")
                                              ? new_file(HW_GIB)
                                              : fcntl((int)(intptr_t)osHandle, F_DUPFD_CLOEXEC, 0),
                                          0);

    if (!backing)
        return CUDA_ERROR_OPERATING_SYSTEM;
    backing->imported = true;
    *handle = (uintptr_t)backing;
    return CUDA_SUCCESS;
}
