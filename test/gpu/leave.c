/* However a peer goes, its memory is let go of in time, beside a model that never rests. */
#include "test/gpu/helpers.h"

#define LIMIT_US 5000000
#define STEP_US 5000
#define SIZE (32 * CHUNK)

enum way { KILLED, EXITS, DEREGISTERS, SUSPENDS, IS_REMOVED, OUR_AGENT_ENDS, WAYS };

/* Its argument is the kind of memory. It frees that after the way that it is told. */
T_ROLE(leave_owner)
{
    g_enter();

    bool is_virtual = !strcmp(t_argument, "virtual");
    struct t_link link = t_link_buf(t_other, t_buf(T_HOST, 4096, 0), T_ONE_WAY, NULL);
    struct t_buf *buf =
        is_virtual ? g_virtual(SIZE / CHUNK, G_DESCRIPTOR, 0) : t_buf(T_CUDA, SIZE, 0);
    haul_region_t region = t_region_at(link.agent, buf, 0, SIZE, 0, "cache");
    struct t_blob blob = t_export(link.agent, NULL);

    t_send(t_other, blob.data, blob.length);

    enum way way = (enum way)t_receive_u64(t_other);

    if (way == DEREGISTERS)
        CHECK_OK(haul->region_deregister(region));
    if (way == SUSPENDS)
        CHECK_OK(haul->region_suspend(region));
    if (way != EXITS)
        t_barrier(t_other);
}

struct owner {
    struct t_process *process;
    struct t_link link;
    struct t_blob blob; /* lists the cache, which the link's does not */
};

static struct owner start_owner(const char *memory, const char *options)
{
    struct owner owner = {t_spawn("leave_owner", memory)};

    owner.link = t_link(owner.process, 4096, T_ONE_WAY, options);
    owner.blob = t_receive_blob(owner.process);
    return owner;
}

/* Starts a peer, and maps its memory by a transfer. */
static struct owner meet(const char *memory, const char *options)
{
    struct owner owner = start_owner(memory, options);
    struct haul_region_info info = {sizeof(info)};

    CHECK_OK(haul->peer_lookup(owner.link.peer, "cache", t_timeout(), &info));
    owner.link.remote = info.address;
    g_run(t_prepare_one(&owner.link, HAUL_READ, 0, 0, 4096), "local/cuda-ipc");
    return owner;
}

/* Starts a peer, and has its memory mapped by the load of a blob alone. */
static struct owner meet_idly(const char *memory, const char *options)
{
    unsigned before = g_simulated() ? g_sim_count("sim_imports") : 0;
    struct owner owner = start_owner(memory, options);

    t_load(owner.link.agent, owner.blob);
    if (g_simulated())
        CHECK_SOON(g_sim_count("sim_imports") > before);
    else
        t_sleep(100000);
    return owner;
}

static void part(const struct owner *owner, enum way way)
{
    if (way == KILLED)
        t_kill(owner->process);
    else if (way == IS_REMOVED)
        CHECK_OK(haul->peer_remove(owner->link.peer));
    else if (way == OUR_AGENT_ENDS)
        CHECK_OK(haul->agent_destroy(owner->link.agent));
    else
        t_send_u64(owner->process, way);
}

static size_t free_bytes(void)
{
    size_t free = 0, total;

    if (!g_simulated())
        CU(cuMemGetInfo, &free, &total);
    return free;
}

/* A real driver does not count mappings, so there this looks at the GPU's free memory. */
static bool has_let_go(size_t free_before_meeting)
{
    return g_simulated() ? !g_sim_count("sim_imports")
                         : free_bytes() + SIZE / 2 > free_before_meeting;
}

/* Queues one more step, and waits for the one before, so that the GPU is never idle. */
static void model_step(CUstream model)
{
    CUevent before;

    CU(cuEventCreate, &before, CU_EVENT_DISABLE_TIMING);
    CU(cuEventRecord, before, model);
    g_spin(model, STEP_US, false);
    while (CU_RESULT(cuEventQuery, before) == CUDA_ERROR_NOT_READY)
        t_sleep(200);
    CU(cuEventDestroy, before);
}

/* An agent that outlasts the others, and has opened the GPU. */
static struct t_link stay(void)
{
    struct t_link link = {.agent = t_agent("stays", 0, NULL), .buf = t_buf(T_CUDA, MIB, 0)};

