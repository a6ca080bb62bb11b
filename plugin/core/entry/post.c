/* Prepares, posts, awaits, cancels and releases transfers. */
#include "plugin/core/entry/post.h"

#include <inttypes.h>
#include <stdio.h>

#include "plugin/base/error.h"
#include "plugin/base/text.h"
#include "plugin/core/entry/notify.h"
#include "plugin/core/initiator/finish.h"
#include "plugin/core/initiator/order.h"
#include "plugin/core/initiator/plan.h"
#include "plugin/core/initiator/plan_builder.h"
#include "plugin/core/initiator/uses.h"
#include "plugin/core/progress/channels.h"
#include "plugin/core/progress/wait.h"
#include "plugin/core/state/wake.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/nvtx.h"

/* A transfer up to this size that has the session to itself is copied by the posting thread. */
#define INLINE_BYTES (32 * HW_KIB)

static void free_xfer(struct hw_object *object)
{
    struct hw_xfer *xfer = (struct hw_xfer *)object;

    hw_plan_free(xfer);
    if (xfer->signal_extent)
        hw_region_ref_put(hw_region_ref_of(xfer->signal_extent));
    hw_session_put(xfer->session);
    free(xfer->signal_part.why);
    free(xfer->post.message);
    free(xfer->reason);
    free(xfer);
}

int hw_xfer_prepare_within(struct hw_session *session, const struct haul_xfer_params *params,
                           const struct hw_region_set *allowed, struct hw_xfer **out)
{
    if (session->leaving)
        return hw_session_check_open(session);

    struct hw_xfer *xfer = calloc(1, sizeof(*xfer));

    if (!xfer)
        return hw_no_memory("a transfer");
    xfer->session = hw_session_hold(session);
    xfer->write = params->op != HAUL_READ;
    xfer->flags = params->flags;
    xfer->sm_budget =
        params->flags & HAUL_XFER_SM_BUDGET ? params->sm_budget : session->agent->config.sm_budget;
    if (params->flags & HAUL_XFER_SM_BUDGET && params->sm_budget == HW_SM_AUTO)
        xfer->sm_budget = HAUL_SM_UNLIMITED;
    xfer->status = HW_XFER_NEW;
    xfer->closings = session->agent->closings;
    /*
     * The plan may get a region that is closed already: a suspended one, or any in `allowed`. So
     * make the count differ from the agent's, which has the post check the local regions.
     */
    xfer->closings -= session->agent->closed_regions > 0 || allowed;
    xfer->allowed = allowed;
    xfer->signal_part = (struct hw_part){.plan.remote = &xfer->signal_extent, .xfer = xfer};

    int status = hw_plan_build(xfer, params);

    if (!status && xfer->bytes && !params->op)
        status = hw_fail(HAUL_EINVAL, "op is 0; it must be HAUL_WRITE or HAUL_READ");
    if (!status)
        status = hw_object_publish(&xfer->object, HW_XFER, &session->agent->object, free_xfer);
    if (status) {
        free_xfer(&xfer->object);
        return status;
    }
    *out = xfer;
    return HAUL_OK;
}

int hw_xfer_prepare(struct hw_session *session, const struct haul_xfer_params *params,
                    haul_xfer_t *handle)
{
    struct hw_xfer *xfer = NULL;
    int status = hw_xfer_prepare_within(session, params, NULL, &xfer);

    if (!xfer)
        return status;
    *handle = xfer->object.handle;
    hw_object_put(&xfer->object);
    return HAUL_OK;
}

static int take_signal(struct hw_xfer *xfer, const struct haul_post_params *params)
{
    uint64_t address = params->signal_address;

    if ((params->flags & HW_POST_SIGNAL) == HW_POST_SIGNAL)
        return hw_fail(HAUL_EINVAL, "a signal either adds or sets, not both");
    if (address % sizeof(uint64_t))
        return hw_fail(HAUL_EINVAL, "signal_address %#" PRIx64 " is not aligned to 8 bytes",
                       address);

    struct hw_region_table *table = &hw_initiator_of(xfer->session)->regions;
    struct hw_region_ref *ref =
        params->signal_region ? hw_region_table_by_id(table, params->signal_region)
        : xfer->allowed       ? hw_region_set_find(xfer->allowed, REMOTE, address, sizeof(uint64_t))
                              : hw_region_table_by_range(table, address, sizeof(uint64_t), true);

    xfer->post.signal_region = ref;
    xfer->post.signal = (struct hw_signal){NULL, address, params->signal_value,
                                           params->flags & HAUL_POST_SIGNAL_ADD};
    if (!ref && params->signal_region)
        return hw_plan_region_gone(xfer->session, REMOTE, params->signal_region);
    if (!ref)
        return hw_fail(HAUL_ERANGE,
                       "signal_address %#" PRIx64 " is outside every region loaded for the peer",
                       address);
    if (!hw_within(address, sizeof(uint64_t), ref->extent.address, ref->extent.length))
        return hw_fail(HAUL_ERANGE, "signal_address %#" PRIx64 " is outside signal_region",
                       address);
    if (ref->extent.flags & HAUL_REGION_READ_ONLY)
        return hw_fail(HAUL_EDENIED, "signal_address %#" PRIx64 " is in a read-only region",
                       address);
    return HAUL_OK;
}

