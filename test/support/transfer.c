/* Prepares and runs transfers, and awaits events. */
#include "test/support/internal.h"

haul_xfer_t t_prepare(haul_peer_t peer, uint32_t op, const struct haul_block *blocks, size_t count)
{
    struct haul_xfer_params params = {
        .size = sizeof(params), .op = op, .blocks = blocks, .block_count = count};
    haul_xfer_t xfer = 0;

    t_check_status("xfer_prepare", haul->xfer_prepare(peer, &params, &xfer), HAUL_OK);
    return xfer;
}

haul_xfer_t t_prepare_one(const struct t_link *link, uint32_t op, size_t local, size_t remote,
                          size_t length)
{
    struct haul_block block = {link->buf->address + local, link->remote + remote, length};

    return t_prepare(link->peer, op, &block, 1);
}

int t_run(haul_xfer_t xfer, const struct haul_post_params *params)
{
    int status = haul->xfer_post(xfer, params);

    return status == HAUL_PENDING ? haul->xfer_wait(xfer, t_timeout()) : status;
}

void t_move(const struct t_link *link, uint32_t op, size_t local, size_t remote, size_t length)
{
    haul_xfer_t xfer = t_prepare_one(link, op, local, remote, length);

    t_check_status(op == HAUL_WRITE ? "a write" : "a read", t_run(xfer, NULL), HAUL_OK);
    t_check_status("xfer_release", haul->xfer_release(xfer), HAUL_OK);
}

struct haul_xfer_info t_xfer_info(haul_xfer_t xfer)
{
    struct haul_xfer_info info = {.size = sizeof(info)};

    t_check_status("xfer_info", haul->xfer_info(xfer, &info), HAUL_OK);
    return info;
}

static void free_event(void *event)
{
    haul->event_free(event);
}

static _Noreturn void unexpected(const struct haul_event *event, uint32_t want)
{
    t_fail("got an event of type %u, not %u: from \"%s\", %s \"%s\", message \"%.40s\"",
           event->type, want, event->peer_name, haul->status_name(event->status), event->reason,
           event->message ? (const char *)event->message : "");
}

const struct haul_event *t_expect_event(haul_agent_t agent, uint32_t type)
{
    const struct haul_event *event = NULL;

    t_check_status("event_next", haul->event_next(agent, t_timeout(), &event), HAUL_OK);
    if (event->type != type)
        unexpected(event, type);
    return t_defer(free_event, (void *)event);
}

haul_peer_t t_expect_message(haul_agent_t agent, const char *text)
{
    const struct haul_event *event = t_expect_event(agent, HAUL_EVENT_NOTIFICATION);

    t_check_str("the message", event->message, text);
    t_check_eq("its length", event->message_length, strlen(text));
    return event->peer;
}

void t_expect_no_event(haul_agent_t agent, int64_t us)
{
    const struct haul_event *event = NULL;
    int status = haul->event_next(agent, us, &event);

    if (status == HAUL_OK)
        unexpected(event, 0);
    t_check_status("event_next", status, HAUL_PENDING);
}
