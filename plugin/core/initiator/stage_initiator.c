/* The initiator's end of staging: sends requests, and reads their answers. */
#include "plugin/core/initiator/stage_initiator.h"

#include "plugin/base/error.h"
#include "plugin/core/channel/stage.h"
#include "plugin/core/channel/stage_pages.h"
#include "plugin/core/initiator/finish.h"
#include "plugin/core/initiator/stage_pick.h"
#include "plugin/core/initiator/stage_state.h"
#include "plugin/core/state/deadline.h"

/* No more pinned buffers are taken while the writes or the reads that hold one weigh this much. */
#define PINNED_LOAD (6 * HW_MIB)

static enum hw_priority priority_of(const struct job *job)
{
    return job->inflight->part->xfer->post.priority;
}

/* A job passes those of a lower priority that have not begun, unless they were passed enough. */
static void enqueue(struct initiator_end *end, struct job *job)
{
    struct job *ahead = TAILQ_LAST(&end->unsent, jobs);

    while (ahead && !ahead->begun && priority_of(ahead) > priority_of(job) &&
           ahead->passed < MAX_LOAD) {
        ahead->passed += job->load;
        ahead = TAILQ_PREV(ahead, jobs, entry);
    }
    if (ahead)
        TAILQ_INSERT_AFTER(&end->unsent, ahead, job, entry);
    else
        TAILQ_INSERT_HEAD(&end->unsent, job, entry);
}

void hw_stage_post(struct hw_stage *stage, struct hw_inflight *inflight)
{
    struct initiator_end *end = (struct initiator_end *)stage;
    struct job *job = TAILQ_FIRST(&end->spare);
    bool bounced =
        inflight->part->plan.local[0]->memory == HAUL_MEMORY_CUDA || hw_stage_has_slots(stage);

    if (job) {
        TAILQ_REMOVE(&end->spare, job, entry);
    } else if (!(job = malloc(sizeof(*job)))) {
        hw_batch_done(&inflight->batch, hw_no_memory("a staged batch"));
        return;
    }
    *job = (struct job){.inflight = inflight,
                        .bytes = inflight->bytes,
                        .load = hw_max(inflight->bytes, bounced ? HW_MIB : MIN_LOAD),
                        .bounced = bounced};
    if (hw_stage_has_slots(stage)) {
        job->slot = (unsigned)__builtin_ctz(~end->slots);
        end->slots |= 1u << job->slot;
        end->write_slots &= ~(1u << job->slot);
        end->write_slots |= (unsigned)inflight->batch.write << job->slot;
    }
    if (crosses_network(stage))
        job->stamp = hw_window_send(&end->first->window, job->load, hw_now());
    enqueue(end, job);
    stage->io.lane->wanted = true;
    end->count++;
    end->load += job->load;
}

static void complete(struct initiator_end *end, struct jobs *list, struct job *job, int status)
{
    if (job->inflight)
        hw_batch_done(&job->inflight->batch, status);
    hw_bounce_put(&job->bounce);
    TAILQ_REMOVE(list, job, entry);
    TAILQ_INSERT_HEAD(&end->spare, job, entry);
    if (!--end->count)
        end->stage.io.lane->breaking_since = 0;
    end->load -= job->load;
    if (crosses_network(&end->stage))
        hw_window_end(&end->first->window, job->load);
    end->slots &= ~(1u << job->slot);
    end->stage.worked = true;
}

static int start_gpu(struct initiator_end *end, struct job *job)
{
    const struct hw_batch *batch = &job->inflight->batch;

    return hw_bounce_start(&end->stage, &job->bounce,
                           hw_iov_iter_cursor(batch->cursor, batch->segments), batch->write,
                           batch->sm_budget);
}

static int get_bounce(struct initiator_end *end, struct job *job)
{
    const struct hw_plan *plan = &job->inflight->part->plan;

    job->bounce.peer_device = plan->remote[0]->device;
    return hw_bounce_get(&end->stage, &job->bounce, plan->local[0]->device, job->bytes, job->slot);
}

/* Only the target's answer can tell that such a job has stopped, or what became of it. */
static bool needs_answer(const struct job *job)
{
    return job->begun && job->inflight->batch.write;
}

