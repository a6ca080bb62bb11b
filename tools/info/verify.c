/* Tests that bytes arrive unchanged, before their signal, and not after a revocation. */
#include "tools/info/verify.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tools/info/budget.h"
#include "tools/info/content.h"

/* The span grows until a write takes this long. */
#define SPAN_SECONDS 0.003
#define MAX_SMALL_BLOCKS 4096
/* Rounds of the ordering step. After the least, it stops when its time is up. */
#define LEAST_ROUNDS 3
#define MOST_ROUNDS 48
#define ORDERING_SECONDS 0.04
#define WRITERS 3

uint64_t verify_span(struct way *way)
{
    uint64_t most = way->block == SMALL_BLOCK ? MAX_SMALL_BLOCKS * SMALL_BLOCK : SPAN_BYTES;
    uint64_t span = 2 * LARGE_BLOCK;

    /* The first write may set the path up, so its time does not count. */
    if (!way_move(way, way_range(way, HAUL_WRITE, 0, span), NULL))
        return 0;
    for (; span < most; span *= 2) {
        double start = now();

        if (!way_move(way, way_range(way, HAUL_WRITE, 0, span), NULL))
            return 0;
        if (now() - start > SPAN_SECONDS)
            break;
    }
    return span;
}

/* Takes the target's answer to a comparison, and frees it. */
static bool target_agrees(struct way *way, bool answered, struct facts *answer, const char *fault)
{
    bool agrees =
        answered && (!*noted(answer, "wrong") ||
                     way_fail(way, "%s, at offset %" PRIu64, fault, noted_number(answer, "wrong")));

    facts_free(answer);
    return agrees;
}

static bool was_written(struct way *way, uint64_t span, uint64_t seed)
{
    struct facts answer = {0};

    return target_agrees(way, way_ask(way, way_request("compare", span, seed), &answer), &answer,
                         "a write left wrong bytes at the target");
}

static bool read_back(struct way *way, uint64_t span)
{
    struct range range = way_range(way, HAUL_READ, 0, span);

    range.local += SPAN_BYTES;
    return way_move(way, range, NULL);
}

static bool was_read(struct way *way, uint64_t span, uint64_t seed)
{
    uint64_t wrong = content_compare(&way->own->pool, SPAN_BYTES, span, seed);

    return wrong == ALL_RIGHT ||
           way_fail(way, "a read brought wrong bytes, at offset %" PRIu64, wrong);
}

bool verify_bytes(struct way *way, uint64_t span)
{
    uint64_t ours = content_seed(), theirs = content_seed();

    content_fill(&way->own->pool, 0, span, ours);
    return way_move(way, way_range(way, HAUL_WRITE, 0, span), NULL) &&
           was_written(way, span, ours) && way_ask(way, way_request("fill", span, theirs), NULL) &&
           read_back(way, span) && was_read(way, span, theirs);
}

bool verify_busy(struct way *way, uint64_t span)
{
    uint64_t seed = content_seed();

    content_fill(&way->own->pool, 0, span, seed);
    if (!way_ask(way, way_request("busy", 0, 0), NULL))
        return false;
    target_keep_busy(way->own, true);

    bool moved = way_move(way, way_range(way, HAUL_WRITE, 0, span), NULL) && read_back(way, span);

    target_keep_busy(way->own, false);
    return moved && way_ask(way, way_request("rest", 0, 0), NULL) && was_written(way, span, seed) &&
           was_read(way, span, seed);
}

/* `flag` is the HAUL_POST_* by which the target learns that the bytes are there. */
static bool ordering_round(struct way *way, uint64_t bytes, uint32_t flag)
{
    uint64_t seed = content_seed();
    struct facts watch = way_request("watch", bytes, seed), answer = {0};
    struct haul_post_params post = {sizeof(post), flag};
    bool notifies = flag == HAUL_POST_NOTIFY;
    char *message = NULL;

    content_fill(&way->own->pool, 0, bytes, seed);
    if (notifies)
        note(&watch, "notification", "yes");

    bool works = way_ask(way, watch, &answer);
    struct facts arrived = way_request("arrived", 0, 0);

    if (notifies) {
        post.message = message = facts_pack(&arrived, &post.message_length);
    } else {
        post.signal_address = way->remote + TARGET_BYTES;
        post.signal_value = flag == HAUL_POST_SIGNAL_ADD ? 1 : noted_number(&answer, "value");
    }
    facts_free(&answer);
    works = works && way_move(way, way_range(way, HAUL_WRITE, 0, bytes), &post) &&
            (notifies || way_call(way, facts_notify(way->peer, &arrived))) &&
            way_await(way, &answer);
    facts_free(&arrived);
    free(message);
    return target_agrees(way, works, &answer,
                         notifies ? "the target saw old bytes after the notification"
                                  : "the target saw old bytes after the signal");
}