static int take_message(struct hw_post *post, const struct haul_post_params *params)
{
    int status = hw_notify_check(params->message, params->message_length);

    if (status)
        return status;
    if (params->message_length > post->message_room) {
        void *room = realloc(post->message, params->message_length);

        if (!room)
            return hw_no_memory("a notification");
        post->message = room;
        post->message_room = params->message_length;
    }
    if (params->message_length)
        memcpy(post->message, params->message, params->message_length);
    post->message_length = params->message_length;
    return HAUL_OK;
}

/* All that can fail for lack of memory or room does so here, before anything has started. */
static int take_params(struct hw_xfer *xfer, const struct haul_post_params *params)
{
    struct hw_post *post = &xfer->post;
    bool notify = params->flags & HAUL_POST_NOTIFY;
    int status = HAUL_OK;

    post->flags = params->flags;
    post->priority = params->flags & HAUL_POST_URGENT       ? HW_URGENT
                     : params->flags & HAUL_POST_BACKGROUND ? HW_BACKGROUND
                                                            : HW_NORMAL;
    post->user_data = params->user_data;
    post->lease = params->lease;
    post->message_length = 0;
    if (!notify && params->message_length)
        status = hw_fail(HAUL_EINVAL, "a message is given, but HAUL_POST_NOTIFY is not set");
    if ((params->flags & HW_POST_PRIORITY) == HW_POST_PRIORITY)
        status = hw_fail(HAUL_EINVAL, "a post is either urgent or background, not both");
    if (!status && notify)
        status = take_message(post, params);
    if (!status && params->flags & HW_POST_SIGNAL)
        status = take_signal(xfer, params);
    if (!status && params->flags & HAUL_POST_EVENT &&
        !(post->event = hw_event_new(HAUL_EVENT_XFER_DONE, xfer->session, NULL, 0)))
        status = hw_no_memory("an event");
    if (!status && (params->cuda_event || params->mark_count))
        status = hw_gpu_event_create(params->cuda_event, params->marks, params->mark_count,
                                     &post->gpu_event);
    if (!status && notify)
        status = hw_notify_reserve(xfer->session, post->message_length);
    if (!status)
        return HAUL_OK;
    hw_region_ref_put(post->signal_region);
    hw_event_free(post->event);
    if (post->gpu_event)
        hw_gpu_event_free(post->gpu_event);
    *post = (struct hw_post){.message = post->message, .message_room = post->message_room};
    return status;
}

static uint64_t begin_range(const struct hw_xfer *xfer)
{
    char text[HAUL_MAX_NAME + 64];

    snprintf(text, sizeof(text), "%s %" PRIu64 " bytes, %s: %s", xfer->write ? "write" : "read",
             xfer->bytes, hw_priority_name(xfer->post.priority), xfer->session->name);
    return hw_nvtx_range_begin(text);
}

static void start(struct hw_xfer *xfer)
{
    struct hw_session *session = xfer->session;
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_xfer *first = initiator->posted;

    xfer->post.range = hw_nvtx_enabled() ? begin_range(xfer) : 0;
    xfer->post.time = hw_now();
    hw_object_hold(&xfer->object);
    do
        xfer->next_posted = first;
    while (!atomic_compare_exchange_weak(&initiator->posted, &first, xfer));

    /*
     * If another thread has the session's lock, the loop takes the post. But the loop no longer
     * steps a session that has ended, so wait for the lock of one that is leaving.
     */
    bool ending = session->leaving;

    if (ending)
        hw_session_lock(session);
    if (ending || hw_session_try_lock(session)) {
        hw_order_run(session, false);
        if (xfer->bytes <= INLINE_BYTES && TAILQ_FIRST(&initiator->active) == xfer &&
            hw_channels_step(session))
            hw_order_run(session, false);
        session->worked = true;
        hw_session_unlock(session);
    }
    hw_session_schedule(session);
}