/*
 * Gets a job ready to leave. HAUL_PENDING while it waits for a buffer, or the GPU gathers for it.
 * `pinned` is the load of the jobs before it that hold a buffer.
 *
 * A pinned buffer is held only while its bytes enter or leave the pipe, and not while they travel.
 * So a long path needs no more of them, and a write that is sent again is gathered again.
 */
static int prepare(struct initiator_end *end, struct job *job, uint64_t pinned)
{
    const struct hw_batch *batch = &job->inflight->batch;
    const char *refused = end->stage.io.lane->refused;
    int status = hw_bounce_poll(&end->stage, &job->bounce);

    if (status)
        return status;
    if (batch->aborted && !needs_answer(job))
        return hw_fail(HAUL_ECANCELED, "it was cancelled");
    if (refused && !needs_answer(job))
        return hw_fail(HAUL_ENOPATH, "%s", refused);
    if (!job->bounced || hw_bounce_is_held(&job->bounce))
        return HAUL_OK;
    if (!hw_stage_has_slots(&end->stage) && (!batch->write || pinned >= PINNED_LOAD))
        return batch->write ? HAUL_PENDING : HAUL_OK;
    status = get_bounce(end, job);
    if (status || !batch->write)
        return status;
    status = start_gpu(end, job);
    return status ? status : HAUL_PENDING;
}

static void prepare_unsent(struct initiator_end *end)
{
    uint64_t pinned = 0;
    struct job *next;

    for (struct job *job = TAILQ_FIRST(&end->unsent); job; job = next) {
        next = TAILQ_NEXT(job, entry);
        if (!end->sending || job != TAILQ_FIRST(&end->unsent))
            job->status = prepare(end, job, pinned);
        if (job->status >= 0)
            pinned += hw_bounce_is_held(&job->bounce) ? job->load : 0;
        else if (needs_answer(job))
            hw_conn_fail(end->stage.io.lane->conn, job->status);
        else
            complete(end, &end->unsent, job, job->status);
    }
}

static uint32_t put_ranges(struct hw_span *ranges, struct hw_cursor at)
{
    struct hw_span *next = ranges;
    uint32_t region = UINT32_MAX;
    struct hw_seg seg;

    while (hw_cursor_next(&at, UINT64_MAX, &seg)) {
        if (seg.remote_index != region) {
            region = seg.remote_index;
            *next++ = (struct hw_span){at.plan->remote[region]->id, 0};
        }
        *next++ = (struct hw_span){seg.remote, seg.length};
    }
    return (uint32_t)(next - ranges);
}

static bool sends_payload(const struct initiator_end *end, const struct job *job)
{
    return job->inflight->batch.write && !hw_stage_has_slots(&end->stage);
}

/* Where the frames that were sent so far end. A peer on this host is known to have read them. */
static uint64_t link_position(struct nt_link *link)
{
    pthread_mutex_lock(&link->lock);
    uint64_t position = nt_link_is_local(link) ? 0 : link->wanted;

    pthread_mutex_unlock(&link->lock);
    return position;
}

/*
 * The preamble is all that precedes the payload: the request, its spans, the finish and the
 * padding.
 */
