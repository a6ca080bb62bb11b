/* Handles that are stale, of another kind, or made up. */
#include "test/conformance/suite.h"

#include <sys/wait.h>
#include <unistd.h>

#define STALE(call) CHECK_STATUS(call, HAUL_ESTALE)

struct handles {
    haul_agent_t agent;
    haul_region_t region;
    haul_peer_t peer;
    haul_xfer_t xfer;
    struct t_buf *buf;
    struct t_blob blob;
};

static struct handles make_handles(void)
{
    struct handles h = {.buf = t_buf(T_HOST, 4096, 0)};

    h.agent = t_agent(NULL, 0, ANY_PATH);
    h.region = t_region(h.agent, h.buf);
    h.blob = t_export(h.agent, NULL);
    h.peer = t_load(h.agent, h.blob);
    h.xfer = t_prepare(h.peer, HAUL_WRITE, NULL, 0);
    return h;
}

static void no_metric(const struct haul_metric *metric, void *arg)
{
    FAIL("a stale agent has the metric %s", metric->name);
}

static void check_no_agent(uint64_t handle, const struct handles *h)
{
    struct haul_region_params region = {sizeof(region), 0, t_at(h->buf, 0), 8};
    const struct haul_event *event;
    uint64_t out;
    size_t length;
    int fd;

    STALE(haul->agent_info(handle, &(struct haul_agent_info){sizeof(struct haul_agent_info)}));
    STALE(haul->agent_progress(handle));
    STALE(haul->region_register(handle, &region, &out));
    STALE(haul->blob_export(handle, NULL, NULL, &length));
    STALE(haul->blobs_revoke(handle));
    STALE(haul->peer_load(handle, h->blob.data, h->blob.length, &out));
    STALE(haul->peer_revoke(handle, 1));
    STALE(haul->peer_restore(handle, 1));
    STALE(haul->event_next(handle, HAUL_FOREVER, &event));
    STALE(haul->event_fd(handle, &fd));
    STALE(haul->event_callback(handle, NULL, NULL));
    STALE(haul->counter_read(handle, t_at(h->buf, 0), &out));
    STALE(haul->counter_wait(handle, t_at(h->buf, 0), 1, HAUL_FOREVER));
    STALE(haul->stream_wait_counter(handle, NULL, t_at(h->buf, 0), 1, 0));
    STALE(haul->metrics(handle, no_metric, NULL));
    STALE(haul->metrics_text(handle, NULL, &length));
    if (handle)
        STALE(haul->describe(handle, append_fact, stderr));
    STALE(haul->agent_destroy(handle));
}

static void check_no_region(uint64_t handle)
{
    STALE(haul->region_info(handle, &(struct haul_region_info){sizeof(struct haul_region_info)}));
    STALE(haul->region_deregister(handle));
}

static void check_no_peer(uint64_t handle, const struct handles *h)
{
    struct haul_region_info region = {.size = sizeof(region)};
    haul_xfer_t xfer;

    STALE(haul->peer_info(handle, &(struct haul_peer_info){sizeof(struct haul_peer_info)}));
    STALE(haul->peer_unload(handle, h->blob.data, h->blob.length));
    STALE(haul->peer_lookup(handle, "kv", HAUL_FOREVER, &region));
    STALE(haul->peer_region(handle, 0, &region));
    STALE(haul->xfer_prepare(handle, XFER_PARAMS(.op = HAUL_WRITE), &xfer));
    STALE(haul->notify(handle, "", 0));
    STALE(haul->peer_remove(handle));
}

static void check_no_xfer(uint64_t handle)
{
    STALE(haul->xfer_post(handle, NULL));
    STALE(haul->xfer_check(handle));
    STALE(haul->xfer_wait(handle, HAUL_FOREVER));
    STALE(haul->xfer_info(handle, &(struct haul_xfer_info){sizeof(struct haul_xfer_info)}));
    STALE(haul->stream_wait_xfer(handle, NULL));
    STALE(haul->xfer_cancel(handle));
    STALE(haul->xfer_release(handle));
}

/* Gives the handle to every call but those for which it is one of `h`. */
static void check_fits_nothing_else(uint64_t handle, const struct handles *h)
{
    t_context("passing the handle %#" PRIx64, handle);
    if (handle != h->agent)
        check_no_agent(handle, h);
    if (handle != h->region)
        check_no_region(handle);
    if (handle != h->peer)
        check_no_peer(handle, h);
    if (handle != h->xfer)
        check_no_xfer(handle);
}

static void check_all_stale(const struct handles *old, const struct handles *live)
{
    check_fits_nothing_else(old->agent, live);
    check_fits_nothing_else(old->region, live);
    check_fits_nothing_else(old->peer, live);
    check_fits_nothing_else(old->xfer, live);
}

T_CASE(bad_handle_of_another_kind_or_made_up)
{
    struct handles h = make_handles();
    uint64_t random = t_config.seed;

    check_all_stale(&h, &h);
    check_fits_nothing_else(0, &h);
    check_fits_nothing_else(1, &h);
    check_fits_nothing_else(UINT64_MAX, &h);
    for (size_t i = 0; i < 100; i++)
        check_fits_nothing_else(t_random(&random), &h);
    CHECK_OK(t_run(h.xfer, NULL));
}

T_CASE(bad_handle_after_its_object_was_replaced)
{
    struct handles h = make_handles();

    for (size_t round = 0; round < 5; round++) {
        struct handles old = h;

        CHECK_OK(haul->xfer_release(h.xfer));
        CHECK_OK(haul->peer_remove(h.peer));
        CHECK_OK(haul->region_deregister(h.region));
        h.region = t_region(h.agent, h.buf);
        h.peer = t_load(h.agent, h.blob);
        h.xfer = t_prepare(h.peer, HAUL_WRITE, NULL, 0);
        CHECK(h.region != old.region && h.peer != old.peer && h.xfer != old.xfer);
        check_all_stale(&old, &h);
    }
    CHECK_OK(t_run(h.xfer, NULL));
}

T_CASE(bad_handle_of_a_destroyed_agent)
{
    struct handles old = make_handles(), h;

    CHECK_OK(haul->agent_destroy(old.agent));
    h = make_handles();
    CHECK(h.agent != old.agent && h.region != old.region && h.peer != old.peer);
    check_all_stale(&old, &h);
    CHECK_OK(t_run(h.xfer, NULL));
}

T_CASE(bad_handle_of_a_region_of_another_agent)
{
    struct handles one = make_handles(), other = make_handles();
    struct haul_blob_params params = {sizeof(params), HAUL_BLOB_SELECT, &other.region, 1};
    size_t length;

    CHECK_ERROR(haul->blob_export(one.agent, &params, NULL, &length), HAUL_EINVAL, "another agent");
    params.regions = &one.xfer;
    STALE(haul->blob_export(one.agent, &params, NULL, &length));
}

T_CASE(bad_handle_in_a_forked_child)
{
    struct handles h = make_handles();
    int status;
    pid_t child;

    CHECK_OK(t_run(h.xfer, NULL));
    child = fork();
    CHECK(child >= 0);
    if (!child) {
        check_all_stale(&h, &(struct handles){.buf = h.buf, .blob = h.blob});
        _exit(0);
    }
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
    CHECK_OK(t_run(h.xfer, T_NOTIFY("the parent goes on")));
    EXPECT_MESSAGE(h.agent, "the parent goes on");
}
