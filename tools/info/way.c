/* Reaches a target, moves bytes to it and back, and asks it to do its part. */
#include "tools/info/way.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tools/info/budget.h"

static uint64_t serial;

bool way_fail(struct way *way, const char *format, ...)
{
    va_list arguments;
    char reason[2048];

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    if (!*noted(&way->found, "reason"))
        note(&way->found, "reason", "%s", reason);
    return false;
}

bool way_call(struct way *way, int status)
{
    if (status >= 0)
        return true;
    way_fail(way, "%s", haul->last_error());
    if (status == HAUL_ELOST)
        note(&way->found, "silent", "yes");
    return false;
}

static int64_t answer_us(void)
{
    return (int64_t)(ANSWER_SHARE * test_seconds * 1e6);
}

static int load_hex(struct way *way, const char *hex)
{
    size_t length = strlen(hex) / 2;
    unsigned char *blob = allocate(length, 1);

    for (size_t i = 0; i < length; i++)
        blob[i] = (unsigned char)strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);

    int status = haul->peer_load(way->own->agent, blob, length, &way->peer);

    free(blob);
    return status;
}

bool way_open(struct way *way, struct target *own, const struct facts *order)
{
    const char *address = noted(order, "address");

    *way = (struct way){own, .flags = (uint32_t)noted_number(order, "flags"), .block = LARGE_BLOCK};
    return way_call(way, *address ? haul->peer_connect(own->agent, address, answer_us(), &way->peer)
                                  : load_hex(way, noted(order, "blob"))) &&
           way_look_up(way, TARGET_REGION, &way->remote);
}

bool way_look_up(struct way *way, const char *name, uint64_t *address)
{
    struct haul_region_info region = {sizeof(region)};
    int status = haul->peer_lookup(way->peer, name, answer_us(), &region);

    *address = region.address;
    return way_call(way, status);
}

struct range way_range(const struct way *way, uint32_t op, uint64_t offset, uint64_t bytes)
{
    return (struct range){op, (uintptr_t)way->own->pool.base + offset, way->remote + offset, bytes};
}

bool way_prepare(struct way *way, struct range range, haul_xfer_t *xfer)
{
    uint64_t length = range.bytes < way->block ? range.bytes : way->block;
    uint64_t count = range.bytes / length;
    struct haul_block *blocks = allocate(count, sizeof(*blocks));
    const struct haul_xfer_params params = {sizeof(params), way->flags, range.op, .blocks = blocks,
                                            .block_count = count};

    for (uint64_t i = 0; i < count; i++)
        blocks[count - 1 - i] =
            (struct haul_block){range.local + i * length, range.remote + i * length, length};

    bool prepared = way_call(way, haul->xfer_prepare(way->peer, &params, xfer));

    free(blocks);
    return prepared;
}

bool way_wait(struct way *way, haul_xfer_t xfer, uint32_t op)
{
    int status = haul->xfer_wait(xfer, answer_us());

    if (status == HAUL_PENDING) {
        note(&way->found, "stuck", "yes");
        return way_fail(way, "a transfer did not end within %.1f s", ANSWER_SHARE * test_seconds);
    }
    if (!status && op == HAUL_WRITE) {
        way->info.size = sizeof(way->info);
        status = haul->xfer_info(xfer, &way->info);
    }
    return way_call(way, status);
}

bool way_move(struct way *way, struct range range, const struct haul_post_params *post)
{
    haul_xfer_t xfer;

    if (!way_prepare(way, range, &xfer))
        return false;

    bool moved = way_call(way, haul->xfer_post(xfer, post)) && way_wait(way, xfer, range.op);

    haul->xfer_release(xfer);
    return moved;
}

struct facts way_request(const char *action, uint64_t bytes, uint64_t seed)
{
    struct facts request = {0};

    note(&request, "do", "%s", action);
    note_number(&request, "serial", ++serial);
    note_number(&request, "bytes", bytes);
    note_number(&request, "seed", seed);
    return request;
}

bool way_hear(struct way *way, int64_t timeout_us, struct facts *answer)
{
    const struct haul_event *event;

    while (!answer->count && !haul->event_next(way->own->agent, timeout_us, &event)) {
        if (event->type == HAUL_EVENT_NOTIFICATION)
            facts_unpack(answer, event->message, event->message_length);
        haul->event_free(event);
        if (noted_number(answer, "serial") != serial || *noted(answer, "do"))
            facts_free(answer);
    }
    return answer->count;
}

bool way_await(struct way *way, struct facts *answer)
{
    struct haul_peer_info peer = {sizeof(peer)};
    double deadline = now() + ANSWER_SHARE * test_seconds;

    while (!way_hear(way, 100000, answer)) {
        bool lost = !haul->peer_info(way->peer, &peer) && peer.state == HAUL_PEER_LOST;

        if (!lost && now() < deadline)
            continue;
        note(&way->found, "silent", "yes");
        return lost ? way_fail(way, "the target is lost: %s", peer.reason)
                    : way_fail(way, "the target did not answer within %.1f s",
                               ANSWER_SHARE * test_seconds);
    }
    return !*noted(answer, "reason") || way_fail(way, "%s", noted(answer, "reason"));
}

bool way_ask(struct way *way, struct facts request, struct facts *answer)
{
    struct facts unwanted = {0};

    answer = answer ? answer : &unwanted;
    facts_free(answer);

    bool done = way_call(way, facts_notify(way->peer, &request)) && way_await(way, answer);

    facts_free(&unwanted);
    return done;
}