    g_enter();
    g_spin_load();
    t_region(link.agent, link.buf);
    link.peer = t_load(link.agent, t_export(link.agent, NULL));
    link.remote = link.buf->address;
    t_move(&link, HAUL_WRITE, 0, 4096, 4096);
    return link;
}

static void leave_in_any_way(struct owner (*map)(const char *, const char *), const char *options)
{
    stay();

    CUstream model = g_stream();
    struct owner owners[2 * WAYS];
    /* Only a dead owner's memory shows as free. */
    int count = g_simulated() ? 2 * WAYS : 4;
    size_t before = free_bytes();

    for (int i = 0; i < count; i++)
        owners[i] = map(i % 2 ? "virtual" : "plain", options);
    CHECK(!has_let_go(before));
    for (int i = 0; i < count; i++) {
        model_step(model);
        part(&owners[i], (enum way)(i / 2));
    }
    for (int64_t end = t_now() + LIMIT_US * t_config.scale; !has_let_go(before); model_step(model))
        CHECK(t_now() < end);
}

T_CASE(leave_in_any_way_frees_the_memory_by_default)
{
    leave_in_any_way(meet, NULL);
}

T_CASE(leave_in_any_way_frees_memory_that_was_never_used)
{
    leave_in_any_way(meet_idly, "gpu_unmap_after=100ms");
}

/* At any moment, some transfer waits for an event. */
T_CASE(leave_frees_the_memory_though_waits_overlap)
{
    struct t_link link = stay();
    haul_xfer_t xfers[3];
    CUstream model = g_stream();
    size_t before = free_bytes();
    struct owner owner = meet("plain", "gpu_unmap_after=100ms");
    CUevent event;

    CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    for (size_t i = 0; i < T_COUNT(xfers); i++)
        xfers[i] = t_prepare_one(&link, HAUL_WRITE, 0, 4096, 4096);
    for (int64_t i = 0, end = t_now() + t_timeout(); !has_let_go(before); i++) {
        haul_xfer_t xfer = xfers[i % 3];

        if (i >= 3)
            CHECK_OK(haul->xfer_wait(xfer, t_timeout()));
        g_spin(model, 10 * STEP_US, false);
        CU(cuEventRecord, event, model);
        CHECK_POSTED(haul->xfer_post(xfer, T_POST(.cuda_event = event)));
        if (i == 3)
            part(&owner, KILLED);
        CHECK(t_now() < end);
    }
    CU(cuEventDestroy, event);
}

T_CASE(leave_does_not_deadlock_with_a_held_stream)
{
    struct t_link link = stay();
    CUstream held = g_stream(), other = g_stream();
    size_t before = free_bytes();
    struct owner owner = meet("plain", "gpu_unmap_after=0");

    CHECK_OK(haul->stream_wait_counter(link.agent, held, t_at(link.buf, 0), 1, HAUL_FOREVER));
    part(&owner, KILLED);
    t_sleep(200000);
    /* This call pauses for the first hold, which ends only after it. */
    CHECK_OK(haul->stream_wait_counter(link.agent, other, t_at(link.buf, 0), 1, HAUL_FOREVER));
    CHECK(!has_let_go(before) && !g_is_idle(held));
    CHECK_OK(t_run(
        t_prepare(link.peer, HAUL_WRITE, NULL, 0),
        T_POST(.flags = HAUL_POST_SIGNAL_ADD, .signal_address = link.remote, .signal_value = 1)));
    CHECK_SOON(g_is_idle(held) && g_is_idle(other) && has_let_go(before));
    EXPECT_NO_EVENT(link.agent, 0);
}

T_CASE(leave_does_not_spoil_the_capture_of_a_graph)
{
    struct t_link link = stay();

    if (g_simulated())
        t_skip("the simulated driver has no graphs");

    struct owner owner = meet("plain", "gpu_unmap_after=0");
    CUstream stream = g_stream();
    CUgraph graph;

    CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CU(cuMemcpyAsync, link.remote + 8, link.remote, 8, stream);
    part(&owner, KILLED);
    t_sleep(1000000);
    CU(cuMemcpyAsync, link.remote + 8, link.remote, 8, stream);
    CU(cuStreamEndCapture, stream, &graph);
    CU(cuGraphDestroy, graph);
}