bool verify_ordering(struct way *way, uint64_t span)
{
    static const uint32_t flags[] = {HAUL_POST_SIGNAL_ADD, HAUL_POST_NOTIFY, HAUL_POST_SIGNAL_SET};
    double deadline = now() + ORDERING_SECONDS;

    /* Rounds of few bytes take turns with whole ones, since their signal follows most closely. */
    for (unsigned round = 0; round < LEAST_ROUNDS || (round < MOST_ROUNDS && now() < deadline);
         round++)
        if (!ordering_round(way, round % 2 ? 2 * LARGE_BLOCK : span, flags[round % COUNT(flags)]))
            return false;
    return true;
}

/*
 * Keeps writes running while the target revokes them, and returns with its answer.
 */
static bool write_until_revoked(struct way *way, const haul_xfer_t *xfers, uint64_t lease)
{
    const struct haul_post_params post = {sizeof(post), .lease = lease};
    struct facts request = way_request("revoke", 0, 0), answer = {0};
    double deadline = now() + ANSWER_SHARE * test_seconds;
    bool works = true, stopped = false;

    if (lease)
        note(&request, "lease", "yes");
    for (int i = 0; works && i < WRITERS; i++)
        works = way_call(way, haul->xfer_post(xfers[i], &post));
    works = works && way_wait(way, xfers[0], HAUL_WRITE) &&
            way_call(way, haul->xfer_post(xfers[0], &post)) &&
            way_call(way, facts_notify(way->peer, &request));
    for (int i = 1; works && !stopped && !way_hear(way, 0, &answer) && now() < deadline;) {
        int status = haul->xfer_wait(xfers[i], 1000);

        if (!status) {
            status = haul->xfer_post(xfers[i], &post);
            i = (i + 1) % WRITERS;
        }
        stopped = status < 0;
    }
    works = works && way_await(way, &answer);
    facts_free(&request);
    facts_free(&answer);
    return works;
}

/* Waits for the writes to end, and posts one more. Returns false if that one succeeds. */
static bool stay_revoked(struct way *way, const haul_xfer_t *xfers, uint64_t lease)
{
    const struct haul_post_params post = {sizeof(post), .lease = lease};
    int64_t timeout_us = (int64_t)(TARGET_SHARE * test_seconds * 1e6);

    for (int i = 0; i < WRITERS; i++)
        if (haul->xfer_wait(xfers[i], timeout_us) == HAUL_PENDING)
            return way_fail(way, "a revoked write did not end");
    if (haul->xfer_post(xfers[0], &post) < 0 || haul->xfer_wait(xfers[0], timeout_us) < 0)
        return true;
    return way_fail(way, "a write did not fail after %s",
                    lease ? "its lease was revoked" : "its region was deregistered");
}

static bool revocation_round(struct way *way, uint64_t span, bool by_lease)
{
    struct facts offer = way_request("offer", span, content_seed()), answer = {0};
    struct range range = way_range(way, HAUL_WRITE, 0, span);
    haul_xfer_t xfers[WRITERS];
    int count = 0;

    if (by_lease)
        note(&offer, "lease", "yes");

    bool works =
        way_ask(way, offer, &answer) && way_look_up(way, noted(&answer, "name"), &range.remote);
    uint64_t lease = noted_number(&answer, "lease");

    while (works && count < WRITERS) {
        works = way_prepare(way, range, &xfers[count]);
        count += works;
    }
    works = works && write_until_revoked(way, xfers, lease) && stay_revoked(way, xfers, lease) &&
            way_ask(way, way_request("recompare", 0, 0), &answer);
    while (count)
        haul->xfer_release(xfers[--count]);
    return target_agrees(way, works, &answer,
                         by_lease ? "bytes landed after their lease was revoked"
                                  : "bytes landed after their region was deregistered");
}

bool verify_revocation(struct way *way, uint64_t span)
{
    return revocation_round(way, span, true) && revocation_round(way, span, false);
}
