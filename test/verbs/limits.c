/* Transfers and regions that are larger than something in the device, and its options. */
#include <sys/resource.h>
#include <unistd.h>

#include "test/verbs/rig.h"

static void both_ways(const struct t_link *link, size_t count, size_t size)
{
    v_round(link, v_scatter(link, HAUL_WRITE, count, size), HAUL_WRITE, count * size, NULL);
    v_round(link, v_scatter(link, HAUL_READ, count, size), HAUL_READ, count * size, NULL);
}

T_PAIR(list_longer_than_the_send_queue)
{
    struct t_link link = t_link(t_other, 2000 * 100, T_ONE_WAY, V_RDMA);

    both_ways(&link, 2000, 100);
    CHECK_EQ(v_metric(link.agent, "errors", ""), 0);
}

/* Soft-RoCE's longest message is 8 MiB. */
T_PAIR(block_longer_than_a_message)
{
    struct t_link link = t_link(t_other, 9 * MIB + 1, T_ONE_WAY, V_RDMA);

    both_ways(&link, 1, 9 * MIB + 1);
    CHECK_EQ(v_metric(link.agent, "errors", ""), 0);
}

T_PAIR(region_longer_than_a_registration)
{
    struct t_link link =
        t_link(t_other, MIB, T_ONE_WAY,
               t_initiator ? V_RDMA " verbs_max_mr=64K" : V_RDMA " verbs_max_mr=200K");

    both_ways(&link, 1, MIB);
    if (t_initiator)
        CHECK(v_metric(link.agent, "work_requests", "") >= 2 * MIB / (128 * KIB));
    both_ways(&link, 10, 100003);
    CHECK_EQ(v_metric(link.agent, "errors", ""), 0);
}

T_PAIR(region_in_pieces_is_staged_too)
{
    struct t_link link = t_link(t_other, MIB, T_ONE_WAY, V_STAGED " verbs_max_mr=64K");

    both_ways(&link, 10, 100003);
}

T_PAIR(ring_sizes_differ)
{
    struct t_link link =
        t_link(t_other, MIB, T_ONE_WAY, t_initiator ? V_STAGED : V_STAGED " verbs_ring=16K");

    both_ways(&link, 1000, 333);
}

static uint64_t pinned_kib(void)
{
    return t_sum_lines("/proc/self/status", "VmPin:");
}

T_PAIR(rings_go_when_idle_and_come_back)
{
    struct t_link link = t_link(t_other, 64 * KIB, T_ONE_WAY, V_STAGED " verbs_ring=1M");

    for (int i = 0; i < 2; i++) {
        both_ways(&link, 64, KIB);

        uint64_t busy = pinned_kib();

        /* On a loaded machine the rings may have been idle for long enough to be freed already. */
        CHECK_SOON(pinned_kib() < 2 * KIB || pinned_kib() <= busy - 2 * KIB);
    }
}

T_PAIR(connects_from_both_sides_at_once)
{
    for (int i = 0; i < 3; i++) {
        struct t_link link = t_link(t_other, 128 * KIB, 0, i == 1 ? V_STAGED : V_RDMA);
        size_t half = t_initiator ? 0 : 64 * KIB;

        t_move(&link, HAUL_WRITE, half, half, 64 * KIB);
        t_barrier(t_other);
        CHECK_BYTES(link.buf, 0, 64 * KIB, T_INITIATOR_SEED, 0);
        CHECK_BYTES(link.buf, 64 * KIB, 64 * KIB, T_TARGET_SEED, 64 * KIB);
        t_cleanup();
    }
}

T_PAIR(several_queue_pairs_on_a_rail)
{
    struct t_link link = t_link(t_other, MIB, T_ONE_WAY, V_RDMA " verbs_qps=3");

    both_ways(&link, 512, 2 * KIB);
}

T_PAIR(path_options_are_taken)
{
    v_need_guest();

    struct t_link link = t_link(t_other, 4 * KIB, T_ONE_WAY,
                                "verbs_gid_index=1 verbs_traffic_class=106 verbs_service_level=3");

    both_ways(&link, 1, 4 * KIB);
}

T_CASE(bad_devices_are_named)
{
    haul_agent_t agent;

    CHECK_ERROR(t_try_agent("a", 0, "devices=nic9", &agent), HAUL_ENOPATH, "\"nic9\"");
    CHECK_ERROR(t_try_agent("a", 0, "devices=nic9:x", &agent), HAUL_ENOPATH, "name:port");
    v_need_guest();
    CHECK_ERROR(t_try_agent("a", 0, "devices=rxe_a0:2", &agent), HAUL_ENOPATH, "rxe_a0:1");
    CHECK_ERROR(t_try_agent("a", 0, "verbs_gid_index=77", &agent), HAUL_ENOPATH, "index 77");
}

