/* What a blob reaches, and what is left of that after blobs_revoke(). */
#include "test/conformance/suite.h"

#define PART (64 * KIB)

enum { FIRST, SECOND, PRIVATE, PARTS };

static const char *const names[PARTS] = {"first", "second", "private"};

/* The target's buffer has a named region in each part. Nothing is loaded yet. */
struct scene {
    struct t_link link;
    haul_region_t regions[PARTS];
};

static struct scene open_scene(void)
{
    struct scene scene = {{.agent = t_agent(t_initiator ? "initiator" : "target", 0, NULL),
                           .buf = t_buf(t_memory(), PARTS * PART, own_seed())}};

    for (size_t i = 0; i < PARTS; i++)
        scene.regions[i] =
            t_region_at(scene.link.agent, scene.link.buf, i * PART, PART, 0, names[i]);
    scene.link.remote = t_swap_u64(t_other, scene.link.buf->address);
    return scene;
}

/* The target exports a blob, of that part if it is a selecting one, and the initiator gets it. */
static struct t_blob pass_blob(struct scene *scene, uint32_t flags, size_t part)
{
    const struct haul_blob_params params = {sizeof(params), flags, &scene->regions[part],
                                            flags & HAUL_BLOB_SELECT ? 1 : 0};

    t_barrier(t_other);
    if (t_initiator)
        return t_receive_blob(t_other);

    struct t_blob blob = t_export(scene->link.agent, &params);

    t_send(t_other, blob.data, blob.length);
    return blob;
}

static struct t_blob load_blob(struct scene *scene, uint32_t flags, size_t part)
{
    struct t_blob blob = pass_blob(scene, flags, part);

    if (t_initiator)
        scene->link.peer = t_load(scene->link.agent, blob);
    return blob;
}

static int try_part(const struct t_link *link, uint32_t op, size_t part)
{
    return try_block(link->peer, op, link->buf->address + part * PART, link->remote + part * PART,
                     PART);
}

static int look_up(const struct t_link *link, size_t part)
{
    struct haul_region_info info = {sizeof(info)};

    CHECK_OK(haul->peer_sync(link->peer, &(uint64_t){0}, t_timeout()));
    return haul->peer_lookup(link->peer, names[part], 0, &info);
}

/* Both sides call these two. */

static void register_again(struct scene *scene, size_t part, size_t length)
{
    t_barrier(t_other);
    if (!t_initiator) {
        CHECK_OK(haul->region_deregister(scene->regions[part]));
        scene->regions[part] =
            t_region_at(scene->link.agent, scene->link.buf, part * PART, length, 0, names[part]);
    }
    t_barrier(t_other);
}

static void revoke_blobs(struct scene *scene)
{
    int status = HAUL_OK;

    t_barrier(t_other);
    if (!t_initiator)
        CHECK_SOON((status = haul->blobs_revoke(scene->link.agent)) != HAUL_EBUSY);
    CHECK_OK(status);
    t_barrier(t_other);
}

T_PAIR(reach_grows_with_each_blob)
{
    struct scene scene = open_scene();
    const struct t_link *link = &scene.link;

    load_blob(&scene, HAUL_BLOB_SELECT, FIRST);
    if (t_initiator) {
        CHECK_OK(try_part(link, HAUL_WRITE, FIRST));
        CHECK_OK(look_up(link, FIRST));
        CHECK_STATUS(look_up(link, SECOND), HAUL_ENOTFOUND);
    }
    load_blob(&scene, HAUL_BLOB_SELECT | HAUL_BLOB_BRIEF, SECOND);
    if (t_initiator)
        CHECK_OK(try_part(link, HAUL_WRITE, SECOND));
    /* Neither a region that comes later, nor one under a name that was listed. */
    register_again(&scene, PRIVATE, PART);
    register_again(&scene, FIRST, PART);
    if (t_initiator) {
        CHECK_STATUS(look_up(link, PRIVATE), HAUL_ENOTFOUND);
        CHECK_STATUS(look_up(link, FIRST), HAUL_ENOTFOUND);
        CHECK_EQ(t_peer_info(link->peer).region_count, 1);
    }
    load_blob(&scene, 0, 0);
    register_again(&scene, PRIVATE, PART);
    if (t_initiator) {
        CHECK_OK(look_up(link, PRIVATE));
        CHECK_OK(try_part(link, HAUL_WRITE, PRIVATE));
    }
    t_barrier(t_other);
    CHECK_FILLED(link->buf, T_INITIATOR_SEED);
}

