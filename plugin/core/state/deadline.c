/* Both ends of the deadline up to which a target may place what its initiator has sent. */
#include "plugin/core/state/deadline.h"

/* Two clocks drift apart by less than one part in this many. */
#define DRIFT 1024

bool hw_deadline_holds(struct hw_session *session, int64_t now)
{
    /* An initiator that cannot resume the link may find us gone, and give up before its time. */
    return now < hw_target_of(session)->deadline.at && nt_link_is_connected(&session->link, now);
}

bool hw_deadline_is_ahead(struct hw_session *session)
{
    struct hw_deadline *deadline = &hw_target_of(session)->deadline;
    int64_t now = hw_now();
    bool holds = hw_deadline_holds(session, now);

    if ((!holds || now >= deadline->at - deadline->notice) && !deadline->asked_at) {
        deadline->asked_at = now;
        hw_session_send(session, HW_FRAME_DEADLINE_ASK, NULL, NULL);
    }
    return holds;
}

void hw_deadline_on_frame(struct hw_session *session, struct hw_reader *in)
{
    struct hw_deadline *deadline = &hw_target_of(session)->deadline;
    bool is_answer = hw_get_int(in, 1);
    uint64_t theirs = hw_get_int(in, 8);
    uint64_t wait_ns = hw_get_int(in, 8);

    in->bad |= is_answer ? !deadline->asked_at : !deadline->our_clock;
    if (in->bad)
        return;
    if (is_answer)
        *deadline = (struct hw_deadline){.our_clock = deadline->asked_at, .their_clock = theirs};

    uint64_t span = hw_min(theirs - deadline->their_clock + wait_ns, INT64_MAX / 2);

    deadline->at = deadline->our_clock + (int64_t)(span - span / DRIFT);
    deadline->notice = (int64_t)hw_min(wait_ns, span) / 3;
}

/* The link counts silence in ticks, and so may give up a fifth of the timeout early. */
static void tell(struct hw_session *session, bool is_answer)
{
    int64_t wait_ns = session->agent->config.timeout_ns * 3 / 4 - session->link.silence_ns;
    uint8_t head[HW_HEAD_SIZE];
    struct hw_writer out = hw_writer_on(head, sizeof(head));

    hw_initiator_of(session)->deadline_sent_at = hw_now();
    hw_put_int(&out, is_answer, 1);
    hw_put_int(&out, (uint64_t)hw_initiator_of(session)->deadline_sent_at, 8);
    hw_put_int(&out, wait_ns > 0 ? (uint64_t)wait_ns : 0, 8);
    hw_session_send(session, HW_FRAME_DEADLINE, &out, NULL);
}

void hw_deadline_on_ask(struct hw_session *session, struct hw_reader *in)
{
    tell(session, true);
}

void hw_deadline_renew(struct hw_session *session, int64_t now)
{
    int64_t sent_at = hw_initiator_of(session)->deadline_sent_at;

    if (sent_at && now - sent_at > session->agent->config.timeout_ns / 4)
        tell(session, false);
}
