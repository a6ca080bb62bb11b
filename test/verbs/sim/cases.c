/* The engine on the simulated devices. Both agents are in this process. */
#include <dirent.h>

#include "test/verbs/sim/sim.h"

#define BASE "engine=verbs notify=tcp "
#define RDMA BASE "disable=verbs/staged "
#define TWO_RAILS "devices=sim0,sim1 "
#define SIZE (3 * MIB)
#define SKEW 40 /* tensors start inside a page */
#define HOST (-1)

struct scene {
    haul_agent_t initiator, target;
    haul_peer_t peer;
    struct t_buf *local, *remote, *counter;
};

static struct scene buffers(int local_gpu, int remote_gpu)
{
    struct scene scene = {.local = t_buf(T_HOST, SKEW + SIZE, 0),
                          .remote = t_buf(T_HOST, SKEW + SIZE, 0),
                          .counter = t_buf(T_HOST, 8, 0)};

    if (local_gpu != HOST)
        sim_on_gpu(scene.local, local_gpu);
    if (remote_gpu != HOST)
        sim_on_gpu(scene.remote, remote_gpu);
    return scene;
}

static void join(struct scene *scene, const char *options)
{
    scene->initiator = t_agent("initiator", 0, options);
    scene->target = t_agent("target", 0, options);
    t_region_at(scene->initiator, scene->local, SKEW, SIZE, 0, NULL);
    t_region_at(scene->target, scene->remote, SKEW, SIZE, 0, NULL);
    t_region(scene->target, scene->counter);
    scene->peer = t_load(scene->initiator, t_export(scene->target, NULL));
}

static struct scene scene_of(int local_gpu, int remote_gpu, const char *options)
{
    struct scene scene = buffers(local_gpu, remote_gpu);

    join(&scene, options);
    return scene;
}

static haul_xfer_t scatter(const struct scene *scene, uint32_t op, size_t count, size_t size)
{
    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));

    for (size_t i = 0; i < count; i++) {
        size_t at = SKEW + (count - 1 - i) * size;

        blocks[i] =
            (struct haul_block){scene->local->address + at, scene->remote->address + at, size};
    }
    return t_prepare(scene->peer, op, blocks, count);
}

/* Checks every byte as soon as the counter, the notification or else the completion shows. */
static struct haul_xfer_info move(const struct scene *scene, uint32_t op, uint32_t flags,
                                  size_t count, size_t size)
{
    static uint64_t seed = 10;
    haul_xfer_t xfer = scatter(scene, op, count, size);
    struct haul_post_params params = {sizeof(params), flags};
    uint64_t before;

    CHECK_OK(haul->counter_read(scene->target, t_at(scene->counter, 0), &before));
    if (flags & (HAUL_POST_SIGNAL_ADD | HAUL_POST_SIGNAL_SET)) {
        params.signal_address = scene->counter->address;
        params.signal_value = flags & HAUL_POST_SIGNAL_ADD ? 1 : before + 1;
    }
    t_context("moving %zux%zu with op %u and flags %#x", count, size, op, flags);
    t_fill(op == HAUL_WRITE ? scene->local : scene->remote, ++seed);
    CHECK_POSTED(haul->xfer_post(xfer, &params));
    if (params.signal_address)
        CHECK_OK(
            haul->counter_wait(scene->target, t_at(scene->counter, 0), before + 1, t_patience()));
    else if (flags)
        EXPECT_MESSAGE(scene->target, "");
    else
        CHECK_OK(haul->xfer_wait(xfer, t_patience()));
    CHECK_BYTES(op == HAUL_WRITE ? scene->remote : scene->local, SKEW, count * size, seed, SKEW);
    CHECK_OK(haul->xfer_wait(xfer, t_patience()));
    return t_xfer_info(xfer);
}

