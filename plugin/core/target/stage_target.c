/* The target's end of staging: checks each request, carries it out, and answers. */
#include "plugin/core/target/stage_target.h"

#include <inttypes.h>
#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/core/channel/channel.h"
#include "plugin/core/channel/stage.h"
#include "plugin/core/channel/stage_pages.h"
#include "plugin/core/state/deadline.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/target/access.h"
#include "plugin/core/target/finish.h"
#include "plugin/core/target/relay.h"
#include "plugin/gpu/gpu.h"

/* Requests that are under way at once: one for each slot of a staging buffer. */
#define JOBS HW_MAX_SLOTS
/* The status of a request that was carried out before the pipe restarted. Its answer is good. */
#define REPEATED HAUL_PENDING

/* A request goes through these in order. Each reads, writes or waits for one thing. */
enum phase {
    GET_REQUEST,
    GET_LEASE,
    GET_RANGES,
    GET_FINISH,
    GET_PADDING,
    GET_BOUNCE,
    GET_PAYLOAD,
    WAIT_GPU, /* from here on the request is out of the incoming stream */
    PUT_ANSWER,
    PUT_PADDING,
    PUT_PAYLOAD,
    CONCLUDE, /* from here on it touches no region */
    PUT_OUTCOME,
    PUT_REASON,
};

/* One request that is under way. */
struct job {
    enum phase phase;
    struct hw_request request;
    uint64_t lease; /* with HW_REQUEST_LEASE */
    struct hw_array spans;
    struct hw_pages pages;
    struct hw_array regions; /* of hw_region pointers, each held */
    struct hw_array finish;
    size_t padding;
    int device; /* the GPU that copies its regions, or -1 */
    struct hw_bounce bounce;
    struct hw_relay_payload relayed;
    struct hw_iov_iter iter;
    struct hw_pending_signal pending;
    int status; /* after a failure, a write's bytes are dropped and a read's are zeros */
    char reason[HW_REASON_SIZE];
};

struct target_end {
    struct hw_stage stage;
    struct job jobs[JOBS];
    unsigned first; /* the job to answer next */
    unsigned count; /* how many have arrived whole; the job after those is arriving */
    /* The serials whose finish was carried out, each at its remainder. NULL until one has come. */
    uint32_t *done_serials;
    struct hw_relay relay;
};

static void fail(struct job *job, int status)
{
    if (job->status || status >= 0)
        return;
    job->status = status;
    memset(job->reason, 0, sizeof(job->reason));
    snprintf(job->reason, sizeof(job->reason), "%s", hw_error());
}

static bool is_write(const struct job *job)
{
    return job->request.op == HAUL_WRITE;
}

static bool is_leased(const struct job *job)
{
    return job->request.flags & HW_REQUEST_LEASE;
}

static bool is_paged(const struct job *job)
{
    return job->request.flags & HW_REQUEST_PAGED;
}

static bool request_is_sound(const struct hw_stage *stage, const struct hw_request *request)
{
    const struct hw_lane *lane = stage->io.lane;

    return (request->op == HAUL_WRITE || request->op == HAUL_READ) && request->bytes &&
           request->bytes <= (lane->slots ? lane->slot_size : HW_STAGE_MAX_PAYLOAD) &&
           request->range_count <= HW_STAGE_MAX_RANGES && request->slot < hw_max(lane->slots, 1) &&
           request->finish_length <= HW_STAGE_MAX_FINISH;
}

