/* Makes, hands out and frees the engine's registered buffers. */
#include "verbs_backend/memory/buffers.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "plugin/gpu/gpu.h"
#include "plugin/topo/numa.h"
#include "verbs_backend/protocol.h"

#define KEPT_FOR (200 * HW_MS)
/* Allocating on a GPU is dearer, and freeing stalls it. */
#define KEPT_ON_GPU_FOR (10 * HW_SECOND)
/* Once the rings in use take this much, further ones are small. */
#define HOST_BUDGET (32 * HW_MIB)
#define SMALL_RING (64 * HW_KIB)
/* For each GPU. The two roles count apart, so that two agents cannot wait for each other's. */
#define GPU_BUFFERS 8

/* The node of the thread that will copy, if that has a rail; else the first rail's. */
static int node_for(const struct hv_engine *engine)
{
    unsigned node;

    if (!syscall(SYS_getcpu, NULL, &node, NULL)) /* glibc 2.28 has no getcpu() */
        for (unsigned i = 0; i < engine->rail_count; i++)
            if (engine->rails[i]->place.node == (int)node)
                return (int)node;
    return engine->rails[0]->place.node;
}

static void empty(struct hv_buffer *buffer)
{
    if (buffer->mem)
        hv_mem_deregister(buffer->mem);
    if (buffer->on_gpu)
        hw_gpu_rdma_buffer_put(buffer->on_gpu);
    else if (buffer->address)
        munmap(hw_pointer(buffer->address), buffer->size);
    buffer->mem = NULL;
    buffer->on_gpu = NULL;
    buffer->address = 0;
}