T_PAIR(reach_of_a_range_covers_its_later_regions)
{
    struct scene scene = open_scene();
    const struct t_link *link = &scene.link;
    struct t_blob blob = pass_blob(&scene, HAUL_BLOB_SELECT | HAUL_BLOB_RANGES, FIRST);

    for (int round = 0; round < 2; round++) {
        register_again(&scene, FIRST, PART);
        if (!t_initiator)
            continue;
        if (!round)
            scene.link.peer = t_load(link->agent, blob);
        CHECK_OK(look_up(link, FIRST));
        CHECK_EQ(t_peer_info(link->peer).region_count, 1);
        CHECK_OK(try_part(link, HAUL_READ, FIRST));
    }
    CHECK_BYTES(link->buf, 0, PART, T_TARGET_SEED, 0);
    register_again(&scene, FIRST, 2 * PART);
    if (t_initiator)
        CHECK_STATUS(look_up(link, FIRST), HAUL_ENOTFOUND);
}

/* The initiator still knows where the other regions lie, from a whole blob that is revoked. */
T_PAIR(reach_is_checked_by_the_target)
{
    struct scene scene = open_scene();
    const struct t_link *link = &scene.link;

    load_blob(&scene, 0, 0);
    if (t_initiator)
        CHECK_OK(try_part(link, HAUL_READ, SECOND));
    revoke_blobs(&scene);
    load_blob(&scene, HAUL_BLOB_SELECT, FIRST);
    if (t_initiator) {
        const uint64_t counter = link->remote + PRIVATE * PART;
        const struct haul_block allowed = {link->buf->address, link->remote, 8};

        CHECK_OK(try_part(link, HAUL_WRITE, FIRST));
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
            CHECK_ERROR(try_part(link, op, PRIVATE), HAUL_EDENIED, "lists the region");
        for (size_t blocks = 0; blocks < 2; blocks++)
            CHECK_ERROR(try_transfer(link->peer,
                                     XFER_PARAMS(.op = HAUL_WRITE, .blocks = &allowed,
                                                 .block_count = blocks),
                                     SIGNAL(HAUL_POST_SIGNAL_SET, counter, 1)),
                        HAUL_EDENIED, "lists the region");
    }
    t_barrier(t_other);
    CHECK_BYTES(link->buf, PRIVATE * PART, PART, own_seed(), PRIVATE * PART);
}

static void expect_useless(struct t_link *link, struct t_blob blob)
{
    link->agent = t_agent("newcomer", 0, NULL);
    t_region(link->agent, link->buf);
    link->peer = t_load(link->agent, blob);
    CHECK_ERROR(try_part(link, HAUL_WRITE, FIRST), HAUL_EDENIED, "revoked this blob");
}

T_PAIR(reach_ends_when_the_blobs_are_revoked)
{
    struct scene scene = open_scene();
    struct t_link *link = &scene.link;
    struct t_blob selecting = pass_blob(&scene, HAUL_BLOB_SELECT, FIRST);
    struct t_blob whole = load_blob(&scene, 0, 0);
    haul_xfer_t xfer = 0;
    haul_peer_t peer;

    if (t_initiator) {
        CHECK_OK(try_part(link, HAUL_READ, SECOND));
        xfer = t_prepare_one(link, HAUL_WRITE, 0, 0, PART);
    }
    revoke_blobs(&scene);
    if (t_initiator) {
        struct t_link other = *link;

        CHECK(t_run(xfer, T_NOTIFY("too late")) < 0);
        CHECK_SOON(t_peer_info(link->peer).state == HAUL_PEER_LOST);
        expect_useless(&other, whole);
        expect_useless(&other, selecting);
    }
    t_barrier(t_other);
    if (!t_initiator) {
        CHECK_FILLED(link->buf, T_TARGET_SEED);
        EXPECT_NO_EVENT(link->agent, 0);
    }
    load_blob(&scene, 0, 0);
    if (t_initiator) {
        CHECK_OK(t_run(xfer, NULL));
        CHECK_ERROR(haul->peer_load(link->agent, whole.data, whole.length, &peer), HAUL_EDENIED,
                    "revoked this blob");
    }
    t_barrier(t_other);
    CHECK_BYTES(link->buf, 0, PART, T_INITIATOR_SEED, 0);
}

T_PAIR(reach_outlasts_a_connection)
{
    struct scene scene = open_scene();
    const struct t_link *link = &scene.link;
    struct t_blob first = load_blob(&scene, HAUL_BLOB_SELECT, FIRST);

    load_blob(&scene, HAUL_BLOB_SELECT | HAUL_BLOB_BRIEF, SECOND);
    if (!t_initiator) {
        haul_peer_t visitor = EXPECT_MESSAGE(link->agent, "connected");

        CHECK_SOON(haul->peer_remove(visitor) == HAUL_OK);
        return;
    }
    say(link->peer, "connected");
    CHECK_SOON(t_peer_info(link->peer).state == HAUL_PEER_LOST);
    t_load(link->agent, first);
    CHECK_OK(try_part(link, HAUL_READ, SECOND));
    CHECK_BYTES(link->buf, PART, PART, T_TARGET_SEED, PART);
}