static int enter_region(struct target_end *end, struct job *job, uint64_t id, struct hw_extent *out)
{
    struct hw_region *region;
    int status = hw_access_region(end->stage.session, id, is_write(job), &region);

    if (status)
        return status;
    *out = region->ref.extent;

    int device = out->device;
    bool pinned = device < 0 && hw_stage_has_slots(&end->stage) &&
                  !(end->stage.io.lane->flags & HW_LANE_HOST_STAGING);

    if (pinned && hw_gpu_pinned(out->address, out->length, &device))
        return hw_fail(HAUL_EINVAL,
                       "host memory that is not pinned cannot pass through the GPU staging buffer");
    if (job->regions.count && pinned && job->bounce.pinned)
        device = job->device; /* any GPU reaches it */
    if (job->regions.count && (device != job->device || pinned != job->bounce.pinned))
        return hw_fail(HAUL_EINVAL, "one request names two kinds of memory");
    job->device = device;
    job->bounce.pinned = pinned;

    struct hw_region **slot = hw_array_insert(&job->regions, job->regions.count, sizeof(void *));

    if (!slot)
        return hw_no_memory("a staged request");
    *slot = region;
    hw_region_ref_hold(&region->ref);
    return HAUL_OK;
}

/*
 * Finds a region among those that the job holds already, if it is the one at `*next`. That spares a
 * search where ranges go through the same regions again and again.
 */
static bool reenter_region(const struct job *job, uint64_t id, size_t *next, struct hw_extent *out)
{
    struct hw_region *const *regions = job->regions.items;
    size_t at = *next < job->regions.count ? *next : 0;

    if (!job->regions.count || regions[at]->ref.extent.id != id)
        return false;
    *out = regions[at]->ref.extent;
    *next = at + 1;
    return true;
}

/* Checks every range before any byte moves, and takes the regions' ids out of `spans`. */
static int check_ranges(struct target_end *end, struct job *job)
{
    struct hw_span *spans = job->spans.items;
    struct hw_extent region = {0};
    uint64_t left = job->request.bytes;
    size_t count = 0;
    size_t next = 0;
    int status = hw_access_check(end->stage.session, job->request.epoch);

    for (uint32_t i = 0; i < job->request.range_count && !status; i++) {
        struct hw_span span = spans[i];

        if (!span.length) {
            if (reenter_region(job, span.address, &next, &region))
                continue;
            status = enter_region(end, job, span.address, &region);
            next = job->regions.count;
        } else if (span.length <= left &&
                   hw_within(span.address, span.length, region.address, region.length)) {
            spans[count++] = span;
            left -= span.length;
        } else {
            status =
                hw_fail(HAUL_ERANGE, "the range %#" PRIx64 "+%" PRIu64 " is outside its region",
                        span.address, span.length);
        }
    }
    job->spans.count = count;
    if (!status && left)
        status = hw_fail(HAUL_ERANGE, "the ranges are shorter than the payload");
    return status;
}

static int check_pages(struct target_end *end, struct job *job)
{
    const struct hw_pages *pages = &job->pages;
    struct hw_extent region = {0};
    int status = hw_access_check(end->stage.session, job->request.epoch);

    if (!status)
        status = hw_pages_get(&job->pages, &job->request, job->spans.items);
    for (uint64_t i = 0; !status && i < pages->plan.seg_count; i++) {
        struct hw_span layer = pages->layers[i];

        if (!i || layer.length != region.id)
            status = enter_region(end, job, layer.length, &region);
        if (!status && !hw_within(layer.address + pages->cover.address, pages->cover.length,
                                  region.address, region.length))
            status = hw_fail(HAUL_ERANGE, "the layer at %#" PRIx64 " is outside its region",
                             layer.address);
    }
    return status;
}

static bool get_request(struct target_end *end, struct job *job)
{
    struct hw_request *request = &job->request;

    if (!hw_io_get(&end->stage.io, request, sizeof(*request)))
        return false;
    if (!request_is_sound(&end->stage, request))
        return hw_stage_violation(&end->stage, "request");

    if (request->serial && !end->done_serials &&
        !(end->done_serials = calloc(HW_STAGE_MAX_SERIALS, sizeof(*end->done_serials)))) {
        hw_conn_fail(end->stage.io.lane->conn, hw_no_memory("a staged request"));
        return false;
    }

    bool repeated = request->serial &&
                    end->done_serials[request->serial % HW_STAGE_MAX_SERIALS] == request->serial;

    job->status = repeated ? REPEATED : HAUL_OK;
    job->device = -1;
    if (!hw_array_reserve(&job->spans, request->range_count, sizeof(struct hw_span)) ||
        !hw_array_reserve(&job->finish, request->finish_length, 1))
        fail(job, hw_no_memory("a staged request"));
    return true;
}

