#include "plugin/core/counter.h"

#include <inttypes.h>

#include "plugin/base/error.h"
#include "plugin/core/revoke.h"
#include "plugin/gpu/gpu.h"

/* A signal wakes a waiter at once. A NIC's atomic does not, nor does a plain write. */
#define SILENT_NAP HW_MS
#define NAP (100 * HW_MS)

int hw_counter_open(struct hw_agent *agent, const void *address, struct hw_counter *counter)
{
    counter->address = (uintptr_t)address;
    if (counter->address % sizeof(uint64_t))
        return hw_fail(HAUL_EINVAL, "the counter at %p is not aligned to 8 bytes", address);

    struct hw_area *area =
        hw_table_by_range(&agent->regions, counter->address, sizeof(uint64_t), false);

    if (!area)
        return hw_fail(HAUL_ERANGE, "the counter at %p lies in no registered region", address);
    counter->region = hw_region_of(&area->extent);
    return HAUL_OK;
}

void hw_counter_close(struct hw_counter *counter)
{
    hw_area_put(&counter->region->area);
}

/* The region's lock keeps a deregistration from returning in the middle of it. */
int hw_counter_read(const struct hw_counter *counter, uint64_t *value)
{
    struct hw_region *region = counter->region;
    int status = HAUL_OK;

    pthread_mutex_lock(&region->lock);
    if (region->revoked)
        status = hw_fail(HAUL_EREVOKED, "the counter's region is deregistered");
    else if (region->area.extent.memory == HAUL_MEMORY_CUDA)
        status = hw_gpu_counter_read(region->area.extent.device, counter->address, value);
    else
        *value = __atomic_load_n((uint64_t *)hw_pointer(counter->address), __ATOMIC_ACQUIRE);
    pthread_mutex_unlock(&region->lock);
    return status;
}

struct goal {
    const struct hw_counter *counter;
    uint64_t value;
    int status;
};

static bool is_reached(void *arg)
{
    struct goal *goal = arg;
    uint64_t value = 0;

    if (goal->status == HAUL_PENDING) {
        goal->status = hw_counter_read(goal->counter, &value);
        if (!goal->status && value < goal->value)
            goal->status =
                hw_agent_check_open(goal->counter->region->agent) ? HAUL_ESTATE : HAUL_PENDING;
    }
    return goal->status != HAUL_PENDING;
}

int hw_counter_wait(const struct hw_counter *counter, uint64_t value, int64_t timeout_ns)
{
    struct hw_agent *agent = counter->region->agent;
    struct goal goal = {counter, value, HAUL_PENDING};

    /* A lane that signals silently can be set up during the wait, so the nap is chosen anew. */
    for (int64_t left = timeout_ns, start = hw_now();; left = timeout_ns - (hw_now() - start)) {
        int64_t slice = left <= 0 ? 0 : left < NAP ? left : NAP;
        struct hw_wait wait = {is_reached, &goal, slice, NULL,
                               agent->silent_signals ? SILENT_NAP : 0};

        if (hw_wait(agent, &wait) || slice == left || left <= 0)
            return goal.status;
    }
}

int hw_counter_signal(struct hw_session *session, uint32_t epoch, uint64_t region_id,
                      uint64_t address, uint64_t value, bool add)
{
    struct hw_region *region;
    int status = hw_access_check(session, epoch);

    if (!status)
        status = hw_access_region(session, region_id, true, &region);
    if (status)
        return status;

    const struct hw_extent *extent = &region->area.extent;
    uint64_t *counter = hw_pointer(address);

    if (address % sizeof(*counter) ||
        !hw_within(address, sizeof(*counter), extent->address, extent->length))
        return hw_fail(HAUL_ERANGE,
                       "the counter at %#" PRIx64 " is misaligned or out of its region", address);
    if (extent->memory == HAUL_MEMORY_CUDA)
        status = hw_gpu_counter_apply(extent->device, address, value, add);
    else if (add)
        __atomic_fetch_add(counter, value, __ATOMIC_RELEASE);
    else
        __atomic_store_n(counter, value, __ATOMIC_RELEASE);
    hw_wake(session->agent);
    return status;
}

int hw_conn_signal(struct hw_conn *conn, uint64_t region_id, uint64_t address, uint64_t value,
                   bool add)
{
    struct hw_session *session = hw_session_of(conn);

    if (session->outbound)
        return hw_fail(HAUL_EDENIED, "only a target takes signals");
    return hw_counter_signal(session, session->target.epoch, region_id, address, value, add);
}