static int allocate(struct hv_buffer *buffer)
{
    if (buffer->device >= 0)
        return hw_gpu_rdma_buffer_get(buffer->device, buffer->size, &buffer->on_gpu,
                                      &buffer->address);

    void *data =
        mmap(NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (data == MAP_FAILED)
        return hw_no_memory("a staging ring");
    /* A ring on another node is slower, but works. */
    if (buffer->node >= 0)
        hw_numa_place(data, buffer->size, buffer->node);
    buffer->address = (uintptr_t)data;
    return HAUL_OK;
}

static int fill(struct hv_engine *engine, struct hv_buffer *buffer, uint64_t size)
{
    buffer->size = size;

    int status = allocate(buffer);
    struct hw_extent extent = {.address = buffer->address,
                               .length = size,
                               .memory = buffer->device < 0 ? HAUL_MEMORY_HOST : HAUL_MEMORY_CUDA,
                               .device = buffer->device};

    if (!status)
        status = hv_mem_register(engine, &extent, &buffer->mem);
    /* A smaller ring on every rail is worth more than this one on some. */
    if (!status && buffer->mem->ran_short && buffer->device < 0 && size > HV_MIN_RING)
        status = HAUL_ERESOURCE;
    if (status)
        empty(buffer);
    return status;
}

/* Frees the free buffers that are due at `now`. Returns when the next one is. */
static int64_t free_unused(struct hv_engine *engine, int64_t now)
{
    TAILQ_HEAD(, hv_buffer) doomed = TAILQ_HEAD_INITIALIZER(doomed);
    int64_t next_due = INT64_MAX;
    struct hv_buffer *next;

    pthread_mutex_lock(&engine->lock);
    for (struct hv_buffer *buffer = TAILQ_FIRST(&engine->buffers); buffer; buffer = next) {
        int64_t due = buffer->freed_at + (buffer->device < 0 ? KEPT_FOR : KEPT_ON_GPU_FOR);

        next = TAILQ_NEXT(buffer, entry);
        if (!buffer->conn && due <= now) {
            TAILQ_REMOVE(&engine->buffers, buffer, entry);
            TAILQ_INSERT_TAIL(&doomed, buffer, entry);
        } else if (!buffer->conn && due < next_due) {
            next_due = due;
        }
    }
    pthread_mutex_unlock(&engine->lock);
    for (struct hv_buffer *buffer = TAILQ_FIRST(&doomed); buffer; buffer = next) {
        next = TAILQ_NEXT(buffer, entry);
        empty(buffer);
        free(buffer);
    }
    return next_due;
}

/* A ring is always registered as one piece, and is smaller if that much cannot be pinned. */
static int make(struct hv_engine *engine, struct hv_buffer *buffer)
{
    uint64_t size = buffer->asked;

    if (buffer->device >= 0)
        return fill(engine, buffer, size);
    while (size > engine->max_mr)
        size /= 2;

    int status = fill(engine, buffer, size);

    while (status && (size /= 2) >= HV_MIN_RING)
        status = fill(engine, buffer, size);
    return status;
}

static struct hv_buffer *next_pending(struct hv_engine *engine)
{
    struct hv_buffer *buffer;

    pthread_mutex_lock(&engine->lock);
    TAILQ_FOREACH(buffer, &engine->buffers, entry)
        if (buffer->status == HAUL_PENDING && buffer->conn)
            break;
    pthread_mutex_unlock(&engine->lock);
    return buffer;
}

int64_t hv_buffers_progress(struct hv_engine *engine)
{
    for (struct hv_buffer *buffer; (buffer = next_pending(engine));) {
        int status = make(engine, buffer);

        if (status)
            snprintf(buffer->reason, sizeof(buffer->reason), "%s", hw_error());
        pthread_mutex_lock(&engine->lock);
        buffer->status = status;
        if (buffer->conn)
            hw_conn_wake(buffer->conn);
        pthread_mutex_unlock(&engine->lock);
    }
    return free_unused(engine, hw_now());
}

void hv_buffers_free(struct hv_engine *engine)
{
    free_unused(engine, INT64_MAX);
}

/* With the engine's lock. Lowers `*size` to what the budget allows; to 0 if it allows none. */
static void apply_budget(const struct hv_engine *engine, bool initiator, int device, uint64_t *size)
{
    const struct hv_buffer *buffer;
    uint64_t in_use = 0;

    TAILQ_FOREACH(buffer, &engine->buffers, entry)
        if (buffer->conn && buffer->device == device &&
            (device < 0 || buffer->initiator == initiator))
            in_use += buffer->asked;
    if (device < 0 && in_use >= HOST_BUDGET)
        *size = hw_min(*size, SMALL_RING);
    if (device >= 0 && in_use >= GPU_BUFFERS * *size)
        *size = 0;
}

int hv_buffer_get(struct hw_conn *conn, int device, uint64_t size, struct hv_buffer **out)
{
    struct hv_engine *engine = conn->engine->priv;
    int node = device < 0 ? node_for(engine) : -1;
    struct hv_buffer *buffer;

    pthread_mutex_lock(&engine->lock);
    apply_budget(engine, conn->initiator, device, &size);
    TAILQ_FOREACH(buffer, &engine->buffers, entry)
        if (!buffer->conn && buffer->status >= 0 && buffer->device == device &&
            buffer->asked == size && buffer->node == node)
            break;
    if (!buffer && size && (buffer = calloc(1, sizeof(*buffer)))) {
        *buffer = (struct hv_buffer){
            .status = HAUL_PENDING, .device = device, .node = node, .asked = size};
        TAILQ_INSERT_TAIL(&engine->buffers, buffer, entry);
    }
    if (buffer) {
        buffer->conn = conn;
        buffer->initiator = conn->initiator;
    }
    pthread_mutex_unlock(&engine->lock);
    if (!buffer)
        return size
                   ? hw_no_memory("a staging buffer")
                   : hw_fail(HAUL_ELIMIT, "other peers have all staging buffers of GPU %d", device);
    if (buffer->status == HAUL_PENDING)
        eventfd_write(engine->wake_fd, 1);
    *out = buffer;
    return HAUL_OK;
}

void hv_buffer_put(struct hv_engine *engine, struct hv_buffer **buffer)
{
    if (!*buffer)
        return;
    pthread_mutex_lock(&engine->lock);
    (*buffer)->conn = NULL;
    (*buffer)->freed_at = hw_now();
    pthread_mutex_unlock(&engine->lock);
    *buffer = NULL;
    eventfd_write(engine->wake_fd, 1);
}