static bool carries_payload(const struct target_end *end, const struct job *job, bool incoming)
{
    return is_write(job) == incoming && !hw_stage_has_slots(&end->stage);
}

/* The memory in this agent's regions that a checked request names. */
static struct hw_iov_iter named_memory(const struct job *job)
{
    if (is_paged(job) && !job->status)
        return hw_iov_iter_cursor(job->pages.cursor, job->pages.plan.segments);
    return hw_iov_iter_spans(job->spans.items, job->spans.count, job->request.bytes);
}

static bool needs_bounce(const struct target_end *end, const struct job *job)
{
    return job->device >= 0 || hw_stage_has_slots(&end->stage);
}

static bool get_bounce(struct target_end *end, struct job *job)
{
    uint64_t bytes = job->request.bytes;

    if (!job->status && needs_bounce(end, job)) {
        int status =
            hw_bounce_get(&end->stage, &job->bounce, job->device, bytes, job->request.slot);

        if (status == HAUL_PENDING)
            return false;
        fail(job, status);
    }
    job->iter =
        job->device >= 0 ? hw_iov_iter_spans(&job->bounce.span, 1, bytes) : named_memory(job);
    return true;
}

static void start_copy(struct target_end *end, struct job *job)
{
    struct hw_stage *stage = &end->stage;
    uint32_t budget =
        hw_gpu_combined_budget(job->request.sm_budget, stage->session->agent->config.sm_budget);

    if (job->device >= 0 && job->bounce.pinned && budget == HW_SM_AUTO) {
        job->relayed = (struct hw_relay_payload){named_memory(job), job->bounce.span, job->device,
                                                 is_write(job)};
        if (hw_relay_start(&end->relay, stage, &job->relayed))
            return;
    }
    fail(job, hw_bounce_start(stage, &job->bounce, named_memory(job), !is_write(job), budget));
}

static bool get_payload(struct target_end *end, struct job *job)
{
    struct hw_stage *stage = &end->stage;
    bool streaming = job->request.flags & HW_REQUEST_STREAMING;

    if (!job->status && is_write(job) && !hw_deadline_is_ahead(stage->session))
        return false;
    if (carries_payload(end, job, true) &&
        !(job->status ? hw_io_get(&stage->io, NULL, job->iter.cursor.left)
                      : hw_io_scatter(&stage->io, &job->iter,
                                      streaming ? HW_COPY_STREAMING : HW_COPY_CACHED))) {
        hw_target_of(stage->session)->has_zcopy |= stage->io.in.zcopy_iter != NULL;
        return false;
    }
    if (!job->status && needs_bounce(end, job))
        start_copy(end, job);
    return true;
}

/* One phase of the arriving job. False if it cannot be finished now. */
static bool receive(struct target_end *end, struct job *job)
{
    struct hw_io *io = &end->stage.io;

    switch (job->phase) {
    case GET_REQUEST:
        return get_request(end, job);
    case GET_LEASE:
        return !is_leased(job) || hw_io_get(io, &job->lease, sizeof(job->lease));
    case GET_RANGES:
        return hw_io_get(io, job->status ? NULL : job->spans.items,
                         job->request.range_count * sizeof(struct hw_span));
    case GET_FINISH:
        if (!hw_io_get(io, job->status ? NULL : job->finish.items, job->request.finish_length))
            return false;
        job->padding = carries_payload(end, job, true)
                           ? hw_stage_padding(io->in.position, job->request.bytes)
                           : 0;
        if (!job->status && is_leased(job))
            fail(job, hw_lease_enter(end->stage.session, job->lease, false));
        if (!job->status)
            fail(job, is_paged(job) ? check_pages(end, job) : check_ranges(end, job));
        return true;
    case GET_PADDING:
        return hw_io_get(io, NULL, job->padding);
    case GET_BOUNCE:
        return get_bounce(end, job);
    default:
        return get_payload(end, job);
    }
}

