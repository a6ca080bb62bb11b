/* Announces messages over the link, where their transport raises no events: srd, on EFA. */
#include "ucx_backend/ucx.h"

/* After a wake-up the peer polls often for much longer than this. */
#define WAKE_EVERY HW_MS

void hw_ucx_wake_peer(struct ucx_conn *conn)
{
    static const uint8_t kind = UCX_WAKE;

    if (!conn->transports.eventless || hw_now() - conn->peer.woken_at < WAKE_EVERY)
        return;
    conn->peer.woken_at = hw_now();
    /* If the link is down, so is the connection. */
    hw_conn_send(conn->core, &(struct hw_msg){.data = &kind, .length = 1});
}

void hw_ucx_on_wake(struct ucx_worker *worker)
{
    ucx_count(worker->ucx, UCX_WAKES_RECEIVED, 1);
    ucx_lock(worker);
    worker->needs_poll = true;
    hw_ucx_worker_signal(worker);
    ucx_unlock(worker);
}
