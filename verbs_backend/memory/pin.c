/* Registers one region with rails: the calls of the devices, and their order. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "plugin/base/workqueue.h"
#include "plugin/gpu/gpu.h"
#include "verbs_backend/memory/mem.h"

/* Below this, a thread costs more than the registration that it would make. */
#define WORTH_A_THREAD (16 * HW_MIB)

/* One export serves all rails and pieces, since each may take its own part of the GPU's BAR. */
struct source {
    struct hv_mem *mem;
    int fd; /* the dma-buf, or -1 */
    uint64_t start;
    char no_dmabuf[HV_REASON_SIZE];
};

struct attempt {
    const struct source *source;
    const struct hv_rail *rail;
    struct hw_work work;
    int error; /* the errno of a failure */
    char reason[2 * HV_REASON_SIZE];
};

/* libibverbs drops the wish for relaxed ordering where the device or the kernel lacks it. */
static unsigned access_of(const struct hv_rail *rail, const struct hw_extent *region)
{
    unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;

    if (region->flags & HAUL_REGION_READ_ONLY)
        return access;
    access |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    return rail->device.atomic_cap ? access | IBV_ACCESS_REMOTE_ATOMIC : access;
}

static struct ibv_mr *pin_piece(struct attempt *attempt, uint64_t address, uint64_t length,
                                unsigned access)
{
    const struct source *source = attempt->source;
    const struct hv_rail *rail = attempt->rail;
    struct ibv_mr *mr = NULL;
    char hint[96];

    if (source->fd >= 0)
        mr = hv_api.ibv_reg_dmabuf_mr(rail->pd, address - source->start, length, address,
                                      source->fd, (int)access);
    if (mr)
        return mr;
    if (source->fd >= 0)
        hw_set_error("%m");
    else
        hw_set_error("%s", source->no_dmabuf);
    /* With nvidia-peermem loaded, the plain call takes GPU addresses. */
    mr = hv_api.ibv_reg_mr_iova2(rail->pd, hw_pointer(address), length, address, access);
    if (mr)
        return mr;
    attempt->error = errno ? errno : EIO;
    if (source->mem->extent.device >= 0)
        hw_set_error("%s cannot register GPU memory through dma-buf (%s) or nvidia-peermem (%m)",
                     rail->name, hw_error());
    else
        hw_set_error("%s cannot register %" PRIu64 " bytes: %m%s", rail->name, length,
                     hv_memlock_hint(errno, hint, sizeof(hint)));
    snprintf(attempt->reason, sizeof(attempt->reason), "%s", hw_error());
    return NULL;
}

void hv_unpin(struct hv_mem *mem, unsigned rail)
{
    mem->keys.rails &= ~(1u << rail);
    for (size_t at = rail; at < hv_keys_count(&mem->keys); at += mem->keys.rail_count) {
        struct ibv_mr **mr = &mem->mrs[at];

        if (*mr && (errno = hv_api.ibv_dereg_mr(*mr)))
            hw_log(HAUL_LOG_ERROR, "verbs: cannot deregister memory: %m");
        *mr = NULL;
    }
}

static void pin_rail(struct attempt *attempt)
{
    struct hv_mem *mem = attempt->source->mem;
    uint64_t address = mem->extent.address;
    uint64_t end = address + mem->extent.length;

    for (size_t at = attempt->rail->index; at < hv_keys_count(&mem->keys);
         at += mem->keys.rail_count) {
        uint64_t length = hw_min(end - address, hv_piece_left(&mem->keys, address));

        mem->mrs[at] =
            length ? pin_piece(attempt, address, length, access_of(attempt->rail, &mem->extent))
                   : pin_piece(attempt, mem->extent.address, 1, IBV_ACCESS_REMOTE_READ);
        if (!mem->mrs[at]) {
            hv_unpin(mem, attempt->rail->index);
            return;
        }
        mem->keys.table[at] = mem->mrs[at]->lkey;
        mem->rkeys[at] = mem->mrs[at]->rkey;
        address += length;
    }
    mem->keys.rails |= 1u << attempt->rail->index;
}

static void export_dmabuf(struct source *source)
{
    const struct hw_extent *region = &source->mem->extent;
    uint64_t page = sysconf(_SC_PAGESIZE);

    source->start = region->address - region->address % page;
    if (!hw_gpu_dmabuf(region->device, source->start,
                       hw_round_up(region->address + region->length, page) - source->start,
                       &source->fd))
        return;
    source->fd = -1;
    snprintf(source->no_dmabuf, sizeof(source->no_dmabuf), "%s", hw_error());
}

static void work(struct hw_workqueue *queue, struct hw_work *item)
{
    pthread_mutex_unlock(queue->lock);
    pin_rail(HW_CONTAINER(item, struct attempt, work));
    pthread_mutex_lock(queue->lock);
}

/* Without `threads`, or if none can start, the caller registers with one rail after another. */
static void pin_side_by_side(struct attempt *attempts, unsigned count, bool threads)
{
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct hw_workqueue queue;

    hw_workqueue_init(&queue, &lock, "haul-pin", threads && count > 1 ? count : 0);
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < count; i++)
        hw_work_add(&queue, &attempts[i].work, false);
    hw_workqueue_wake(&queue, count);
    pthread_mutex_unlock(&lock);
    hw_workqueue_stop(&queue);
}

bool hv_pin(struct hv_mem *mem, uint32_t rails, uint32_t near)
{
    struct source source = {.mem = mem, .fd = -1};
    struct attempt attempts[HV_MAX_RAILS];
    const uint32_t groups[] = {rails & near, rails & ~near};
    unsigned count = 0;
    bool all = true;

    for (size_t k = 0; k < HW_COUNT(groups); k++)
        for (uint32_t left = groups[k]; left; left &= left - 1)
            attempts[count++] =
                (struct attempt){&source, mem->engine->rails[__builtin_ctz(left)], {work}};
    if (!count)
        return true;
    if (mem->extent.device >= 0)
        export_dmabuf(&source);
    /* The nearest goes alone. It faults the pages in, and is first to what a limit allows. */
    pin_rail(attempts);
    pin_side_by_side(attempts + 1, count - 1, mem->extent.length >= WORTH_A_THREAD);
    if (source.fd >= 0)
        close(source.fd);
    while (count--) {
        if (!attempts[count].error)
            continue;
        hw_set_error("%s", attempts[count].reason);
        mem->ran_short |= attempts[count].error == ENOMEM || attempts[count].error == EPERM;
        all = false;
    }
    return all;
}
