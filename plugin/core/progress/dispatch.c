/* Hands each frame to the module that it is for. */
#include "plugin/core/progress/dispatch.h"

#include "plugin/base/error.h"
#include "plugin/core/initiator/drain.h"
#include "plugin/core/initiator/grants.h"
#include "plugin/core/initiator/keys.h"
#include "plugin/core/initiator/order.h"
#include "plugin/core/initiator/proofs.h"
#include "plugin/core/initiator/remap_check.h"
#include "plugin/core/initiator/subscribe.h"
#include "plugin/core/progress/channels.h"
#include "plugin/core/state/deadline.h"
#include "plugin/core/state/notification.h"
#include "plugin/core/target/access.h"
#include "plugin/core/target/export.h"
#include "plugin/core/target/finish.h"
#include "plugin/core/target/publish.h"
#include "plugin/core/target/revoke.h"
#include "plugin/core/target/scope.h"

static void at_target(struct hw_session *session, const struct nt_frame *frame,
                      struct hw_reader *in)
{
    switch (frame->type) {
    case HW_FRAME_FINISH:
        hw_target_on_finish(session, in);
        break;
    case HW_FRAME_FAILED:
        hw_target_on_failed(session, in);
        break;
    case HW_FRAME_KEY_ASK:
        hw_export_on_ask(session, in);
        break;
    case HW_FRAME_GRANT_ASK:
        hw_access_on_grant_ask(session, in);
        break;
    case HW_FRAME_CHECK:
        hw_export_on_check(session, in);
        break;
    case HW_FRAME_DEADLINE:
        hw_deadline_on_frame(session, in);
        break;
    case HW_FRAME_REVOKE_ACK:
        hw_revoke_on_ack(session, in);
        break;
    case HW_FRAME_PROOFS:
        hw_scope_on_proofs(session, in);
        break;
    case HW_FRAME_SUBSCRIBE:
        hw_publish_on_subscribe(session);
        break;
    default:
        break;
    }
}

static void at_initiator(struct hw_session *session, const struct nt_frame *frame,
                         struct hw_reader *in)
{
    switch (frame->type) {
    case HW_FRAME_FINISH_ACK:
        hw_order_on_ack(session, in);
        break;
    case HW_FRAME_KEY:
        hw_keys_on_frame(session, in, frame);
        break;
    case HW_FRAME_CHECKED:
        hw_remap_check_on_answer(session, in);
        break;
    case HW_FRAME_DEADLINE_ASK:
        hw_deadline_on_ask(session);
        break;
    case HW_FRAME_REVOKE:
        hw_drain_on_revoke(session, in);
        break;
    case HW_FRAME_GRANT:
        hw_grant_on_frame(session, in);
        break;
    case HW_FRAME_PROOFS_ACK:
        hw_proofs_on_ack(session, in);
        break;
    case HW_FRAME_PUBLISH:
        hw_subscribe_on_region(session, in);
        break;
    case HW_FRAME_SYNCED:
        hw_subscribe_on_synced(session);
        break;
    case HW_FRAME_FINISHES_DONE:
        hw_channel_on_finishes_done(session, in);
        break;
    default:
        break;
    }
}

/* A handler does nothing with a frame that it finds malformed, and leaves `bad` set. */
void hw_session_dispatch(struct hw_session *session, const struct nt_frame *frame)
{
    struct hw_reader in = hw_reader_on(frame->data, frame->length);

    HW_ASSERT_LOCKED(session);
    if (frame->type == HW_FRAME_NOTIFY)
        hw_notif_on_frame(session, &in);
    else if (frame->type == HW_FRAME_CREDIT)
        hw_notif_on_credit(session, &in);
    else if (frame->type == HW_FRAME_CONN)
        hw_channel_on_message(session, &in, frame);
    else if (frame->type == HW_FRAME_CONN_CLOSE)
        hw_channel_on_close(session, &in);
    else if (session->is_initiator)
        at_initiator(session, frame, &in);
    else
        at_target(session, frame, &in);
    if (in.bad)
        nt_link_fail(&session->link,
                     hw_fail(HAUL_EIO, "it sent a malformed frame of type %u", frame->type));
}