static int build_preamble(struct initiator_end *end, struct job *job)
{
    const struct hw_inflight *inflight = job->inflight;
    const struct hw_xfer *xfer = inflight->part->xfer;
    uint32_t paged = hw_pages_size(&inflight->batch);
    size_t head = sizeof(struct hw_request) + (xfer->post.lease ? sizeof(xfer->post.lease) : 0);
    size_t room = head + (paged ? paged : 2 * inflight->batch.segments) * sizeof(struct hw_span) +
                  HW_STAGE_MAX_FINISH + HW_CACHE_LINE;

    if (!hw_array_reserve(&end->preamble, room, 1))
        return hw_no_memory("a staged batch");
    if (inflight->batch.write || inflight->carries_finish) {
        int64_t now = inflight->bytes < MIN_LOAD ? xfer->post.time : hw_now();

        hw_deadline_renew(end->stage.session, now);
        nt_link_heartbeat(&end->stage.session->link, now);
    }

    struct hw_request *request = end->preamble.items;
    struct hw_span *ranges = (struct hw_span *)((uint8_t *)request + head);
    uint32_t count = paged ? paged : put_ranges(ranges, inflight->batch.cursor);
    size_t length = head + count * sizeof(struct hw_span);
    struct hw_writer finish = hw_writer_on((uint8_t *)request + length, HW_STAGE_MAX_FINISH);
    uint8_t form = paged ? hw_pages_put(ranges, &inflight->batch.cursor) : 0;

    if (inflight->carries_finish && end->stage.io.lane->flags & HW_LANE_RESTARTS) {
        while (!job->serial)
            job->serial = ++end->serial;
        hw_put_int(&finish, link_position(&end->stage.session->link), 8);
    }
    if (inflight->carries_finish) {
        hw_finish_put(xfer, &finish);
        hw_put(&finish, xfer->post.message, xfer->post.message_length);
    }
    *request = (struct hw_request){
        .op = inflight->batch.write ? HAUL_WRITE : HAUL_READ,
        .flags = hw_copy_mode_for(xfer->bytes) == HW_COPY_STREAMING ? HW_REQUEST_STREAMING : 0,
        .slot = (uint8_t)job->slot,
        .range_count = count,
        .epoch = hw_initiator_of(end->stage.session)->epoch,
        .sm_budget = inflight->batch.sm_budget,
        .bytes = inflight->bytes,
        .finish_length = (uint32_t)finish.used,
        .serial = job->serial};
    request->flags |= form;
    if (xfer->post.lease) {
        request->flags |= HW_REQUEST_LEASE;
        memcpy(request + 1, &xfer->post.lease, sizeof(xfer->post.lease));
    }
    length += finish.used;

    size_t padding = sends_payload(end, job)
                         ? hw_stage_padding(end->stage.io.out.position + length, inflight->bytes)
                         : 0;

    memset((uint8_t *)request + length, 0, padding);
    end->preamble.count = length + padding;
    return HAUL_OK;
}

static struct hw_iov_iter memory_of(const struct job *job)
{
    if (!job->inflight)
        return (struct hw_iov_iter){{.left = job->bytes}};
    if (job->bounced)
        return hw_iov_iter_spans(&job->bounce.span, 1, job->bytes);
    return hw_iov_iter_cursor(job->inflight->batch.cursor, job->inflight->batch.segments);
}

/* True when the job has left or has failed. One that has begun is sent whole, even if aborted. */
static bool send_job(struct initiator_end *end, struct job *job)
{
    struct hw_io *io = &end->stage.io;

    if (end->sending == SEND_NOTHING) {
        if (job->status || !hw_io_has_room(io))
            return false;
        if (build_preamble(end, job)) {
            complete(end, &end->unsent, job, HAUL_ERESOURCE);
            return true;
        }
        end->out = memory_of(job);
        end->sending = SEND_PREAMBLE;
        job->begun = true;
    }
    if (end->sending == SEND_PREAMBLE && !hw_io_put(io, end->preamble.items, end->preamble.count))
        return false;
    end->sending = SEND_PAYLOAD;
    if (sends_payload(end, job) && !hw_io_gather(io, &end->out))
        return false;
    if (sends_payload(end, job))
        hw_bounce_put(&job->bounce);
    end->sending = SEND_NOTHING;
    TAILQ_REMOVE(&end->unsent, job, entry);
    TAILQ_INSERT_TAIL(&end->sent, job, entry);
    return true;
}

static bool expects_payload(const struct initiator_end *end, const struct job *job)
{
    bool is_write = job->inflight && job->inflight->batch.write;

    return !is_write && !hw_stage_has_slots(&end->stage) && !job->has_payload;
}

/* Ends a read's batch now. Its answer is dropped when it comes. */
static void abandon(struct initiator_end *end, struct job *job, int status)
{
    hw_batch_done(&job->inflight->batch, status);
    job->inflight = NULL;
    end->stage.worked = true;
}

/*
 * A read's bytes reach memory only through this end, so one that is stopped need not wait for a
 * target that may be frozen.
 */
static void abandon_stopped_reads(struct initiator_end *end)
{
    struct job *job;

    if (hw_stage_has_slots(&end->stage))
        return;
    TAILQ_FOREACH(job, &end->sent, entry) {
        if (job->inflight && job->inflight->batch.aborted && !job->inflight->batch.write) {
            if (job == TAILQ_FIRST(&end->sent))
                hw_io_cancel_zcopy(&end->stage.io, &end->in);
            abandon(end, job, hw_fail(HAUL_ECANCELED, "it was cancelled"));
        }
    }
}