int hw_xfer_detach(struct hw_xfer *xfer)
{
    xfer->detached = true;
    hw_session_lock(xfer->session);
    hw_finish_detached(xfer);
    hw_session_unlock(xfer->session);
    return hw_object_retire(&xfer->object) ? HAUL_OK
                                           : hw_fail(HAUL_ESTALE, "the transfer handle is stale");
}

int hw_xfer_claim(struct hw_xfer *xfer, const struct haul_post_params *params)
{
    int before = xfer->status;

    if (xfer->session->leaving)
        return hw_session_check_open(xfer->session);
    if (before == HW_XFER_RELEASED)
        return hw_xfer_result(xfer);
    if (before == HAUL_PENDING ||
        !atomic_compare_exchange_strong(&xfer->status, &before, HAUL_PENDING))
        return hw_fail(HAUL_ESTATE, "the transfer is still running");

    int status = take_params(xfer, params);

    if (status) {
        xfer->status = before;
        /* Another thread may have seen it as running, and added callbacks or detached it. */
        hw_session_lock(xfer->session);
        hw_callbacks_run(xfer->callbacks, status, hw_error());
        xfer->callbacks = NULL;
        if (xfer->detached)
            hw_finish_detached(xfer);
        hw_session_unlock(xfer->session);
        hw_wake(xfer->session->agent);
    }
    return status;
}

int hw_xfer_start(struct hw_xfer *xfer)
{
    bool has_event = xfer->post.flags & HAUL_POST_EVENT;

    start(xfer);
    /* With an event, a failure is not returned: a negative code must mean that no event follows. */
    if (has_event)
        return xfer->status == HAUL_OK ? HAUL_OK : HAUL_PENDING;

    int status = hw_xfer_result(xfer);

    /* Another thread has released it already, and has the outcome. */
    return status == HAUL_ESTALE ? HAUL_PENDING : status;
}

int hw_xfer_post(struct hw_xfer *xfer, const struct haul_post_params *params)
{
    int status = hw_xfer_claim(xfer, params);

    return status ? status : hw_xfer_start(xfer);
}

/*
 * Marks the transfer's failure as seen, with the session's lock. Fenced transfers that were posted
 * before this moment must still fail, so they are made active first.
 */
static void acknowledge(struct hw_xfer *xfer)
{
    if (!xfer->unseen)
        return;
    if (hw_order_run(xfer->session, false))
        hw_session_schedule(xfer->session);
    if (xfer->unseen && xfer->phase == HW_PHASE_IDLE) {
        hw_initiator_of(xfer->session)->unseen_failures--;
        xfer->unseen = false;
    }
}

/*
 * Marks a failure as reported to the program, with the session's lock. A fence's failure also
 * stands for those of the detached transfers ahead of it.
 */
static void report(struct hw_xfer *xfer)
{
    struct hw_initiator *initiator = hw_initiator_of(xfer->session);
    bool is_detached = xfer->awaits_report == initiator->fence_reports + 1;
    bool of_fence = (xfer->unseen || is_detached) && xfer->error == HAUL_EFENCE;
    uint64_t sequence = xfer->sequence;

    acknowledge(xfer);
    if (!of_fence && !is_detached)
        return;
    /* Fenced transfers that were posted before this moment must still fail. */
    if (hw_order_run(xfer->session, false))
        hw_session_schedule(xfer->session);
    initiator->detached_failures -= is_detached;
    xfer->awaits_report = 0;
    if (of_fence && sequence >= initiator->last_detached) {
        initiator->detached_failures = 0;
        initiator->fence_reports++;
    }
}

void hw_xfer_seen(struct hw_xfer *xfer, uint64_t run)
{
    hw_session_lock(xfer->session);
    if (xfer->runs == run)
        report(xfer);
    hw_session_unlock(xfer->session);
}

int hw_xfer_result(struct hw_xfer *xfer)
{
    int status = xfer->status;

    if (status == HW_XFER_NEW)
        return hw_fail(HAUL_ESTATE, "the transfer has not been posted");
    if (status == HW_XFER_RELEASED)
        return hw_fail(HAUL_ESTALE, "the transfer handle is stale");
    if (status >= 0)
        return status;
    hw_session_lock(xfer->session);
    report(xfer);
    hw_set_error("%s", hw_xfer_reason(xfer));
    hw_session_unlock(xfer->session);
    return status;
}

static bool has_ended(void *xfer)
{
    return ((struct hw_xfer *)xfer)->status != HAUL_PENDING;
}

int hw_xfer_wait(struct hw_xfer *xfer, int64_t timeout_ns)
{
    hw_wait(xfer->session->agent, &(struct hw_wait){has_ended, xfer, timeout_ns, xfer->session});
    return hw_xfer_result(xfer);
}

