/* Serves an initiator's requests: fills, watches, checks and revokes the memory that it writes. */
#include "tools/info/target.h"

#include <inttypes.h>
#include <sched.h>

#include "tools/info/budget.h"
#include "tools/info/content.h"
#include "tools/info/gpu.h"

#define COUNTER_ROOM 4096

struct job {
    const struct facts *request;
    uint64_t bytes, seed;
    struct facts answer;
    uint64_t awaited; /* the counter's value that the CPU waits for once it has answered; or 0 */
};

static haul_region_t publish(const struct target *target, const struct pool *pool, const char *name)
{
    const struct haul_region_params params = {sizeof(params), 0, pool->base, pool->size, name};
    haul_region_t region;

    must(haul->region_register(target->agent, &params, &region), "register memory");
    return region;
}

void target_open(struct target *target, haul_agent_t agent, enum memory memory, int gpu)
{
    const uint64_t zero = 0;

    *target = (struct target){agent, pool_open(memory, gpu, TARGET_BYTES + COUNTER_ROOM),
                              pool_open(memory, gpu, SPAN_BYTES)};
    if (on_gpu(memory)) {
        gpu_open(agent, gpu);
        cuda_copy(gpu, target->pool.base + TARGET_BYTES, &zero, sizeof(zero));
    } else {
        *(uint64_t *)(target->pool.base + TARGET_BYTES) = zero;
    }
    publish(target, &target->pool, TARGET_REGION);
}

void target_keep_busy(const struct target *target, bool busy)
{
    if (on_gpu(target->pool.memory) && busy)
        gpu_keep_busy(target->pool.base + 3 * SPAN_BYTES, SPAN_BYTES);
    else if (on_gpu(target->pool.memory))
        gpu_finish();
}

static void answer_wrong(struct job *job, uint64_t offset)
{
    if (offset != ALL_RIGHT)
        note_number(&job->answer, "wrong", offset);
}

static void fill(struct target *target, struct job *job)
{
    content_fill(&target->pool, 0, job->bytes, job->seed);
}

static void compare(struct target *target, struct job *job)
{
    answer_wrong(job, content_compare(&target->pool, 0, job->bytes, job->seed));
}

static void watch(struct target *target, struct job *job)
{
    const char *counter = target->pool.base + TARGET_BYTES;
    uint64_t value;

    must(haul->counter_read(target->agent, counter, &value), "read a counter");
    note_number(&job->answer, "value", ++value);
    target->bytes = job->bytes;
    target->seed = job->seed;
    target->awaits_signal = !*noted(job->request, "notification");
    if (on_gpu(target->pool.memory))
        gpu_watch(&target->pool, job->bytes, job->seed, target->awaits_signal ? counter : NULL,
                  value, TARGET_SHARE * test_seconds);
    else if (target->awaits_signal)
        job->awaited = value;
}

/* Polls the counter itself, as a program may, so that no call of the library comes in between. */
static void watch_with_cpu(struct target *target, uint64_t value)
{
    const uint64_t *counter = (const uint64_t *)(target->pool.base + TARGET_BYTES);
    double deadline = now() + TARGET_SHARE * test_seconds;

    target->gave_up = false;
    while (!target->gave_up && __atomic_load_n(counter, __ATOMIC_ACQUIRE) < value) {
        sched_yield();
        target->gave_up = now() > deadline;
    }
    target->wrong = content_compare(&target->pool, 0, target->bytes, target->seed);
}

static void arrived(struct target *target, struct job *job)
{
    if (on_gpu(target->pool.memory)) {
        struct kernel_board board = gpu_finish();

        target->gave_up = board.gave_up;
        target->wrong = board.wrong ? (board.wrong - 1) * sizeof(uint64_t) : ALL_RIGHT;
    } else if (!target->awaits_signal) {
        target->gave_up = false;
        target->wrong = content_compare(&target->pool, 0, target->bytes, target->seed);
    }
    if (target->gave_up)
        note(&job->answer, "reason", "the target waited %.1f s in vain for the %s",
             TARGET_SHARE * test_seconds, target->awaits_signal ? "signal" : "notification");
    else
        answer_wrong(job, target->wrong);
}

static void busy(struct target *target, struct job *job)
{
    target_keep_busy(target, true);
}

static void rest(struct target *target, struct job *job)
{
    target_keep_busy(target, false);
}

/* Returns whether the lease is revoked, or else the spare memory deregistered. */
static bool take_away(struct target *target, struct job *job, bool lease)
{
    double seconds = TARGET_SHARE * test_seconds, deadline = now() + seconds;
    int status = HAUL_OK;

    if (lease)
        status = haul->lease_revoke(target->agent, target->lease, (int64_t)(seconds * 1e6));
    while (!lease && target->spare_region) {
        status = haul->region_deregister(target->spare_region);
        if (!status)
            target->spare_region = 0;
        else if (status != HAUL_EBUSY || now() > deadline)
            break;
    }
    if (status)
        note(&job->answer, "reason", "the target cannot %s: %s",
             lease ? "revoke a lease" : "deregister", haul->last_error());
    return !status;
}

static void offer(struct target *target, struct job *job)
{
    const struct haul_lease_params params = {sizeof(params), .duration_us = HAUL_FOREVER};

    if (!take_away(target, job, false))
        return;
    target->bytes = job->bytes;
    target->seed = job->seed;
    /* The pattern waits here, since copying it is quicker than making it. */
    fill(target, job);
    note(&job->answer, "name", "spare %" PRIu64, ++target->offers);
    target->spare_region = publish(target, &target->spare, noted(&job->answer, "name"));
    if (!*noted(job->request, "lease"))
        return;
    must(haul->lease_open(target->agent, &params, &target->lease), "open a lease");
    note_number(&job->answer, "lease", target->lease);
}

static void revoke_spare(struct target *target, struct job *job)
{
    if (take_away(target, job, *noted(job->request, "lease")))
        content_copy(&target->spare, &target->pool, target->bytes);
}

static void recompare(struct target *target, struct job *job)
{
    answer_wrong(job, content_compare(&target->spare, 0, target->bytes, target->seed));
}

bool target_obey(struct target *target, haul_peer_t peer, const struct facts *request)
{
    static const struct {
        const char *name;
        void (*run)(struct target *, struct job *);
    } actions[] = {{"arrived", arrived}, {"fill", fill},           {"compare", compare},
                   {"watch", watch},     {"busy", busy},           {"rest", rest},
                   {"offer", offer},     {"revoke", revoke_spare}, {"recompare", recompare}};
    struct job job = {request, noted_number(request, "bytes"), noted_number(request, "seed")};

    for (size_t i = 0; i < COUNT(actions); i++) {
        if (!same(noted(request, "do"), actions[i].name))
            continue;
        if (job.bytes > SPAN_BYTES)
            note(&job.answer, "reason", "the request is larger than the target's memory");
        else
            actions[i].run(target, &job);
        note_number(&job.answer, "serial", noted_number(request, "serial"));
        facts_notify(peer, &job.answer);
        if (job.awaited)
            watch_with_cpu(target, job.awaited);
        return true;
    }
    return false;
}