static void release_job(struct job *job)
{
    struct hw_region **regions = job->regions.items;

    hw_bounce_put(&job->bounce);
    while (job->regions.count)
        hw_region_ref_put(&regions[--job->regions.count]->ref);
}

/*
 * False while notifications that were sent before it are still on their way over the link, the
 * initiator's deadline has passed, or a GPU has yet to apply its signal.
 */
static bool carry_out_finish(struct target_end *end, struct job *job)
{
    struct hw_session *session = end->stage.session;
    struct hw_reader finish = hw_reader_on(job->finish.items, job->request.finish_length);
    uint32_t serial = job->request.serial;

    if (serial && hw_get_int(&finish, 8) > session->link.received)
        return false;
    if (!job->pending.signal && !hw_deadline_is_ahead(session))
        return false;

    int status = hw_target_apply_finish(session, &finish, &job->pending);

    if (status == HAUL_PENDING)
        return false;
    fail(job, status);
    if (serial)
        end->done_serials[serial % HW_STAGE_MAX_SERIALS] = job->status ? 0 : serial;
    return true;
}

size_t hw_stage_list_finishes(const struct hw_stage *stage, uint32_t serials[HW_STAGE_MAX_SERIALS])
{
    const struct target_end *end = (const struct target_end *)stage;
    size_t count = 0;

    for (size_t i = 0; end->done_serials && i < HW_STAGE_MAX_SERIALS; i++)
        if (end->done_serials[i])
            serials[count++] = end->done_serials[i];
    return count;
}

/* With `stop`, it waits only for the copies that have begun. */
static bool poll_gpu(struct target_end *end, struct job *job, bool stop)
{
    int status = job->relayed.running ? hw_relay_poll(&end->relay, &end->stage, &job->relayed, stop)
                                      : hw_bounce_poll(&end->stage, &job->bounce);

    fail(job, status);
    return status != HAUL_PENDING;
}

/* One phase of the oldest job's answer. False if it cannot be finished now. */
static bool answer(struct target_end *end, struct job *job)
{
    struct hw_io *io = &end->stage.io;

    switch (job->phase) {
    case WAIT_GPU:
        if (!poll_gpu(end, job, false))
            return false;
        if (job->status || !carries_payload(end, job, false))
            job->phase = PUT_PAYLOAD; /* the caller steps on to CONCLUDE */
        return true;
    case PUT_ANSWER:
        if (!hw_io_put(io, &(struct hw_answer){0, (uint32_t)job->request.bytes},
                       sizeof(struct hw_answer)))
            return false;
        job->padding = hw_stage_padding(io->out.position, job->request.bytes);
        return true;
    case PUT_PADDING:
        return hw_io_put(io, NULL, job->padding);
    case PUT_PAYLOAD:
        return job->status ? hw_io_put(io, NULL, job->iter.cursor.left)
                           : hw_io_gather(io, &job->iter);
    case CONCLUDE:
        release_job(job);
        return job->status || !job->request.finish_length || carry_out_finish(end, job);
    case PUT_OUTCOME:
        return hw_io_put(io, &(struct hw_answer){job->status < 0 ? (uint32_t)job->status : 0, 0},
                         sizeof(struct hw_answer));
    default:
        return job->status >= 0 || hw_io_put(io, job->reason, sizeof(job->reason));
    }
}

static struct job *arriving(struct target_end *end)
{
    return &end->jobs[(end->first + end->count) % JOBS];
}

static bool receive_job(struct target_end *end)
{
    struct job *job = arriving(end);

    if (end->count == JOBS)
        return false;
    for (; job->phase < WAIT_GPU; job->phase++)
        if (!receive(end, job))
            return false;
    end->count++;
    return true;
}