/* Aborts the transfer at every look, since another thread's post may have been only half made. */
static bool has_stopped(void *arg)
{
    struct hw_xfer *xfer = arg;
    struct hw_session *session = xfer->session;

    if (xfer->status == HAUL_OK || xfer->status == HW_XFER_NEW)
        return true;
    hw_session_lock(session);
    bool worked = hw_order_run(session, false);

    if (xfer->phase != HW_PHASE_IDLE && !xfer->error) {
        hw_xfer_abort(xfer, hw_fail(HAUL_ECANCELED, "the transfer was cancelled"));
        worked |= hw_order_run(session, false);
    }
    acknowledge(xfer);
    bool ended = has_ended(xfer);

    hw_session_unlock(session);
    if (worked)
        hw_session_schedule(session);
    return ended;
}

int hw_xfer_cancel(struct hw_xfer *xfer)
{
    struct hw_session *session = xfer->session;
    struct hw_wait wait = {has_stopped, xfer, session->agent->config.busy_ns, session, 10 * HW_MS};

    if (hw_wait(session->agent, &wait))
        return HAUL_OK;
    return hw_fail(HAUL_EBUSY, "the transfer to \"%s\" has not stopped yet", session->name);
}

int hw_xfer_release(struct hw_xfer *xfer)
{
    int status;

    do {
        if (hw_xfer_cancel(xfer))
            return HAUL_EBUSY;
        status = xfer->status;
    } while (status == HAUL_PENDING ||
             !atomic_compare_exchange_strong(&xfer->status, &status, HW_XFER_RELEASED));
    if (status == HW_XFER_RELEASED)
        return hw_xfer_result(xfer);
    if (status != HW_XFER_NEW) {
        hw_session_lock(xfer->session);
        acknowledge(xfer);
        hw_xfer_drop_routes(xfer);
        hw_uses_remove(xfer);
        hw_session_unlock(xfer->session);
    }
    hw_object_retire(&xfer->object);
    return HAUL_OK;
}

int hw_xfer_destroy(struct hw_xfer **xfer)
{
    if (!*xfer)
        return HAUL_OK;
    if (hw_xfer_release(*xfer) == HAUL_EBUSY)
        return HAUL_EBUSY;
    hw_object_put(&(*xfer)->object);
    *xfer = NULL;
    return HAUL_OK;
}

void hw_xfers_retire(struct hw_agent *agent)
{
    for (struct hw_object *xfer = NULL; (xfer = hw_object_next(&agent->object, HW_XFER, xfer));)
        hw_xfer_release((struct hw_xfer *)xfer);
}

static uint32_t encryption_with(const struct hw_part *part, uint32_t so_far)
{
    if (hw_engine_list[part->engine]->same_host_only)
        return so_far ? so_far : HAUL_ENCRYPTION_LOCAL;
    return part->sealed && so_far != HAUL_ENCRYPTION_OFF ? HAUL_ENCRYPTION_ON : HAUL_ENCRYPTION_OFF;
}

static void describe_part(const struct hw_part *part, struct haul_xfer_info *info)
{
    char path[sizeof(info->path)];

    info->segments += part->plan.segments;
    if (!part->lane_name)
        return;
    info->encryption = encryption_with(part, info->encryption);
    snprintf(path, sizeof(path), "%s/%s", hw_engine_list[part->engine]->name, part->lane_name);
    if (!strstr(info->path, path))
        hw_text_append(info->path, sizeof(info->path), "%s%s", info->path[0] ? "+" : "", path);
    if (part->why && !strstr(info->why, part->why))
        hw_text_append(info->why, sizeof(info->why), "%s%s", info->why[0] ? "; " : "", part->why);
}

void hw_xfer_describe(struct hw_xfer *xfer, struct haul_xfer_info *info)
{
    int status = xfer->status;

    info->status = status == HW_XFER_NEW        ? HAUL_ESTATE
                   : status == HW_XFER_RELEASED ? HAUL_ESTALE
                                                : status;
    info->bytes = xfer->bytes;
    hw_session_lock(xfer->session);
    info->duration_ns = xfer->duration_ns;
    for (unsigned i = 0; i < xfer->part_count; i++)
        describe_part(&xfer->parts[i], info);
    if (!xfer->part_count)
        describe_part(&xfer->signal_part, info);
    if (!info->path[0] && xfer->routed_once) {
        snprintf(info->path, sizeof(info->path), "notify");
        info->encryption =
            nt_link_is_local(&xfer->session->link) ? HAUL_ENCRYPTION_LOCAL : HAUL_ENCRYPTION_ON;
    }
    hw_session_unlock(xfer->session);
}
