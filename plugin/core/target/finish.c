/* Flushes the GPU, applies the signal and delivers the notification of a transfer. */
#include "plugin/core/target/finish.h"

#include <inttypes.h>
#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/base/text.h"
#include "plugin/core/channel/channel.h"
#include "plugin/core/state/deadline.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/state/wake.h"
#include "plugin/core/target/access.h"
#include "plugin/gpu/gpu.h"

/*
 * A finish from the link that waits for a GPU or a deadline, or whose answer waits for those of
 * earlier ones. The answers name no transfer, so they must keep their order.
 */
struct hw_deferred_finish {
    STAILQ_ENTRY(hw_deferred_finish) entry;
    struct hw_pending_signal pending;
    bool relayed;
    int status;
    char reason[HW_REASON_SIZE];
    size_t length;
    uint8_t body[];
};

int hw_target_flush(struct hw_session *session)
{
    struct hw_channel *channel;

    FOR_EACH_CHANNEL(channel, session) {
        for (unsigned i = 0; channel->was_ready && i < channel->conn.lane_count; i++) {
            struct hw_lane *lane = channel->lane_queues[i].lane;
            int status = lane->direct && lane->direct->flush_writes
                             ? lane->direct->flush_writes(lane)
                             : HAUL_OK;

            if (status)
                return status;
        }
    }
    return HAUL_OK;
}

static int start_on_gpu(struct hw_session *session, struct hw_region *region, uint64_t address,
                        uint64_t value, bool add, struct hw_pending_signal *pending)
{
    int status =
        hw_gpu_signal_start(region->ref.extent.device, address, value, add, &pending->signal);

    if (status)
        return status;
    pending->region = region;
    hw_region_ref_hold(&region->ref);
    region->gpu_users++;
    if (pending->lease)
        hw_lease_count_signal(session, pending->lease, 1);
    hw_target_of(session)->signalling++;
    hw_target_of(session)->signalled_at = hw_now();
    return HAUL_PENDING;
}

static int poll_gpu(struct hw_session *session, struct hw_pending_signal *pending)
{
    int status = hw_gpu_signal_poll(pending->signal);

    if (status == HAUL_PENDING)
        return status;
    if (pending->lease)
        hw_lease_count_signal(session, pending->lease, -1);
    pending->region->gpu_users--;
    hw_region_ref_put(&pending->region->ref);
    *pending = (struct hw_pending_signal){0};
    hw_target_of(session)->signalling--;
    hw_wake(session->agent);
    return status;
}

/* Checks and applies a signal that the peer sent during `epoch`. */
static int apply_signal(struct hw_session *session, uint32_t epoch, uint64_t region_id,
                        uint64_t address, uint64_t value, bool add,
                        struct hw_pending_signal *pending)
{
    struct hw_region *region;
    int status = hw_access_check(session, epoch);

    if (!status)
        status = hw_access_region(session, region_id, true, &region);
    if (status)
        return status;

    const struct hw_extent *extent = &region->ref.extent;
    uint64_t *counter = hw_pointer(address);

    if (address % sizeof(*counter) ||
        !hw_within(address, sizeof(*counter), extent->address, extent->length))
        return hw_fail(HAUL_ERANGE,
                       "the counter at %#" PRIx64 " is misaligned or out of its region", address);
    if (extent->memory == HAUL_MEMORY_CUDA)
        return start_on_gpu(session, region, address, value, add, pending);
    if (add)
        __atomic_fetch_add(counter, value, __ATOMIC_RELEASE);
    else
        __atomic_store_n(counter, value, __ATOMIC_RELEASE);
    hw_wake(session->agent);
    return status;
}

void hw_target_on_failed(struct hw_session *session, struct hw_reader *in)
{
    char reason[HW_REASON_SIZE];
    int status = hw_get_outcome(in, reason);

    hw_text_clean(reason, sizeof(reason), reason, strlen(reason));
    if (session->agent->flags & HAUL_AGENT_FAILURE_EVENTS)
        hw_notif_deliver(session, HAUL_EVENT_PEER_XFER_FAILED, in, status ? status : HAUL_EIO,
                         reason);
    else
        hw_notif_consumed(session, in->left);
}

int hw_target_apply_finish(struct hw_session *session, struct hw_reader *in,
                           struct hw_pending_signal *pending)
{
    unsigned flags = (unsigned)hw_get_int(in, 1);
    uint64_t lease = flags & HW_FINISH_LEASE ? hw_get_int(in, 8) : 0;
    bool begun = pending->signal;
    int status =
        flags & HW_FINISH_LEASE && !begun ? hw_lease_enter(session, lease, false) : HAUL_OK;

    HW_ASSERT_LOCKED(session);
    if (!status && flags & HW_FINISH_FLUSH && !begun)
        status = hw_target_flush(session);
    if (flags & (HW_FINISH_ADD | HW_FINISH_SET)) {
        uint32_t epoch = (uint32_t)hw_get_int(in, 4);
        uint64_t region = hw_get_int(in, 8);
        uint64_t address = hw_get_int(in, 8);
        uint64_t value = hw_get_int(in, 8);

        pending->lease = lease;
        if (begun)
            status = poll_gpu(session, pending);
        else if (!status && !in->bad)
            status = apply_signal(session, epoch, region, address, value, flags & HW_FINISH_ADD,
                                  pending);
    }
    if (in->bad)
        return hw_fail(HAUL_EIO, "malformed signal");
    if (!status && flags & HW_FINISH_NOTIFY)
        status = hw_notif_deliver(session, HAUL_EVENT_NOTIFICATION, in, HAUL_OK, "");
    return status;
}