/* The target's last answer has come. Ends the job, unless the GPU must still scatter it. */
static bool conclude(struct initiator_end *end, struct job *job, int status)
{
    const struct hw_batch *batch = job->inflight ? &job->inflight->batch : NULL;
    bool scatters = !status && batch && job->bounced && !batch->write;

    if (!status && expects_payload(end, job))
        return hw_stage_violation(&end->stage, "answer");
    end->stage.io.lane->breaking_since = 0;
    if (!status && crosses_network(&end->stage))
        hw_stage_measure(&end->first->stage, &job->stamp, job->load, job->bytes);
    if (scatters)
        status = batch->aborted ? hw_fail(HAUL_ECANCELED, "it was cancelled") : start_gpu(end, job);
    if (job->bounce.running) {
        TAILQ_REMOVE(&end->sent, job, entry);
        TAILQ_INSERT_TAIL(&end->landing, job, entry);
    } else {
        complete(end, &end->sent, job, status);
    }
    return true;
}

static bool receive_answer(struct initiator_end *end, struct job *job)
{
    struct hw_io *io = &end->stage.io;

    if (!hw_io_get(io, &end->answer, sizeof(end->answer)))
        return false;
    if (!end->answer.payload && !end->answer.status)
        return conclude(end, job, HAUL_OK);
    if (end->answer.payload && (end->answer.payload != job->bytes || !expects_payload(end, job)))
        return hw_stage_violation(&end->stage, "answer");
    end->padding = hw_stage_padding(io->in.position, end->answer.payload);
    end->receiving = end->answer.payload ? RECEIVE_PADDING : RECEIVE_REASON;
    return true;
}

/* Finds the memory for a read's payload. False while the GPU has too many buffers to scatter. */
static bool find_destination(struct initiator_end *end, struct job *job)
{
    if (job->inflight && job->bounced && !hw_bounce_is_held(&job->bounce)) {
        const struct job *landing;
        uint64_t pinned = 0;

        TAILQ_FOREACH(landing, &end->landing, entry)
            pinned += landing->load;
        if (pinned >= PINNED_LOAD)
            return false;

        int status = get_bounce(end, job);

        if (status)
            abandon(end, job, status);
    }
    end->in = memory_of(job);
    return true;
}

/*
 * Reads one more piece of the answer to the oldest job that was sent. False if the pipe has no
 * more.
 */
static bool receive(struct initiator_end *end, struct job *job)
{
    struct hw_io *io = &end->stage.io;

    switch (end->receiving) {
    case RECEIVE_ANSWER:
        return receive_answer(end, job);
    case RECEIVE_PADDING:
        if (!hw_io_get(io, NULL, end->padding))
            return false;
        end->receiving = RECEIVE_DESTINATION;
        return true;
    case RECEIVE_DESTINATION:
        if (!find_destination(end, job))
            return false;
        end->receiving = RECEIVE_PAYLOAD;
        return true;
    case RECEIVE_PAYLOAD:
        if (job->inflight
                ? !hw_io_scatter(io, &end->in, hw_copy_mode_for(job->inflight->part->xfer->bytes))
                : !hw_io_get(io, NULL, end->in.cursor.left))
            return false;
        job->has_payload = true;
        end->receiving = RECEIVE_ANSWER;
        return true;
    default:
        if (!hw_io_get(io, end->reason, sizeof(end->reason)))
            return false;
        end->receiving = RECEIVE_ANSWER;
        return conclude(end, job,
                        hw_fail(hw_status_from_wire(end->answer.status), "%.*s",
                                (int)sizeof(end->reason), end->reason));
    }
}

static void initiator_step(struct hw_stage *stage)
{
    struct initiator_end *end = (struct initiator_end *)stage;
    struct job *job;
    int status;

    while ((job = TAILQ_FIRST(&end->sent)) && receive(end, job))
        ;
    abandon_stopped_reads(end);
    while ((job = TAILQ_FIRST(&end->landing)) &&
           (status = hw_bounce_poll(stage, &job->bounce)) != HAUL_PENDING)
        complete(end, &end->landing, job, status);
    prepare_unsent(end);
    while ((job = TAILQ_FIRST(&end->unsent)) && send_job(end, job))
        ;
}