/* The wrapper has taken the capability that lets root ignore the limit. */
T_ROLE(low_memlock)
{
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){512 * KIB, 512 * KIB}));

    struct t_link link = t_link(t_other, 2 * MIB, 0, NULL);

    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);

    haul_xfer_t xfer = t_prepare_one(&link, HAUL_READ, 0, 0, MIB);

    t_fill(link.buf, 0);
    CHECK_OK(t_run(xfer, NULL));
    CHECK_BYTES(link.buf, 0, MIB, T_INITIATOR_SEED, 0);
    CHECK_HAS(t_xfer_info(xfer).why, "RLIMIT_MEMLOCK is 512 KiB");
    t_barrier(t_other);
}

T_CASE(memlock_limit_is_low)
{
    static const char *const no_lock[] = {"setpriv", "--bounding-set=-ipc_lock", NULL};

    v_need_guest();

    struct t_process *target = t_spawn_with("low_memlock", "", no_lock);
    struct t_link link = t_link(target, 2 * MIB, 0, NULL);
    struct haul_block block = {link.buf->address, link.remote, 2 * MIB};
    struct haul_xfer_params direct = {
        sizeof(direct), HAUL_XFER_ONE_SIDED, HAUL_WRITE, 0, &block, 1};
    haul_xfer_t xfer = t_prepare(link.peer, HAUL_WRITE, &block, 1);

    CHECK_OK(t_run(xfer, NULL));
    CHECK_STR(t_xfer_info(xfer).path, "verbs/staged");
    CHECK_HAS(t_xfer_info(xfer).why, "RLIMIT_MEMLOCK is 512 KiB");
    CHECK_OK(haul->xfer_prepare(link.peer, &direct, &xfer));
    CHECK_ERROR(t_run(xfer, NULL), HAUL_ENOPATH, "RLIMIT_MEMLOCK");
    t_barrier(target);
    t_barrier(target);
    t_join(target);
}

/* The doomed transfer is held up on the wire until its key is gone, and others queue behind it. */
static void revoked_key(const char *options)
{
    enum { INNOCENT = 4 };

    v_own_rails();

    struct t_link link = t_link(t_other, 64 * KIB, T_ONE_WAY, v_on_rails(1, options));
    struct t_buf *doomed = t_buf(T_HOST, 4 * KIB, T_TARGET_SEED);
    haul_region_t region = t_region(link.agent, doomed);
    struct t_blob blob = t_export(link.agent, NULL);
    struct haul_block block = {link.buf->address, t_swap_u64(t_other, doomed->address), 4 * KIB};
    struct haul_post_params add = {sizeof(add), HAUL_POST_SIGNAL_ADD,
                                   .signal_address = link.remote + 32 * KIB, .signal_value = 1};
    haul_xfer_t xfers[1 + INNOCENT];

    t_write(link.buf, 32 * KIB, &(uint64_t){0}, 8);
    if (!t_initiator) {
        t_send(t_other, blob.data, blob.length);
        t_barrier(t_other);
        CHECK_OK(haul->region_deregister(region));
        t_fill(doomed, 0);
        t_barrier(t_other);
        t_barrier(t_other);
        CHECK_FILLED(doomed, 0);
        CHECK_BYTES(link.buf, 0, INNOCENT * KIB, T_INITIATOR_SEED, 0);
        CHECK_SAME(link.buf, 32 * KIB, &(uint64_t){1 + INNOCENT}, 8);
        return;
    }
    t_load(link.agent, t_receive_blob(t_other));
    xfers[0] = t_prepare(link.peer, HAUL_WRITE, &block, 1);
    CHECK_OK(t_run(xfers[0], &add));
    v_rails("netem a0 loss 100%%");
    CHECK_POSTED(haul->xfer_post(xfers[0], NULL));
    for (size_t i = 0; i < INNOCENT; i++) {
        xfers[1 + i] = t_prepare_one(&link, HAUL_WRITE, i * KIB, i * KIB, KIB);
        CHECK_POSTED(haul->xfer_post(xfers[1 + i], &add));
    }
    t_barrier(t_other);
    t_barrier(t_other);
    v_rails("heal 0");
    CHECK_STATUS(haul->xfer_wait(xfers[0], t_timeout()), HAUL_EREVOKED);
    for (size_t i = 0; i < INNOCENT; i++)
        CHECK_OK(haul->xfer_wait(xfers[1 + i], t_timeout()));
    CHECK(v_metric(link.agent, "retries", "") >= INNOCENT);
    t_barrier(t_other);
}

T_PAIR(revoked_key_spares_other_transfers)
{
    revoked_key(V_RDMA);
}

T_PAIR(revoked_key_spares_atomic_adds)
{
    revoked_key(V_RDMA " verbs_signal=atomic");
}