static bool answer_job(struct target_end *end)
{
    struct job *job = &end->jobs[end->first];

    if (!end->count)
        return false;
    for (; job->phase <= PUT_REASON; job->phase++)
        if (!answer(end, job))
            return false;
    job->phase = GET_REQUEST;
    /*
     * If no other request has begun, the next one reuses this job, whose buffers are in the cache.
     */
    if (end->count > 1 || arriving(end)->phase != GET_REQUEST || end->stage.io.in.done)
        end->first = (end->first + 1) % JOBS;
    end->count--;
    return true;
}

static void target_step(struct hw_stage *stage)
{
    struct target_end *end = (struct target_end *)stage;

    do {
        while (answer_job(end))
            stage->worked = true;
    } while (receive_job(end));
}

static bool has_lost_access(struct hw_stage *stage, const struct job *job)
{
    struct hw_region *const *regions = job->regions.items;

    for (size_t i = 0; i < job->regions.count; i++)
        if (hw_region_is_closed(regions[i]))
            return hw_fail(true, "the target has %s the region",
                           hw_cause_text(hw_region_cause(regions[i])));
    return job->regions.count &&
           (hw_access_check(stage->session, job->request.epoch) ||
            (is_leased(job) && hw_lease_check(stage->session->agent, job->lease)));
}

bool hw_stage_drop_revoked(struct hw_stage *stage)
{
    bool clear = true;

    for (; stage; stage = stage->next) {
        struct target_end *end = (struct target_end *)stage;

        for (struct job *job = end->jobs; job < end->jobs + JOBS; job++) {
            if (!has_lost_access(stage, job))
                continue;
            fail(job, HAUL_EREVOKED);
            hw_io_cancel_zcopy(&stage->io, &job->iter);
            clear &= poll_gpu(end, job, true);
            hw_session_schedule(stage->session);
        }
    }
    return clear;
}

void hw_stage_pause_overdue(struct hw_session *session)
{
    struct hw_target *target = hw_target_of(session);
    struct hw_channel *channel;

    if (hw_deadline_holds(session, hw_now()))
        return;
    target->has_zcopy = false;
    FOR_EACH_CHANNEL(channel, session)
        for (unsigned i = 0; i < HW_MAX_LANES; i++)
            for (struct hw_stage *stage = channel->lane_queues[i].stage; stage; stage = stage->next)
                hw_io_pause(&stage->io);
}

static bool target_is_busy(const struct hw_stage *stage)
{
    const struct target_end *end = (const struct target_end *)stage;

    return end->count || end->jobs[end->first].phase != GET_REQUEST || stage->io.in.done;
}

static bool target_stop(struct hw_stage *stage)
{
    struct target_end *end = (struct target_end *)stage;
    bool stopped = true;

    for (int i = 0; i < JOBS; i++)
        stopped &= poll_gpu(end, &end->jobs[i], true);
    if (end->jobs[end->first].pending.signal && !carry_out_finish(end, &end->jobs[end->first]))
        return false;
    return stopped;
}

static bool target_restart(struct hw_stage *stage)
{
    struct target_end *end = (struct target_end *)stage;

    if (!target_stop(stage))
        return false;
    for (struct job *job = end->jobs; job < end->jobs + JOBS; job++) {
        release_job(job);
        job->phase = GET_REQUEST;
    }
    end->count = 0;
    return true;
}

static void target_trim(struct hw_stage *stage)
{
    struct target_end *end = (struct target_end *)stage;

    for (struct job *job = end->jobs; job < end->jobs + JOBS; job++) {
        release_job(job);
        hw_array_free(&job->spans);
        hw_array_free(&job->pages.segs);
        hw_array_free(&job->regions);
        hw_array_free(&job->finish);
    }
}

static void target_free(struct hw_stage *stage)
{
    target_trim(stage);
    free(((struct target_end *)stage)->done_serials);
    free(stage);
}

struct hw_stage *hw_stage_target_new(void)
{
    static const struct hw_stage_role role = {target_step,    target_is_busy, target_stop,
                                              target_restart, target_trim,    target_free};
    struct target_end *end = calloc(1, sizeof(*end));

    if (!end)
        return NULL;
    end->stage.role = &role;
    return &end->stage;
}
