/* Priorities, seen in the order in which transfers end. */
#include "test/conformance/suite.h"

#define PIECE (t_config.scale > 1 ? 256 * KIB : MIB)
#define SMALL (4 * KIB)

struct race {
    struct t_link link;
    size_t count; /* of the transfers of PIECE bytes, which is more than any lane takes at once */
    haul_xfer_t *many;
    haul_xfer_t small;
};

/* Without a progress thread, nothing ends between the posts. */
static struct race set_up(uint32_t op)
{
    struct race race = {
        t_link(t_other, PIECE + SMALL, T_ONE_WAY, t_initiator ? "progress_thread=off" : NULL), 160};

    if (!t_initiator)
        return race;
    race.many = t_alloc(race.count * sizeof(*race.many));
    for (size_t i = 0; i < race.count; i++)
        race.many[i] = t_prepare_one(&race.link, op, 0, 0, PIECE);
    race.small = t_prepare_one(&race.link, op, PIECE, PIECE, SMALL);
    CHECK_OK(t_run(race.many[0], NULL));
    CHECK_OK(t_run(race.small, NULL));
    return race;
}

/* Posts the many and then the small one, and returns how many ended before it. */
static size_t place_of_small(const struct race *race, uint32_t many_flags, uint32_t small_flags)
{
    size_t place = 0;

    for (size_t i = 0; i < race->count; i++)
        CHECK_POSTED(haul->xfer_post(race->many[i], T_POST(.flags = HAUL_POST_EVENT | many_flags)));
    CHECK_POSTED(haul->xfer_post(race->small, T_POST(.flags = HAUL_POST_EVENT | small_flags)));
    for (size_t i = 0; i <= race->count; i++) {
        const struct haul_event *event = EXPECT_EVENT(race->link.agent, HAUL_EVENT_XFER_DONE);

        CHECK_EQ(event->status, HAUL_OK);
        place = event->xfer == race->small ? i : place;
    }
    return place;
}

/* A GPU, or one of several sockets, ends its share while the small one is on its way. */
static bool keeps_step(const struct race *race)
{
    return !strncmp(t_xfer_info(race->small).path, "local/", 6) && t_config.local != T_CUDA &&
           t_config.remote != T_CUDA &&
           !strcmp(t_xfer_info(race->small).path, t_xfer_info(race->many[0]).path);
}

static void check_passes(uint32_t op, uint32_t many_flags, uint32_t small_flags)
{
    struct race race = set_up(op);
    size_t place = SIZE_MAX, most = t_initiator && keeps_step(&race) ? 24 : race.count / 2;

    for (int tries = 0; t_initiator && tries < (keeps_step(&race) ? 1 : 10) && place > most;
         tries++)
        place = place_of_small(&race, many_flags, small_flags);
    CHECK_THAT(!t_initiator || place <= most, "%zu of %zu ended before it", place, race.count);
    t_barrier(t_other);
    CHECK_FILLED(race.link.buf, op == HAUL_WRITE ? T_INITIATOR_SEED : T_TARGET_SEED);
}

T_PAIR(priority_urgent_passes_normal)
{
    check_passes(HAUL_WRITE, 0, HAUL_POST_URGENT);
}

T_PAIR(priority_normal_passes_background)
{
    check_passes(HAUL_READ, HAUL_POST_BACKGROUND, 0);
}

T_PAIR(priority_urgent_waits_at_its_fence)
{
    struct race race = set_up(HAUL_WRITE);

    race.count = 32;
    if (t_initiator)
        CHECK_EQ(place_of_small(&race, HAUL_POST_BACKGROUND, HAUL_POST_URGENT | HAUL_POST_FENCE),
                 race.count);
}

/* The urgent ones are posted again as they end, so some always wait. */
T_PAIR(priority_background_does_not_starve)
{
    struct race race = set_up(HAUL_WRITE);
    const struct haul_post_params *urgent = T_POST(.flags = HAUL_POST_EVENT | HAUL_POST_URGENT);
    const struct haul_event *event;
    haul_xfer_t ended = 0;

    if (!t_initiator)
        return;
    for (size_t i = 1; i < race.count; i++)
        CHECK_POSTED(haul->xfer_post(race.many[i], urgent));
    CHECK_POSTED(
        haul->xfer_post(race.many[0], T_POST(.flags = HAUL_POST_EVENT | HAUL_POST_BACKGROUND)));
    for (int passed = 0; ended != race.many[0]; passed++) {
        CHECK(passed < 2000);
        CHECK_OK(haul->event_next(race.link.agent, t_timeout(), &event));
        CHECK_EQ(event->status, HAUL_OK);
        ended = event->xfer;
        haul->event_free(event);
        CHECK_POSTED(haul->xfer_post(ended, urgent));
    }
}

/* A paced transfer is cut at other places than a normal one. */
T_PAIR(priority_background_moves_every_block)
{
    size_t length = 3000, count = bulk() / 2 / length;
    struct model model = model_open(bulk(), NULL);
    struct haul_block *blocks = scattered(count, length, t_config.seed);
    haul_xfer_t xfer = model_prepare(&model, HAUL_WRITE, blocks, count);

    model_apply(&model, HAUL_WRITE, blocks, count);
    if (t_initiator)
        CHECK_OK(t_run(xfer, T_POST(.flags = HAUL_POST_BACKGROUND)));
    t_barrier(t_other);
    model_check(&model);
}

T_CASE(report_latencies_by_priority)
{
    struct t_buf *buf = t_buf(t_memory(), 16, 1);
    haul_agent_t agent = t_agent("me", 0, NULL);
    struct haul_block block = {buf->address, buf->address + 8, 8};
    size_t length = 64 * KIB;
    char *text = t_alloc(length);

    t_region(agent, buf);

    haul_peer_t peer = t_load(agent, t_export(agent, NULL));
    haul_xfer_t xfer = t_prepare(peer, HAUL_WRITE, &block, 1);

    CHECK_ERROR(t_run(xfer, T_POST(.flags = HAUL_POST_URGENT | HAUL_POST_BACKGROUND)), HAUL_EINVAL,
                "not both");
    CHECK_OK(t_run(xfer, T_POST(.flags = HAUL_POST_URGENT)));
    CHECK_OK(t_run(xfer, T_POST(.flags = HAUL_POST_URGENT)));
    CHECK_OK(t_run(xfer, T_POST(.flags = HAUL_POST_BACKGROUND)));
    CHECK_SOON(haul->peer_remove(peer) != HAUL_EBUSY);
    CHECK_OK(haul->metrics_text(agent, text, &length));
    CHECK_HAS(text, "# TYPE haulway_latency_seconds histogram\n");
    CHECK_HAS(text, "_bucket{agent=\"me\",priority=\"normal\",le=\"0.00001\"} 0\n");
    CHECK_HAS(text, "_bucket{agent=\"me\",priority=\"urgent\",le=\"+Inf\"} 2\n");
    CHECK_HAS(text, "_count{agent=\"me\",priority=\"background\"} 1\n");
    CHECK_HAS(text, "_sum{agent=\"me\",priority=\"normal\"} 0.0\n");
}
