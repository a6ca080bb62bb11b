/* Finds and reads a counter, and polls counters for the streams and rounds that wait for them. */
#include "plugin/core/state/counter.h"

#include "plugin/base/error.h"
#include "plugin/core/state/region.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"

/* The longest sleep of the loop while a waiter busy-polls, if the option `spin` lets it sleep. */
#define BUSY_POLL_SLACK (20 * HW_US)

int hw_counter_open(struct hw_agent *agent, const void *address, struct hw_counter *counter)
{
    counter->address = (uintptr_t)address;
    if (counter->address % sizeof(uint64_t))
        return hw_fail(HAUL_EINVAL, "the counter at %p is not aligned to 8 bytes", address);

    struct hw_region_ref *ref =
        hw_region_table_by_range(&agent->regions, counter->address, sizeof(uint64_t), false);

    if (!ref)
        return hw_fail(HAUL_ERANGE, "the counter at %p lies in no registered region", address);
    counter->region = hw_region_of(&ref->extent);
    return HAUL_OK;
}

void hw_counter_close(struct hw_counter *counter)
{
    hw_region_ref_put(&counter->region->ref);
}

static int check_open(const struct hw_counter *counter)
{
    if (!hw_region_is_closed(counter->region))
        return HAUL_OK;
    if (hw_region_is_deregistered(counter->region))
        return hw_fail(HAUL_EREVOKED, "the counter's region is deregistered");
    return hw_fail(HAUL_EREVOKED, "the program has %s the counter's region",
                   hw_cause_text(hw_region_cause(counter->region)));
}

/*
 * Counts a read by the GPU, which a revocation waits for. That closes the region and then reads the
 * count, so one of the two sees the other.
 */
static int begin_gpu_read(const struct hw_counter *counter)
{
    counter->region->gpu_users++;

    int status = check_open(counter);

    if (!status)
        status = hw_region_verify(counter->region, false);
    if (status)
        counter->region->gpu_users--;
    return status;
}

static int read_on_gpu(const struct hw_counter *counter, uint64_t *value)
{
    int status = begin_gpu_read(counter);

    if (status)
        return status;
    status = hw_gpu_counter_read(counter->region->ref.extent.device, counter->address, value);
    counter->region->gpu_users--;
    return status;
}

/* The region's lock keeps a deregistration from returning while the counter is being read. */
int hw_counter_read(const struct hw_counter *counter, uint64_t *value)
{
    struct hw_region *region = counter->region;

    if (region->ref.extent.memory == HAUL_MEMORY_CUDA)
        return read_on_gpu(counter, value);
    pthread_mutex_lock(&region->lock);
    int status = check_open(counter);

    if (!status)
        *value = __atomic_load_n((uint64_t *)hw_pointer(counter->address), __ATOMIC_ACQUIRE);
    pthread_mutex_unlock(&region->lock);
    return status;
}

int hw_counter_waiter_open(struct hw_agent *agent, const void *address,
                           struct hw_counter_waiter *waiter)
{
    struct hw_counter *counter = &waiter->counter;
    int status = hw_counter_open(agent, address, counter);

    if (status || counter->region->ref.extent.device < 0)
        return status;
    status = begin_gpu_read(counter);
    if (!status) {
        status = hw_gpu_watch_open(counter->region->ref.extent.device, counter->address,
                                   &waiter->gpu_watch);
        counter->region->gpu_users -= status != HAUL_OK;
    }
    if (status)
        hw_counter_close(counter);
    return status;
}

/* Returns false while the GPU may still read the counter. */
static bool try_to_close(struct hw_counter_waiter *waiter)
{
    if (waiter->gpu_watch && !hw_gpu_watch_close(waiter->gpu_watch))
        return false;
    if (waiter->gpu_watch)
        waiter->counter.region->gpu_users--;
    hw_counter_close(&waiter->counter);
    return true;
}

void hw_counter_waiter_close(struct hw_counter_waiter *waiter)
{
    while (!try_to_close(waiter))
        nanosleep(&(struct timespec){.tv_nsec = HW_STREAM_POLL_INTERVAL}, NULL);
}

int hw_counter_waiter_test(const struct hw_counter_waiter *waiter, uint64_t *value)
{
    const struct hw_counter *counter = &waiter->counter;
    int status = waiter->gpu_watch ? check_open(counter) : hw_counter_read(counter, value);

    if (status)
        return status;
    if (waiter->gpu_watch)
        return hw_gpu_watch_poll(waiter->gpu_watch, waiter->value, value);
    return *value >= waiter->value ? HAUL_OK : HAUL_PENDING;
}

void hw_counter_waiter_start(struct hw_agent *agent, struct hw_counter_waiter *waiter)
{
    struct hw_counter_waiters *all = &agent->counter_waiters;

    pthread_mutex_lock(&all->lock);
    LIST_INSERT_HEAD(&all->list, waiter, entry);

    bool stopped = all->stopped;

    pthread_mutex_unlock(&all->lock);
    if (stopped)
        hw_counter_waiters_stop(agent);
    hw_poller_schedule(agent, &all->poller, 0);
}

bool hw_counter_waiters_poll(struct hw_agent *agent, int64_t now, int64_t *due)
{
    struct hw_counter_waiters *all = &agent->counter_waiters;
    struct hw_counter_waiter *next;
    bool busy_polls = false;
    bool ended = false;

    pthread_mutex_lock(&all->lock);
    for (struct hw_counter_waiter *waiter = LIST_FIRST(&all->list); waiter; waiter = next) {
        next = LIST_NEXT(waiter, entry);
        busy_polls |= waiter->busy_polls;
        if (waiter->gpu_watch && now - waiter->polled_at < HW_STREAM_POLL_INTERVAL)
            continue;
        waiter->polled_at = now;
        waiter->is_over = waiter->is_over || waiter->poll(waiter, now);
        if (waiter->is_over && try_to_close(waiter)) {
            LIST_REMOVE(waiter, entry);
            waiter->end(waiter);
            ended = true;
        }
    }
    if (!LIST_EMPTY(&all->list))
        *due = busy_polls ? now : now + HW_STREAM_POLL_INTERVAL;
    pthread_mutex_unlock(&all->lock);
    all->poller.slack_ns = busy_polls ? BUSY_POLL_SLACK : HW_STREAM_POLL_SLACK;
    return ended || (busy_polls && agent->config.spin_ns);
}

void hw_counter_waiters_stop(struct hw_agent *agent)
{
    struct hw_counter_waiters *all = &agent->counter_waiters;
    struct hw_counter_waiter *next;

    pthread_mutex_lock(&all->lock);
    all->stopped = true;
    for (struct hw_counter_waiter *waiter = LIST_FIRST(&all->list); waiter; waiter = next) {
        next = LIST_NEXT(waiter, entry);
        hw_counter_waiter_close(waiter);
        waiter->end(waiter);
    }
    LIST_INIT(&all->list);
    pthread_mutex_unlock(&all->lock);
}
