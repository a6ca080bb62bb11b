/* A fault of one peer, region, rail or device must cost only that one. */
#include "test/verbs/sim/scene.h"

#define UNREACHABLE 16

/* Joining them blocks for as long as the case likes, so the healthy one cannot have waited. */
T_CASE(unreachable_peers_hold_up_no_other)
{
    sim_start(V_FLAT);
    keep_nics(0x1, 0x1);
    sim.nics[FAR].plane = 1;
    sim.resolve_us = 3 * t_timeout();

    struct scene scene = scene_of(HOST, HOST, RDMA);
    struct scene other = scene;
    haul_xfer_t xfers[UNREACHABLE];

    sim.host = 1;
    for (int i = 0; i < UNREACHABLE; i++) {
        other.initiator = t_agent("unreachable", 0, RDMA);
        t_region(other.initiator, other.local);
        other.peer = t_load(other.initiator, t_export(scene.target, NULL));
        xfers[i] = scatter(&other, HAUL_WRITE, 1, 8);
        CHECK_POSTED(haul->xfer_post(xfers[i], NULL));
    }
    CHECK_SOON(sim.resolving == UNREACHABLE);
    move(&scene, HAUL_WRITE, HAUL_POST_NOTIFY, 1, SIZE);
    CHECK_EQ(sim.resolving, UNREACHABLE);
    sim.resolve_us = 1;
    for (int i = 0; i < UNREACHABLE; i++)
        CHECK_ERROR(haul->xfer_wait(xfers[i], t_timeout()), HAUL_ENOPATH, "no route");
}

T_CASE(slow_calls_stay_out_of_the_progress_loop)
{
    sim_start(V_NESTED);
    sim.dmabuf_nics = 0xff;

    struct scene scene = scene_of(0, 0, BASE TWO_RAILS);
    struct scene host = scene_of(HOST, HOST, BASE TWO_RAILS);

    sim.slow_calls = 0;
    CHECK_STR(move(&host, HAUL_READ, 0, 4096, 64).path, "verbs/staged");
    CHECK_STR(move(&scene, HAUL_READ, 0, 4096, 64).path, "verbs/gpu-ring");
    sim.nics[0].down = true;
    sim_event(0, IBV_EVENT_PORT_ERR);
    CHECK_STR(move(&scene, HAUL_WRITE, 0, 1, SIZE).path, "verbs/rdma");
    CHECK_OK(haul->peer_remove(scene.peer));
    CHECK_OK(haul->peer_remove(host.peer));
    CHECK(sim.destroyed);
    CHECK_EQ(sim.slow_calls, 0);
}

static void bad_local_key(uint32_t op, uint32_t flags)
{
    enum { HEALTHY = 4 };

    sim_start(V_FLAT);
    listen_to_log();

    struct scene scene = scene_of(HOST, HOST, BASE TWO_RAILS "verbs_qps=1");
    struct t_buf *good = t_buf(T_HOST, MIB, 5);
    struct haul_block block = {good->address, scene.remote->address + 2 * MIB, MIB};
    haul_xfer_t xfers[HEALTHY];

    t_region(scene.initiator, good);
    sim.bad_address = scene.local->address + SKEW;
    for (int i = 0; i < HEALTHY; i++) {
        xfers[i] = t_prepare(scene.peer, HAUL_READ, &block, 1);
        CHECK_POSTED(haul->xfer_post(xfers[i], NULL));
    }
    for (int i = 0; i < 3; i++) {
        struct haul_xfer_info info = move(&scene, op, flags, 1, MIB);

        CHECK_STR(info.path, "verbs/staged");
        CHECK_HAS(info.why, "local protection error (vendor_err 0x51)");
    }
    for (int i = 0; i < HEALTHY; i++) {
        CHECK_OK(haul->xfer_wait(xfers[i], t_timeout()));
        CHECK_OK(t_run(xfers[i], NULL));
        CHECK_STR(t_xfer_info(xfers[i]).path, "verbs/rdma");
    }
    CHECK_SAME(scene.counter, 0, &(uint64_t){flags == HAUL_POST_SIGNAL_ADD ? 3 : 0}, 8);
    CHECK_HAS(warned(), "cannot reach it");
    CHECK_THAT(sim.destroyed <= 4, "%u queue pairs were destroyed", sim.destroyed);
    t_cleanup();
}

T_CASE(bad_local_key_stages_its_region_alone)
{
    bad_local_key(HAUL_WRITE, HAUL_POST_NOTIFY);
    bad_local_key(HAUL_WRITE, HAUL_POST_SIGNAL_ADD);
    bad_local_key(HAUL_READ, 0);
}

