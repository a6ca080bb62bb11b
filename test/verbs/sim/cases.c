/* Late writes, GPU memory and the choice of near NICs, on the simulated devices. */

#include "test/verbs/sim/scene.h"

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

T_CASE(gpu_through_dmabuf)
{
    sim_start(V_NESTED);

    int64_t descriptors = t_count_entries("/proc/self/fd");

    sim.dmabuf_nics = 0xff;
    sim.peermem = true;
    sim.atomics = IBV_ATOMIC_GLOB;

    struct scene scene = scene_of(0, 1, RDMA TWO_RAILS "verbs_max_mr=1M");

    move_every_way(&scene, "verbs/rdma");
    CHECK(sim.dmabuf_registrations >= 2 * 2 * SIZE / MIB && !sim.peermem_registrations);
    CHECK_EQ(sim.dmabuf_exports, 2);
    t_cleanup();
    CHECK_EQ(t_count_entries("/proc/self/fd"), descriptors);
}

T_CASE(gpu_through_peermem_with_a_flush)
{
    sim_start(V_NESTED);
    sim.peermem = true;
    sim.gpu_needs_flush = true;

    struct scene scene = scene_of(0, 1, RDMA TWO_RAILS);

    move_every_way(&scene, "verbs/rdma");
    CHECK_EQ(sim.peermem_registrations, 2 * 4); /* one of each two is for flushes */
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

T_CASE(nearest_nics_carry_gpu_memory)
{
    static const int pairs[][2] = {{0, 0}, {5, 5}, {2, 7}};

    for (size_t i = 0; i < T_COUNT(pairs); i++) {
        sim_start(V_NESTED);
        sim.dmabuf_nics = 0xff;

        struct scene scene = scene_of(pairs[i][0], pairs[i][1], RDMA);

        expect_rails(&scene, 1u << pairs[i][0], 1u << pairs[i][1]);
        t_cleanup();
    }
}

T_CASE(nearest_nics_share_host_memory)
{
    for (int remote_node = 0; remote_node < 2; remote_node++) {
        sim_start(V_SWITCHED);

        struct scene scene = buffers(HOST, HOST);

        sim_on_node(scene.local, 1);
        sim_on_node(scene.remote, remote_node);
        join(&scene, RDMA);
        expect_rails(&scene, 0xf0, remote_node ? 0xf0 : 0x0f);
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
            scene_of(HOST, HOST, RDMA "devices=sim0 verbs_service_level=3 verbs_traffic_class=32");

        CHECK_OK(t_run(scatter(&scene, HAUL_WRITE, 1, 8), NULL));
        CHECK(sim.last_path.sl == 3 && sim.last_path.grh.traffic_class == 32);
        starts |= 1u << sim.first_used;
        t_cleanup();
    }
}

T_CASE(busy_rails_get_more_queue_pairs_and_reads_the_most)
{
    sim_start(V_NESTED);
    sim.dmabuf_nics = 0xff;

    struct scene scene = scene_of(3, 3, RDMA);

    move(&scene, HAUL_WRITE, 0, 1, 8);
    CHECK_EQ(sim.joined, 2);
    CHECK_SOON((move(&scene, HAUL_WRITE, 0, SIZE / (8 * KIB), 8 * KIB), sim.joined >= 2 * 2));
    CHECK_EQ(sim.joined, 2 * 2);
    CHECK_SOON((move(&scene, HAUL_READ, 0, SIZE / (8 * KIB), 8 * KIB), sim.joined >= 2 * 4));
    CHECK_EQ(sim.joined, 2 * 4);
}

/* With 16 reads in flight, each takes as long as five writes. */
T_CASE(reads_are_priced_apart)
{
    sim_start(V_NESTED);

    struct scene scene = scene_of(HOST, HOST, BASE "verbs_qps=1");

    CHECK_STR(move(&scene, HAUL_WRITE, 0, 1000, 2 * KIB).path, "verbs/rdma");
    CHECK_STR(move(&scene, HAUL_READ, 0, 1000, 2 * KIB).path, "verbs/staged");
}

T_CASE(registration_takes_the_nearest_rail_first_and_then_all_at_once)
{
    sim_start(V_NESTED);
    sim.dmabuf_nics = 0xff;
    sim.pin_us = 50000;

    struct t_buf *buf = t_buf(T_HOST, 16 * MIB, 0);

    sim_on_gpu(buf, 5);
    t_region(t_agent("a", 0, BASE), buf);
    CHECK_EQ(sim.first_pinned, 1 + 5);
    CHECK(sim.pinned_together);
    CHECK_EQ(sim.dmabuf_exports, 1);
    CHECK_EQ(sim.dmabuf_registrations, 2 * V_DEVICES);
}
