/* Simulated GPUs, NUMA nodes and a network namespace, in place of the library's calls for them. */
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/base/nics.h"
#include "plugin/gpu/gpu.h"
#include "plugin/topo/netns.h"
#include "plugin/topo/numa.h"
#include "test/verbs/sim/sim.h"

/* Defines what the linker's --wrap puts in the function's place. */
#define WRAP(type, function)                                                                       \
    __typeof__(function) __wrap_##function, __real_##function;                                     \
    type __wrap_##function
#define USE_SIMULATED(function) hv_api.function = function;

const bool t_loads_library_itself = true;

static pthread_mutex_t places_lock = PTHREAD_MUTEX_INITIALIZER;
static struct placed {
    uint64_t address, size; /* the entry is free if the size is 0 */
    int gpu, node;
} placed[64];
static struct sim_writes unflushed;

void sim_start(enum v_layout layout)
{
    haul = haul_get_api(HAUL_ABI_VERSION);
    HV_FUNCTIONS(USE_SIMULATED)
    sim_reset(v_sysfs(layout));
    memset(placed, 0, sizeof(placed));
    CHECK_THAT(SLIST_EMPTY(&unflushed), "the last case left writes to a GPU unflushed");
}

static struct placed *place(struct placed memory)
{
    struct placed *entry = placed;

    pthread_mutex_lock(&places_lock);
    while (entry->size)
        CHECK(++entry < placed + T_COUNT(placed));
    *entry = memory;
    pthread_mutex_unlock(&places_lock);
    return entry;
}

void sim_on_gpu(const struct t_buf *buf, int gpu)
{
    place((struct placed){buf->address, buf->size, gpu, -1});
}

void sim_on_node(const struct t_buf *buf, int node)
{
    place((struct placed){buf->address, buf->size, -1, node});
}

static struct placed find(uint64_t address)
{
    struct placed found = {.gpu = -1, .node = -1};

    pthread_mutex_lock(&places_lock);
    for (size_t i = 0; i < T_COUNT(placed) && !found.size; i++)
        if (address - placed[i].address < placed[i].size)
            found = placed[i];
    pthread_mutex_unlock(&places_lock);
    return found;
}

WRAP(int, hw_gpu_locate)(uint64_t address, uint64_t length, struct hw_gpu_location *location)
{
    *location = (struct hw_gpu_location){.device = find(address).gpu};
    return sim.real_gpu ? __real_hw_gpu_locate(address, length, location) : HAUL_OK;
}

int sim_gpu_of(uint64_t address)
{
    struct hw_gpu_location location;

    CHECK_OK(__wrap_hw_gpu_locate(address, 1, &location));
    return location.device;
}

uint64_t sim_shift_of(uint64_t address)
{
    return 0;
}

void sim_copy_here(struct sim_place at, void *data, size_t length, bool to_place)
{
    struct t_buf memory = {sim.real_gpu && at.gpu >= 0 ? T_CUDA : T_HOST, at.address, length};

    if (to_place)
        t_write(&memory, 0, data, length);
    else
        t_read(&memory, 0, data, length);
}

bool sim_hold_for_flush(struct sim_write *write)
{
    if (!sim.gpu_needs_flush || write->to.gpu < 0)
        return false;
    SLIST_INSERT_HEAD(&unflushed, write, entry);
    return true;
}

int __wrap_hv_api_load(void);

int __wrap_hv_api_load(void)
{
    return HAUL_OK;
}

/* It would look for the simulated NICs in the real sysfs. */
WRAP(void, hw_nics_check_option)(const char *list)
{
}

WRAP(int, hw_numa_node_of)(const void *address)
{
    return find((uintptr_t)address).node;
}

WRAP(bool, hw_netns_has)(unsigned interface, const uint8_t address[16])
{
    return interface != SIM_FOREIGN;
}

WRAP(int, hw_gpu_pci_address)(int device, char out[16])
{
    if (device >= V_DEVICES)
        return HAUL_EINVAL;
    v_gpu_address(device, out);
    return HAUL_OK;
}

WRAP(int, hw_gpu_dmabuf)(int device, uint64_t address, uint64_t length, int *fd)
{
    uint64_t range[] = {address, length};

    CHECK_EQ((address | length) % sysconf(_SC_PAGESIZE), 0);
    *fd = memfd_create("dma-buf", MFD_CLOEXEC);
    CHECK_EQ(write(*fd, range, sizeof(range)), sizeof(range));
    sim.dmabuf_exports++;
    return HAUL_OK;
}

WRAP(bool, hw_gpu_rdma_needs_flush)(int device)
{
    return sim.gpu_needs_flush;
}

WRAP(int, hw_gpu_rdma_flush)(int device)
{
    sim_lock();
    for (struct sim_write **at = &SLIST_FIRST(&unflushed), *write; (write = *at);) {
        if (write->to.gpu == device) {
            *at = SLIST_NEXT(write, entry);
            sim_copy(write->to, write->data, write->length, true);
            free(write);
        } else {
            at = &SLIST_NEXT(write, entry);
        }
    }
    sim_unlock();
    return HAUL_OK;
}

WRAP(int, hw_gpu_rdma_buffer_get)
(int device, uint64_t size, struct hw_gpu_buffer **buffer, uint64_t *address)
{
    if (sim.real_gpu)
        return __real_hw_gpu_rdma_buffer_get(device, size, buffer, address);

    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(data != MAP_FAILED);
    *address = (uintptr_t)data;
    *buffer = (struct hw_gpu_buffer *)place((struct placed){*address, size, device, -1});
    sim.gpu_buffer_bytes += (int64_t)size;
    return HAUL_OK;
}

WRAP(void, hw_gpu_rdma_buffer_put)(struct hw_gpu_buffer *buffer)
{
    struct placed *entry = (struct placed *)buffer;

    if (sim.real_gpu) {
        __real_hw_gpu_rdma_buffer_put(buffer);
        return;
    }
    pthread_mutex_lock(&places_lock);
    munmap((void *)entry->address, entry->size);
    sim.gpu_buffer_bytes -= (int64_t)entry->size;
    entry->size = 0;
    pthread_mutex_unlock(&places_lock);
}

/* A simulated mover has no state, so its bounce buffer stands for it. */
WRAP(int, hw_gpu_packer_get)
(int device, size_t bounce_size, struct hw_gpu_packer **packer, void **bounce)
{
    if (sim.real_gpu)
        return __real_hw_gpu_packer_get(device, bounce_size, packer, bounce);
    *packer = malloc(bounce_size + 1);
    CHECK(*packer);
    if (bounce)
        *bounce = *packer;
    return HAUL_OK;
}

WRAP(int, hw_gpu_packer_start)(struct hw_gpu_packer *packer, struct hw_gpu_pack_op *op)
{
    *(sim_gpu_of(op->buffer) < 0 ? &sim.host_bytes : &sim.kernel_bytes) += op->bytes;
    if (sim.real_gpu)
        return __real_hw_gpu_packer_start(packer, op);
    for (struct hw_piece piece; op->next(op, &piece, 1);)
        memcpy((void *)piece.to, (void *)piece.from, piece.length);
    return HAUL_OK;
}

WRAP(int, hw_gpu_packer_poll)(struct hw_gpu_packer *packer)
{
    return sim.real_gpu ? __real_hw_gpu_packer_poll(packer) : HAUL_OK;
}

WRAP(void, hw_gpu_packer_put)(struct hw_gpu_packer *packer)
{
    if (sim.real_gpu)
        __real_hw_gpu_packer_put(packer);
    else
        free(packer);
}
