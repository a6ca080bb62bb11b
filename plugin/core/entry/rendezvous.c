/* peer_connect(): fetches a listener's blob, then goes on as if the program had loaded it. */
#include "plugin/base/error.h"
#include "plugin/core/entry/lookup.h"
#include "plugin/core/entry/peer.h"
#include "plugin/core/progress/wait.h"

#define RESOLVE_GAP (200 * HW_MS)

struct rendezvous {
    struct hw_agent *agent;
    struct nt_dial dial;
    int status;
};

static bool agent_closes(void *agent)
{
    return ((struct hw_agent *)agent)->closing;
}

static int64_t time_left(int64_t deadline)
{
    int64_t now = hw_now();

    return deadline == INT64_MAX ? deadline : deadline > now ? deadline - now : 0;
}

/* Tries again and again, since a host's name may not exist until the peer has started. */
static int resolve(struct hw_agent *agent, const char *address, int64_t deadline,
                   struct nt_addresses *out)
{
    int status;

    while ((status = nt_resolve(address, -1, out)) == HAUL_ENOTFOUND) {
        int64_t left = time_left(deadline);

        if (!left)
            return hw_fail(HAUL_ETIMEDOUT, "%s", hw_error());
        if (hw_wait(agent,
                    &(struct hw_wait){agent_closes, agent, (int64_t)hw_min(left, RESOLVE_GAP)}))
            return hw_agent_check_open(agent);
    }
    if (!status && (nt_address_is_wildcard(&out->items[0]) || !out->items[0].port))
        return hw_fail(HAUL_EINVAL, "\"%s\" names no host and port to connect to", address);
    return status;
}

static bool has_answer(void *arg)
{
    struct rendezvous *rendezvous = arg;

    if (rendezvous->status == HAUL_PENDING)
        rendezvous->status = rendezvous->agent->closing ? hw_agent_check_open(rendezvous->agent)
                                                        : nt_dial_step(&rendezvous->dial, hw_now());
    return rendezvous->status != HAUL_PENDING;
}

static int fetch_blob(struct rendezvous *rendezvous, const char *address, int64_t deadline,
                      struct hw_session **session)
{
    struct hw_agent *agent = rendezvous->agent;
    struct nt_dial *dial = &rendezvous->dial;
    int status = resolve(agent, address, deadline, &dial->to.addresses);

    if (status)
        return status;
    if (!hw_wait(agent, &(struct hw_wait){has_answer, rendezvous, time_left(deadline),
                                          .poll_interval_ns = HW_MS}))
        return hw_fail(HAUL_ETIMEDOUT, "no agent answered at %s in time (%s)", address,
                       dial->last_error);
    if (rendezvous->status)
        return hw_fail(rendezvous->status, "cannot connect to %s: %s", address, hw_error());
    return hw_peer_open(agent, dial->welcome.body, dial->welcome.body_length, session);
}

int hw_peer_connect(struct hw_agent *agent, const char *address, int64_t timeout_ns,
                    haul_peer_t *peer)
{
    struct hw_session *session = NULL;
    int64_t deadline = hw_time_after(hw_now(), timeout_ns);
    struct rendezvous rendezvous = {
        agent, {.self = &agent->self, .purpose = NT_RENDEZVOUS, .epoll_fd = -1}, HAUL_PENDING};

    nt_dial_start(&rendezvous.dial);

    int status = fetch_blob(&rendezvous, address, deadline, &session);

    nt_dial_stop(&rendezvous.dial);
    if (status)
        return status;
    return hw_peer_finish_load(session, hw_lookup_sync(session, time_left(deadline)), peer);
}