static void move_every_way(const struct scene *scene, const char *path)
{
    static const size_t shapes[][2] = {{1, 8}, {5, 1000}, {700, 4 * KIB}, {1, SIZE}};
    static const uint32_t flags[] = {0, HAUL_POST_NOTIFY, HAUL_POST_SIGNAL_ADD,
                                     HAUL_POST_SIGNAL_SET};

    for (size_t i = 0; i < T_COUNT(shapes); i++)
        for (size_t k = 0; k < T_COUNT(flags); k++)
            for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
                CHECK_HAS(move(scene, op, flags[k], shapes[i][0], shapes[i][1]).path, path);
}

/* Shows that the cases below can fail. */
T_CASE(late_writes_are_missed_without_the_flush)
{
    sim_start(V_NESTED);
    sim.reads_pass_writes = true;

    struct scene scene = scene_of(HOST, HOST, RDMA TWO_RAILS);

    t_fill(scene.local, 1);
    CHECK_OK(t_run(scatter(&scene, HAUL_WRITE, 4, KIB), NULL));
    CHECK_FILLED(scene.remote, 0);
}

/* Whether one more transfer, whose signal must wait for all of it, took both rails. */
static bool is_striped(const struct scene *scene)
{
    sim.bytes[0][0] = sim.bytes[1][1] = 0;
    move(scene, HAUL_WRITE, HAUL_POST_SIGNAL_ADD, 700, 4 * KIB);
    return sim.bytes[0][0] > 16 * KIB && sim.bytes[1][1] > 16 * KIB;
}

static void late_writes(enum ibv_atomic_cap atomics, const char *options, bool uses_atomics)
{
    sim_start(V_NESTED);
    sim.atomics = atomics;

    struct scene scene = scene_of(HOST, HOST, options);

    move_every_way(&scene, "verbs/rdma");
    CHECK_EQ(sim.atomic_requests > 0, uses_atomics);
    CHECK(sim.inline_requests && sim.relaxed_registrations);
    CHECK_SOON(is_striped(&scene));
}

T_CASE(late_writes_with_immediate_signals)
{
    late_writes(IBV_ATOMIC_HCA, RDMA TWO_RAILS "verbs_qps=2", false);
}

T_CASE(late_writes_with_global_atomics)
{
    late_writes(IBV_ATOMIC_GLOB, RDMA TWO_RAILS "verbs_qps=2", true);
}

T_CASE(late_writes_without_atomics)
{
    late_writes(IBV_ATOMIC_NONE, RDMA TWO_RAILS "verbs_signal=atomic", false);
}

T_CASE(late_writes_under_staging)
{
    sim_start(V_NESTED);

    struct scene scene = scene_of(HOST, HOST, BASE TWO_RAILS "disable=verbs/rdma verbs_qps=2");

    move_every_way(&scene, "verbs/staged");
}

static unsigned open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    unsigned count = 0;

    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

T_CASE(gpu_through_dmabuf)
{
    unsigned descriptors = open_descriptors();

    sim_start(V_NESTED);
    sim.dmabuf_nics = 0xff;
    sim.peermem = true;
    sim.atomics = IBV_ATOMIC_GLOB;

    struct scene scene = scene_of(0, 1, RDMA TWO_RAILS "verbs_max_mr=1M");

    move_every_way(&scene, "verbs/rdma");
    CHECK(sim.dmabuf_registrations >= 2 * 2 * SIZE / MIB && !sim.peermem_registrations);
    t_cleanup();
    CHECK_EQ(open_descriptors(), descriptors);
}

T_CASE(gpu_through_peermem_with_a_flush)
{
    sim_start(V_NESTED);
    sim.peermem = true;
    sim.gpu_needs_flush = true;

    struct scene scene = scene_of(0, 1, RDMA TWO_RAILS);

    move_every_way(&scene, "verbs/rdma");
    CHECK_EQ(sim.peermem_registrations, 4);
}

T_CASE(gpu_through_the_one_nic_that_can)
{
    sim_start(V_NESTED);
    sim.dmabuf_nics = 1 << 1;

    struct scene scene = scene_of(0, 0, RDMA TWO_RAILS);

    move_every_way(&scene, "verbs/rdma");
    CHECK(sim.bytes[0][0] < 16 * KIB);
}