static bool initiator_is_busy(const struct hw_stage *stage)
{
    return ((const struct initiator_end *)stage)->count;
}

static bool initiator_stop(struct hw_stage *stage)
{
    struct initiator_end *end = (struct initiator_end *)stage;
    struct job *job;

    TAILQ_FOREACH(job, &end->unsent, entry)
        hw_bounce_poll(stage, &job->bounce);
    TAILQ_FOREACH(job, &end->landing, entry)
        hw_bounce_poll(stage, &job->bounce);
    return !stage->running;
}

/* Puts the unanswered jobs back in front of the unsent ones. */
static bool initiator_restart(struct hw_stage *stage)
{
    struct initiator_end *end = (struct initiator_end *)stage;
    struct hw_lane *lane = stage->io.lane;
    const char *cause = lane->restart_cause;
    int64_t now = hw_now();
    struct job *job;

    if (!end->sending && TAILQ_EMPTY(&end->sent))
        lane->breaking_since = 0;
    else if (!lane->breaking_since)
        lane->breaking_since = now;
    else if (now - lane->breaking_since > lane->conn->engine->timeout_ns)
        hw_conn_fail(lane->conn,
                     hw_fail(HAUL_ETIMEDOUT,
                             "for %lld ms, each connection broke before a request got through%s%s",
                             (long long)((now - lane->breaking_since) / HW_MS), cause ? ": " : "",
                             cause ? cause : ""));
    while ((job = TAILQ_LAST(&end->sent, jobs))) {
        if (!job->inflight) {
            complete(end, &end->sent, job, HAUL_OK);
            continue;
        }
        job->has_payload = false;
        TAILQ_REMOVE(&end->sent, job, entry);
        TAILQ_INSERT_HEAD(&end->unsent, job, entry);
    }
    end->sending = SEND_NOTHING;
    end->receiving = RECEIVE_ANSWER;
    return true;
}

static void mark_landed(struct jobs *list, uint32_t serial)
{
    struct job *job;

    TAILQ_FOREACH(job, list, entry)
        if (serial && job->serial == serial)
            job->inflight->part->xfer->signalled = job->inflight->part->xfer->notified = true;
}

void hw_stage_note_landed(struct hw_stage *stage, uint32_t serial)
{
    mark_landed(&((struct initiator_end *)stage)->sent, serial);
    mark_landed(&((struct initiator_end *)stage)->unsent, serial);
}

static void free_jobs(struct jobs *list)
{
    struct job *next;

    for (struct job *job = TAILQ_FIRST(list); job; job = next) {
        next = TAILQ_NEXT(job, entry);
        hw_bounce_put(&job->bounce);
        free(job);
    }
    TAILQ_INIT(list);
}

static void initiator_trim(struct hw_stage *stage)
{
    struct initiator_end *end = (struct initiator_end *)stage;

    free_jobs(&end->spare);
    hw_array_free(&end->preamble);
}

static void initiator_free(struct hw_stage *stage)
{
    struct initiator_end *end = (struct initiator_end *)stage;

    free_jobs(&end->unsent);
    free_jobs(&end->sent);
    free_jobs(&end->landing);
    initiator_trim(stage);
    free(end);
}

struct hw_stage *hw_stage_initiator_new(const struct hw_lane *lane, struct hw_stage *first)
{
    static const struct hw_stage_role role = {initiator_step,    initiator_is_busy, initiator_stop,
                                              initiator_restart, initiator_trim,    initiator_free};
    struct initiator_end *end = calloc(1, sizeof(*end));

    if (!end)
        return NULL;
    end->stage.role = &role;
    end->first = first ? (struct initiator_end *)first : end;
    end->window.round_trip_ns = lane->round_trip_ns;
    end->pipe_count = (struct hw_pipe_count){.least = lane->min_pipes, .most = lane->max_pipes};
    TAILQ_INIT(&end->unsent);
    TAILQ_INIT(&end->sent);
    TAILQ_INIT(&end->landing);
    TAILQ_INIT(&end->spare);
    return &end->stage;
}