static void answer(struct hw_session *session, int status, const char *reason)
{
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    hw_put_outcome(&out, status, reason);
    hw_session_send(session, HW_FRAME_FINISH_ACK, &out, NULL);
}

static void set_outcome(struct hw_deferred_finish *deferred, int status)
{
    deferred->status = status;
    if (status < 0)
        snprintf(deferred->reason, sizeof(deferred->reason), "%s", hw_error());
}

/*
 * Queues a finish for hw_target_finish_step(). Without memory it fails the link, once the GPU has
 * applied a signal that has begun.
 */
static void defer(struct hw_session *session, struct hw_reader body,
                  struct hw_pending_signal *pending, int status, bool relayed)
{
    struct hw_target *target = hw_target_of(session);
    struct hw_deferred_finish *deferred = malloc(sizeof(*deferred) + body.left);

    if (!deferred) {
        while (pending->signal)
            poll_gpu(session, pending);
        nt_link_fail(&session->link, hw_no_memory("a signal"));
        return;
    }
    *deferred =
        (struct hw_deferred_finish){.pending = *pending, .relayed = relayed, .length = body.left};
    memcpy(deferred->body, body.data, body.left);
    set_outcome(deferred, status);
    if (STAILQ_EMPTY(&target->deferred))
        STAILQ_INIT(&target->deferred);
    STAILQ_INSERT_TAIL(&target->deferred, deferred, entry);
    target->relayed += relayed;
}

void hw_target_on_finish(struct hw_session *session, struct hw_reader *in)
{
    struct hw_target *target = hw_target_of(session);
    const struct hw_reader body = *in;
    struct hw_pending_signal pending = {0};
    bool wants_ack = in->left && in->data[0] & HW_FINISH_ACK;
    /* Its notification must not overtake a signal that came by a lane and waits for the GPU. */
    bool waits = (target->relayed && in->left) || (wants_ack && !hw_deadline_is_ahead(session));
    int status = waits ? HAUL_PENDING : hw_target_apply_finish(session, in, &pending);

    if (status == HAUL_PENDING || (wants_ack && !STAILQ_EMPTY(&target->deferred)))
        defer(session, body, &pending, status, false);
    else if (wants_ack)
        answer(session, status, hw_error());
}

/* A signal for a GPU counts as taken once it is queued there; see HW_LANE_RELAYS_SIGNALS. */
int hw_conn_signal(struct hw_conn *conn, uint64_t region_id, uint64_t address, uint64_t value,
                   bool add)
{
    static const uint8_t body[HW_FINISH_HEAD] = {HW_FINISH_SET};
    struct hw_session *session = hw_session_of(conn);
    struct hw_pending_signal pending = {0};

    if (session->is_initiator)
        return hw_fail(HAUL_EDENIED, "only a target takes signals");
    if (!hw_deadline_is_ahead(session))
        return HAUL_PENDING;

    int status = apply_signal(session, hw_target_of(session)->epoch, region_id, address, value, add,
                              &pending);

    if (status != HAUL_PENDING)
        return status;
    defer(session, hw_reader_on(body, sizeof(body)), &pending, status, true);
    return HAUL_OK;
}

/*
 * Goes on with a deferred finish. One that wants an answer begins only while its initiator is sure
 * to be waiting, since the transfer has otherwise failed there.
 */
static int resume(struct hw_session *session, struct hw_deferred_finish *deferred)
{
    struct hw_reader in = hw_reader_on(deferred->body, deferred->length);

    if (deferred->body[0] & HW_FINISH_ACK && !deferred->pending.signal) {
        if (session->state != HW_SESSION_OPEN)
            return hw_fail(HAUL_ELOST, "the initiator is lost");
        if (!hw_deadline_is_ahead(session))
            return HAUL_PENDING;
    }
    return hw_target_apply_finish(session, &in, &deferred->pending);
}

bool hw_target_finish_step(struct hw_session *session)
{
    struct hw_target *target = hw_target_of(session);
    struct hw_deferred_finish *deferred;
    bool worked = false;

    while ((deferred = STAILQ_FIRST(&target->deferred))) {
        if (deferred->status == HAUL_PENDING)
            set_outcome(deferred, resume(session, deferred));
        if (deferred->status == HAUL_PENDING)
            break;
        if (deferred->body[0] & HW_FINISH_ACK)
            answer(session, deferred->status, deferred->reason);
        STAILQ_REMOVE_HEAD(&target->deferred, entry);
        target->relayed -= deferred->relayed;
        free(deferred);
        worked = true;
    }
    return worked;
}

int64_t hw_target_finish_next_timeout(const struct hw_session *session)
{
    const struct hw_target *target = hw_target_of(session);

    if (target->signalling)
        return hw_gpu_poll_interval(target->signalled_at);
    return STAILQ_EMPTY(&target->deferred) || target->deadline.asked_at ? HW_SLEEP_FOREVER : 0;
}