T_CASE(gpu_without_gpudirect_is_staged)
{
    sim_start(V_NESTED);

    struct scene scene = scene_of(0, 1, BASE TWO_RAILS);
    struct haul_xfer_info info = move(&scene, HAUL_WRITE, 0, 1, SIZE);

    CHECK_HAS(info.why, "dma-buf");
    CHECK_HAS(info.why, "nvidia-peermem");
    move_every_way(&scene, "verbs/staged");
}

/* Whether the last transfers used all of these NICs and no other. `used` starts at zero. */
static bool takes(const struct scene *scene, uint32_t locals, uint32_t remotes, uint32_t used[2])
{
    if (used[0] & ~locals || used[1] & ~remotes)
        used[0] = used[1] = 0;

    for (int i = 0; i < V_DEVICES * V_DEVICES; i++)
        sim.bytes[i / V_DEVICES][i % V_DEVICES] = 0;
    move(scene, HAUL_WRITE, 0, SIZE / KIB, KIB);
    for (int i = 0; i < V_DEVICES * V_DEVICES; i++) {
        if (sim.bytes[i / V_DEVICES][i % V_DEVICES]) {
            used[0] |= 1u << i / V_DEVICES;
            used[1] |= 1u << i % V_DEVICES;
        }
    }
    return used[0] == locals && used[1] == remotes;
}

T_CASE(nearest_nics_carry_gpu_memory)
{
    static const int pairs[][2] = {{0, 0}, {5, 5}, {2, 7}};

    for (size_t i = 0; i < T_COUNT(pairs); i++) {
        sim_start(V_NESTED);
        sim.dmabuf_nics = 0xff;

        struct scene scene = scene_of(pairs[i][0], pairs[i][1], RDMA);
        uint32_t used[2] = {0};

        CHECK_SOON(takes(&scene, 1u << pairs[i][0], 1u << pairs[i][1], used));
        t_cleanup();
    }
}

T_CASE(nearest_nics_share_host_memory)
{
    for (int remote_node = 0; remote_node < 2; remote_node++) {
        sim_start(V_SWITCHED);

        struct scene scene = buffers(HOST, HOST);
        uint32_t used[2] = {0};

        sim_on_node(scene.local, 1);
        sim_on_node(scene.remote, remote_node);
        join(&scene, RDMA);
        CHECK_SOON(takes(&scene, 0xf0, remote_node ? 0xf0 : 0x0f, used));
        t_cleanup();
    }
}

T_CASE(queues_are_made_beside_their_nic)
{
    cpu_set_t allowed;

    CHECK(!sched_getaffinity(0, sizeof(allowed), &allowed));
    if (!CPU_ISSET(0, &allowed) || !CPU_ISSET(1, &allowed))
        t_skip("the simulated nodes have CPUs 0 and 1");
    for (int node = 0; node < 2; node++) {
        sim_start(V_NESTED);

        struct scene scene = scene_of(HOST, HOST, node ? RDMA "devices=sim4" : RDMA "devices=sim0");
        const cpu_set_t *cpus = &sim.cpus[4 * node];

        move(&scene, HAUL_WRITE, 0, 1, 8);
        CHECK(CPU_COUNT(cpus) == 1 && CPU_ISSET(node, cpus));
        t_cleanup();
    }
}

T_CASE(queue_pairs_are_rotated_and_take_the_options)
{
    unsigned starts = 0;

    for (int i = 0; starts != 0xf; i++) {
        CHECK_THAT(i < 200, "agents start only at %#x of their first queue pairs", starts);
        sim_start(V_FLAT);

        struct scene scene =
            scene_of(HOST, HOST, RDMA "devices=sim0 verbs_service_level=3 verbs_traffic_class=106");

        CHECK_OK(t_run(scatter(&scene, HAUL_WRITE, 1, 8), NULL));
        CHECK(sim.last_path.sl == 3 && sim.last_path.grh.traffic_class == 106);
        starts |= 1u << sim.first_used;
        t_cleanup();
    }
}
