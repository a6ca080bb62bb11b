/* Asks the target whether a transfer's keys still reach the memory of their regions. */
#include "plugin/core/initiator/remap_check.h"

#include "plugin/base/error.h"

static int ask_for(struct hw_xfer *xfer, const struct hw_part *part)
{
    struct hw_session *session = xfer->session;

    if (!part->movable)
        return HAUL_OK;

    size_t size = part->plan.remote_count * sizeof(uint64_t);
    void *ids = malloc(size);
    struct hw_writer out = hw_writer_on(ids, size);

    if (!ids)
        return hw_no_memory("a check of the peer's regions");
    for (uint32_t i = 0; i < part->plan.remote_count; i++)
        hw_put_int(&out, part->plan.remote[i]->id, 8);

    int status = hw_session_send(session, HW_FRAME_CHECK, NULL, &(struct hw_msg){ids, size});

    free(ids);
    xfer->check = ++hw_initiator_of(session)->checks_sent;
    return status ? hw_session_check_open(session) : HAUL_OK;
}

int hw_remap_check_send(struct hw_xfer *xfer)
{
    int status = xfer->post.flags & HW_POST_SIGNAL ? ask_for(xfer, &xfer->signal_part) : HAUL_OK;

    for (unsigned i = 0; i < xfer->part_count && !status; i++)
        status = ask_for(xfer, &xfer->parts[i]);
    return status;
}

void hw_remap_check_on_answer(struct hw_session *session, struct hw_reader *in)
{
    struct hw_initiator *initiator = hw_initiator_of(session);
    struct hw_xfer *next;

    in->bad |= initiator->checks_answered == initiator->checks_sent;
    initiator->checks_answered += !in->bad;
    for (struct hw_xfer *xfer = TAILQ_FIRST(&initiator->unchecked); xfer; xfer = next) {
        next = TAILQ_NEXT(xfer, queue_entry);
        if (!hw_remap_check_is_pending(xfer))
            hw_xfer_schedule(xfer);
    }
}
