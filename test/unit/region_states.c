/* A region's states, where revocations are busy or overlap. Two agents share this process. */
#include "plugin/core/entry/lifecycle.h"
#include "plugin/core/entry/lookup.h"
#include "plugin/core/entry/peer.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/entry/register.h"
#include "plugin/core/team/team.h"
#include "test/support/check.h"
#include "test/support/setup.h"

#define TIMEOUT (30 * HW_SECOND)
#define SIZE 4096

static struct hw_agent *owner;
static struct hw_agent *reader; /* it has no progress thread, and so answers only when polled */
static struct hw_session *session;
static struct hw_region *region;
static struct hw_xfer *xfer;
static char copy[SIZE];
static atomic_int toggling;

static int read_region(void)
{
    int status = hw_xfer_post(xfer, &(struct haul_post_params){0});

    return status == HAUL_PENDING ? hw_xfer_wait(xfer, TIMEOUT) : status;
}

/* The reader subscribes to the owner's region "kv", and reads it once over a direct lane. */
static void start(void)
{
    struct haul_option quick = {"busy_timeout", "2ms"};
    struct haul_option passive = {"progress_thread", "off"};
    const struct hw_arena *memory;
    struct haul_region_info info;
    uint8_t blob[4096];
    size_t length = sizeof(blob);
    uint64_t handle;

    CHECK_EQ(
        hw_agent_create(&(struct haul_agent_params){.options = &quick, .option_count = 1}, &owner),
        HAUL_OK);
    CHECK_EQ(hw_agent_create(&(struct haul_agent_params){.options = &passive, .option_count = 1},
                             &reader),
             HAUL_OK);
    CHECK_EQ(hw_arena_alloc(SIZE, &memory), HAUL_OK);

    struct haul_region_params theirs = {.address = memory->address, .length = SIZE, .name = "kv"};
    struct haul_region_params ours = {.address = copy, .length = SIZE};
    struct haul_block block = {(uintptr_t)copy, (uintptr_t)memory->address, SIZE};
    struct haul_xfer_params params = {sizeof(params), HAUL_XFER_ONE_SIDED, HAUL_READ, 0, &block, 1};

    CHECK_EQ(hw_region_register(reader, &ours, &handle), HAUL_OK);
    CHECK_EQ(hw_region_register(owner, &theirs, &handle), HAUL_OK);
    region = hw_object_get(handle, HW_REGION);
    CHECK_EQ(hw_agent_write_blob(owner, 0, NULL, 0, blob, &length), HAUL_OK);
    CHECK_EQ(hw_peer_load(reader, blob, length, &handle), HAUL_OK);
    session = hw_object_get(handle, HW_PEER);
    CHECK_EQ(hw_lookup_region(session, "kv", TIMEOUT, &info), HAUL_OK);
    CHECK_EQ(hw_xfer_prepare_within(session, &params, NULL, &xfer), HAUL_OK);
    CHECK_EQ(read_region(), HAUL_OK);
}

static void stop(void)
{
    int status;

    CHECK_EQ(hw_xfer_destroy(&xfer), HAUL_OK);
    hw_session_put(session);
    hw_object_put(&region->object);
    CHECK_EQ(hw_agent_destroy(reader, hw_teams_close), HAUL_OK);
    CHECK_SOON((status = hw_agent_destroy(owner, hw_teams_close)) != HAUL_EBUSY);
    CHECK_EQ(status, HAUL_OK);
    hw_object_put(&reader->object);
    hw_object_put(&owner->object);
}

/* The reader looks as if it were frozen in the middle of a copy. */
static void test_deregistration_after_a_busy_suspension(void)
{
    struct haul_region_info info;

    start();
    nt_link_host_guard(&session->link)->inside++;
    CHECK_EQ(hw_region_suspend(region), HAUL_EBUSY);
    CHECK_EQ(hw_region_resume(region), HAUL_ESTATE);
    CHECK_EQ(hw_region_deregister(region), HAUL_EBUSY);
    CHECK_EQ(hw_region_suspend(region), HAUL_ESTATE);
    nt_link_host_guard(&session->link)->inside--;
    CHECK_EQ(hw_region_deregister(region), HAUL_OK);
    CHECK_EQ(hw_lookup_sync(session, TIMEOUT), HAUL_OK);
    CHECK_EQ(hw_lookup_region(session, "kv", 0, &info), HAUL_ENOTFOUND);
    stop();
}

static void *toggle(void *unused)
{
    for (int i = 0; i < 200; i++) {
        int status = hw_region_suspend(region);

        CHECK(status == HAUL_OK || status == HAUL_EBUSY);
        status = hw_region_resume(region);
        CHECK(status == HAUL_OK || status == HAUL_ESTATE);
    }
    toggling--;
    return NULL;
}

static void test_two_threads_suspend_and_resume(void)
{
    pthread_t threads[2];

    start();
    toggling = HW_COUNT(threads);
    for (size_t i = 0; i < HW_COUNT(threads); i++)
        CHECK_EQ(pthread_create(&threads[i], NULL, toggle, NULL), 0);
    while (toggling) {
        int status = read_region();

        CHECK_THAT(status == HAUL_OK || status == HAUL_EREVOKED, "%s", hw_error());
    }
    for (size_t i = 0; i < HW_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    CHECK_SOON(hw_region_suspend(region) == HAUL_OK);
    CHECK_EQ(read_region(), HAUL_EREVOKED);
    CHECK_EQ(hw_region_resume(region), HAUL_OK);
    CHECK_EQ(hw_lookup_sync(session, TIMEOUT), HAUL_OK);
    CHECK_EQ(read_region(), HAUL_OK);
    CHECK_EQ(owner->closed_regions, 0);
    stop();
}

int main(void)
{
    test_deregistration_after_a_busy_suspension();
    test_two_threads_suspend_and_resume();
    return 0;
}
