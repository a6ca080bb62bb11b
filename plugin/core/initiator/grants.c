/* Asks for grants, and stops the transfers of one that is refused or revoked. */
#include "plugin/core/initiator/grants.h"

#include <inttypes.h>

static struct hw_grant *find(struct hw_session *session, uint64_t lease)
{
    return HW_INDEX_OWNER(hw_index_find(&hw_initiator_of(session)->grants, lease, 0),
                          struct hw_grant, draining.node);
}

/* NULL without memory. */
static struct hw_grant *ask(struct hw_session *session, uint64_t lease)
{
    struct hw_grant *grant = calloc(1, sizeof(*grant));

    if (!grant)
        return NULL;
    grant->draining.of_lease = true;
    hw_index_add(&hw_initiator_of(session)->grants, &grant->draining.node, lease, 0);
    hw_session_send(session, HW_FRAME_GRANT_ASK, NULL, &(struct hw_msg){&lease, sizeof(lease)});
    return grant;
}

static bool goes_direct(const struct hw_xfer *xfer)
{
    for (unsigned i = 0; i < xfer->part_count; i++)
        if (xfer->parts[i].lane_queue->lane->direct)
            return true;
    return xfer->post.flags & HW_POST_SIGNAL && xfer->signal_part.lane_queue;
}

int hw_grant_get(struct hw_xfer *xfer)
{
    uint64_t lease = xfer->post.lease;

    if (!lease || !goes_direct(xfer))
        return HAUL_OK;
    if (!xfer->grant) {
        xfer->grant = find(xfer->session, lease);
        if (!xfer->grant && !(xfer->grant = ask(xfer->session, lease)))
            return hw_no_memory("a lease");
        LIST_INSERT_HEAD(&xfer->grant->users, xfer, grant_entry);
    }
    return xfer->grant->given ? HAUL_OK : HAUL_PENDING;
}

/* A refusal is not remembered, since the lease may yet be opened. */
static void refuse(struct hw_session *session, struct hw_grant *grant, int status,
                   const char *reason)
{
    struct hw_xfer *xfer;

    while ((xfer = LIST_FIRST(&grant->users))) {
        hw_grant_leave(xfer);
        hw_xfer_abort(xfer, hw_fail(status, "peer \"%s\": %s", session->name, reason));
    }
    hw_index_remove(&hw_initiator_of(session)->grants, &grant->draining.node);
    free(grant);
}

void hw_grant_on_frame(struct hw_session *session, struct hw_reader *in)
{
    char reason[HW_REASON_SIZE];
    struct hw_grant *grant = find(session, hw_get_int(in, 8));
    int status = hw_get_outcome(in, reason);

    if (in->bad || !grant || grant->given) {
        in->bad = true;
    } else if (status) {
        refuse(session, grant, status, reason);
    } else {
        grant->given = true;
        /* They wait among the transfers without a path, in the order of their posts. */
        hw_initiator_reroute(session);
    }
}

struct hw_grant *hw_grant_revoke(struct hw_session *session, uint64_t lease)
{
    struct hw_index *grants = &hw_initiator_of(session)->grants;
    struct hw_grant *grant = find(session, lease);
    struct hw_xfer *xfer;

    if (!grant || !grant->given)
        return NULL;
    hw_index_remove(grants, &grant->draining.node);
    hw_index_add(grants, &grant->draining.node, lease, (uintptr_t)grant);
    LIST_FOREACH(xfer, &grant->users, grant_entry)
        hw_xfer_abort(xfer, hw_fail(HAUL_EREVOKED,
                                    "peer \"%s\": lease %" PRIu64 " has expired or was revoked",
                                    session->name, lease));
    return grant;
}