/* The ring in GPU memory is out of reach too, so both sizes end up in host memory. */
T_CASE(gpu_behind_an_iommu_is_staged)
{
    for (int i = 0; i < 8; i++) {
        uint32_t op = i & 2 ? HAUL_READ : HAUL_WRITE;
        size_t size = i & 4 ? 256 : 64 * KIB;

        sim_start(V_NESTED);
        keep_nics(0x1, 0x1);
        listen_to_log();
        sim.peermem = true;
        sim.nics[i & 1 ? FAR : 0].misses_gpu = true;

        struct scene scene = two_hosts(0, BASE);
        struct haul_xfer_info info = move(&scene, op, HAUL_POST_SIGNAL_ADD, SIZE / size, size);

        CHECK_STR(info.path, "verbs/staged");
        CHECK_HAS(info.why, "vendor_err 0x51");
        CHECK_HAS(warned(), "IOMMU");
        CHECK_SAME(scene.counter, 0, &(uint64_t){1}, 8);
        t_cleanup();
    }
}

T_CASE(rail_that_refuses_memory_costs_only_itself)
{
    sim_start(V_FLAT);
    keep_nics(0x7, 0x7);
    for (int i = 0; i < 3; i++)
        sim.nics[i].plane = sim.nics[FAR + i].plane = i;
    sim.nics[0].refuses_memory = sim.nics[FAR + 1].refuses_memory = true;

    struct scene scene = two_hosts(HOST, BASE);

    expect_rails(&scene, 0x4, 0x4);
    CHECK_STR(move(&scene, HAUL_READ, 0, 1, SIZE).path, "verbs/rdma");
    CHECK_STR(move(&scene, HAUL_READ, 0, 4096, 64).path, "verbs/staged");
}

static void fail_device(int nic)
{
    sim.nics[nic].broken = true;
    sim_event(nic, IBV_EVENT_DEVICE_FATAL);
}

T_CASE(failed_device_is_opened_again)
{
    sim_start(V_FLAT);
    keep_nics(0x3, 0);
    listen_to_log();
    sim.nics[1].plane = 1;

    struct scene scene = scene_of(HOST, HOST, BASE);

    expect_rails(&scene, 0x3, 0x3);
    fail_device(0);
    expect_rails(&scene, 0x2, 0x2);
    CHECK_SOON(strstr(v_fact(scene.target, "sim0", "state"), "has failed"));
    CHECK_HAS(warned(), "sim0 has failed");
    sim.nics[0].broken = false;
    expect_rails(&scene, 0x3, 0x3);
    fail_device(1);
    expect_rails(&scene, 0x1, 0x1);
    CHECK_STR(move(&scene, HAUL_READ, 0, 4096, 64).path, "verbs/staged");
}

T_CASE(only_device_fails_and_returns)
{
    sim_start(V_FLAT);
    keep_nics(0x1, 0);
    listen_to_log();

    struct scene scene = scene_of(HOST, HOST, BASE "timeout=2s");
    haul_xfer_t xfer = scatter(&scene, HAUL_WRITE, 1, SIZE);

    CHECK_OK(t_run(xfer, NULL));
    sim_event(0, IBV_EVENT_DEVICE_FATAL);
    t_fill(scene.local, 7);
    CHECK_SOON(t_run(xfer, NULL) == HAUL_OK);
    CHECK_BYTES(scene.remote, SKEW, SIZE, 7, SKEW);
}

static int progress_both(const struct scene *scene, haul_xfer_t xfer)
{
    haul->agent_progress(scene->target);
    return haul->xfer_check(xfer);
}

/* Without a progress thread, the target stalls while nobody calls it. */
T_CASE(a_stalled_target_applies_no_signal_that_has_timed_out)
{
    sim_start(V_NESTED);

    struct scene scene = scene_of(
        HOST, HOST, RDMA "devices=sim0 verbs_signal=immediate progress_thread=off timeout=1s");
    const struct haul_post_params *add =
        T_POST(.flags = HAUL_POST_SIGNAL_ADD, .signal_address = scene.counter->address,
               .signal_value = 1);
    haul_xfer_t xfer = scatter(&scene, HAUL_WRITE, 1, 4 * KIB);

    t_write(scene.counter, 0, &(uint64_t){0}, 8);
    /* The second post comes past the first one's deadline, and is held until there is a new one. */
    for (int i = 0; i < 2; i++) {
        t_sleep(i * 800000);
        CHECK_POSTED(haul->xfer_post(xfer, add));
        CHECK_SOON(progress_both(&scene, xfer) != HAUL_PENDING);
        CHECK_OK(haul->xfer_check(xfer));
    }
    CHECK_STATUS(t_run(xfer, add), HAUL_ELOST);
    CHECK_OK(haul->xfer_release(xfer));
    EXPECT_NO_EVENT(scene.target, 50000);
    CHECK_EQ(t_counter(scene.target, scene.counter, 0), 2);
}
