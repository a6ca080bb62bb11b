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

/* A handler does nothing with a frame that it finds malformed, and leaves `in->bad` set. */
typedef void (*handler_fn)(struct hw_session *session, struct hw_reader *in);

static const handler_fn at_target[UINT8_MAX + 1] = {
    [HW_FRAME_NOTIFY] = hw_notif_on_frame,         [HW_FRAME_CREDIT] = hw_notif_on_credit,
    [HW_FRAME_CONN_CLOSE] = hw_channel_on_close,   [HW_FRAME_FINISH] = hw_target_on_finish,
    [HW_FRAME_FAILED] = hw_target_on_failed,       [HW_FRAME_KEY_ASK] = hw_export_on_ask,
    [HW_FRAME_GRANT_ASK] = hw_access_on_grant_ask, [HW_FRAME_CHECK] = hw_export_on_check,
    [HW_FRAME_DEADLINE] = hw_deadline_on_frame,    [HW_FRAME_REVOKE_ACK] = hw_revoke_on_ack,
    [HW_FRAME_PROOFS] = hw_scope_on_proofs,        [HW_FRAME_SUBSCRIBE] = hw_publish_on_subscribe,
};

static const handler_fn at_initiator[UINT8_MAX + 1] = {
    [HW_FRAME_NOTIFY] = hw_notif_on_frame,
    [HW_FRAME_CREDIT] = hw_notif_on_credit,
    [HW_FRAME_CONN_CLOSE] = hw_channel_on_close,
    [HW_FRAME_FINISH_ACK] = hw_order_on_ack,
    [HW_FRAME_CHECKED] = hw_remap_check_on_answer,
    [HW_FRAME_DEADLINE_ASK] = hw_deadline_on_ask,
    [HW_FRAME_REVOKE] = hw_drain_on_revoke,
    [HW_FRAME_GRANT] = hw_grant_on_frame,
    [HW_FRAME_PROOFS_ACK] = hw_proofs_on_ack,
    [HW_FRAME_PUBLISH] = hw_subscribe_on_region,
    [HW_FRAME_SYNCED] = hw_subscribe_on_synced,
    [HW_FRAME_FINISHES_DONE] = hw_channel_on_finishes_done,
};

void hw_session_dispatch(struct hw_session *session, const struct nt_frame *frame)
{
    struct hw_reader in = hw_reader_on(frame->data, frame->length);
    handler_fn handler = (session->is_initiator ? at_initiator : at_target)[frame->type];

    HW_ASSERT_LOCKED(session);
    /* Two frames may bring descriptors, so their handlers get the whole frame. */
    if (frame->type == HW_FRAME_CONN)
        hw_channel_on_message(session, &in, frame);
    else if (frame->type == HW_FRAME_KEY && session->is_initiator)
        hw_keys_on_frame(session, &in, frame);
    else if (handler)
        handler(session, &in);
    if (in.bad)
        nt_link_fail(&session->link,
                     hw_fail(HAUL_EIO, "it sent a malformed frame of type %u", frame->type));
}
