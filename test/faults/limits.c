/* Past a stated limit, the refusal is quick and allocates nothing large. */
#include <sys/mman.h>

#include "test/faults/rig/forge.h"
#include "test/faults/rig/shim.h"
#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

static int64_t started;

static void start_watching(void)
{
    shim_asked();
    started = t_now();
}

static void check_cheap(void)
{
    CHECK(t_now() - started < SECOND * t_config.scale);
    CHECK(shim_asked() < 64 * KIB);
}

#define CHECK_REFUSED(call, limit)                                                                 \
    (start_watching(), CHECK_ERROR(call, HAUL_ELIMIT, text_of("%u", limit)), check_cheap())

/* An argument that the library crashes on if it so much as looks at it. */
static void *untouchable(void)
{
    struct t_buf *buf = t_buf(T_HOST, 4 * KIB, 0);

    CHECK(!mprotect(t_at(buf, 0), buf->size, PROT_NONE));
    return t_at(buf, 0);
}

static struct side *connected_side(void)
{
    shim_install();

    struct side *me = SIDE_HERE("initiator");
    struct side *target = SIDE_APART("target");

    side_load(me, target);
    expect_working(me, target);
    return me;
}

T_CASE(limits_on_blocks)
{
    static const uint64_t counts[] = {HAUL_MAX_BLOCKS + 1, UINT64_C(1) << 61, UINT64_MAX};
    /* The product of the last two pairs wraps around. */
    static const uint64_t shapes[][2] = {
        {2, HAUL_MAX_BLOCKS / 2 + 1}, {UINT64_C(1) << 32, UINT64_C(1) << 32}, {UINT64_MAX, 2}};
    struct side *me = connected_side();
    void *array = untouchable();
    haul_xfer_t xfer;

    for (size_t i = 0; i < T_COUNT(counts); i++) {
        struct haul_xfer_params list = {sizeof(list), 0, HAUL_WRITE, 0, array, counts[i]};
        struct haul_pages pages = {array, array, shapes[i][1], 64};
        struct haul_xfer_params paged = {
            sizeof(paged), .op = HAUL_WRITE, .layer_count = shapes[i][0], 64, pages, pages};

        CHECK_REFUSED(haul->xfer_prepare(me->peer, &list, &xfer), HAUL_MAX_BLOCKS);
        CHECK_REFUSED(haul->xfer_prepare(me->peer, &paged, &xfer), HAUL_MAX_BLOCKS);
    }
}

T_CASE(limits_on_messages_and_blobs)
{
    struct side *me = connected_side();
    void *data = untouchable();
    haul_peer_t peer;

    ASK(me, prepare_whole, HAUL_WRITE);
    for (int huge = 0; huge < 2; huge++) {
        size_t message = huge ? SIZE_MAX : HAUL_MAX_MESSAGE + 1;
        size_t blob = huge ? SIZE_MAX : HAUL_MAX_BLOB + 1;

        CHECK_REFUSED(haul->notify(me->peer, data, message), HAUL_MAX_MESSAGE);
        CHECK_REFUSED(haul->xfer_post(me->xfer, T_POST(HAUL_POST_NOTIFY, data, message)),
                      HAUL_MAX_MESSAGE);
        CHECK_REFUSED(haul->peer_load(me->agent, data, blob, &peer), HAUL_MAX_BLOB);
    }
    CHECK_OK(t_run(me->xfer, NULL));
}

T_CASE(limits_on_names)
{
    char name[HAUL_MAX_NAME + 2] = "";
    haul_agent_t agent;

    shim_install();
    memset(name, 'n', HAUL_MAX_NAME + 1);
    CHECK_REFUSED(t_try_agent(name, 0, NULL, &agent), HAUL_MAX_NAME);
    t_agent(name + 1, 0, NULL);
}

T_CASE(limits_on_regions)
{
    if (usage_is_inflated())
        t_skip("a million regions are too slow under a sanitizer");
    shim_install();

    struct t_buf *buf = t_buf(T_HOST, HAUL_MAX_REGIONS + 1, 0);
    haul_agent_t agent = t_agent("full", 0, "engine=local");
    struct haul_region_params params = {sizeof(params), .length = 1};
    haul_region_t region = 0, last = 0;

    for (size_t i = 0; i < HAUL_MAX_REGIONS; i++) {
        params.address = t_at(buf, i);
        CHECK_OK(haul->region_register(agent, &params, &last));
    }
    params.address = t_at(buf, HAUL_MAX_REGIONS);
    CHECK_REFUSED(haul->region_register(agent, &params, &region), HAUL_MAX_REGIONS);
    CHECK_OK(haul->region_deregister(last));
    CHECK_OK(haul->region_register(agent, &params, &region));
}

T_CASE(limits_on_a_blobs_regions)
{
    shim_install();

    haul_agent_t agent = t_agent("loader", 0, NULL);
    struct t_blob blob = t_export(t_agent("empty", 0, NULL), NULL);
    ptrdiff_t count = (ptrdiff_t)blob.length - 8;
    haul_peer_t peer;

    forge(blob, count, &(uint32_t){UINT32_MAX}, 4);
    CHECK_REFUSED(haul->peer_load(agent, blob.data, blob.length, &peer), HAUL_MAX_REGIONS);
    forge(blob, count, &(uint32_t){HAUL_MAX_REGIONS}, 4);
    start_watching();
    CHECK_STATUS(haul->peer_load(agent, blob.data, blob.length, &peer), HAUL_EBLOB);
    check_cheap();
}

/* The peers are made up, and have no address at which the agent could call them. */
T_CASE(limits_on_peers)
{
    if (!getenv("HAUL_TEST_SLOW"))
        t_skip("loading so many takes some ten seconds; HAUL_TEST_SLOW=1 runs it");
    shim_install();

    haul_agent_t agent = t_agent("full", 0, "notify=tcp log_level=error progress_thread=off");
    struct t_blob blob = t_export(t_agent("x", 0, NULL), NULL);
    haul_peer_t peer, last = 0;

    forge(blob, BLOB_NAME + 1, "\0\0\0\0", 5);
    for (uint64_t id = 1; id <= HAUL_MAX_PEERS; id++) {
        forge(blob, BLOB_ID, &id, sizeof(id));
        last = t_load(agent, blob);
    }
    forge(blob, BLOB_ID, &(uint64_t){UINT32_MAX}, 8);
    CHECK_REFUSED(haul->peer_load(agent, blob.data, blob.length, &peer), HAUL_MAX_PEERS);
    CHECK_OK(haul->peer_remove(last));
    CHECK_SOON((haul->agent_progress(agent),
                haul->peer_load(agent, blob.data, blob.length, &peer) == HAUL_OK));
}
