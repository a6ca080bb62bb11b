/* The two lanes, and the ends of connections. Cases named rma_* need an RDMA device. */

#include "test/ucx/common.h"

static void exchange_under(const char *variable)
{
    struct t_process *target =
        t_spawn_with("exchanger", "4194304 " OVER_UCX, (const char *[]){"env", variable, NULL});
    struct t_link link = t_link(target, 4 * MIB, T_ONE_WAY, OVER_UCX);

    exchange(target, &link);
}

T_CASE(tcp_peers_may_differ_in_segment_size)
{
    exchange_under("UCX_TCP_RX_SEG_SIZE=16K");
}

T_CASE(tcp_peers_may_differ_in_release)
{
    const char *prefix = getenv("HAUL_TEST_PEER_UCX");
    char variable[1024];

    if (!prefix || !*prefix)
        t_skip("HAUL_TEST_PEER_UCX names no second UCX");
    snprintf(variable, sizeof(variable), "LD_LIBRARY_PATH=%s/lib", prefix);
    exchange_under(variable);
}

T_CASE(tcp_works_with_the_smallest_window)
{
    struct t_process *target = t_spawn("exchanger", "4194304 " OVER_UCX " ucx_window=64K");
    struct t_link link = t_link(target, 4 * MIB, T_ONE_WAY, OVER_UCX " ucx_window=64K");

    exchange(target, &link);
    CHECK(t_metric(link.agent, "ucx", "messages_sent") >= 2 * MIB / (64 * KIB));
}

static int run_one_sided(const struct t_link *link, uint32_t op, haul_xfer_t *xfer)
{
    struct haul_block block = {link->buf->address, link->remote, link->buf->size};
    struct haul_xfer_params params = {sizeof(params), HAUL_XFER_ONE_SIDED, op, .blocks = &block,
                                      .block_count = 1};
    int status = haul->xfer_prepare(link->peer, &params, xfer);

    return status ? status : t_run(*xfer, NULL);
}

T_PAIR(tcp_refuses_emulated_rma)
{
    struct t_link link = t_link(t_other, MIB, T_ONE_WAY, OVER_UCX);
    haul_xfer_t xfer;

    if (t_initiator)
        CHECK_ERROR(run_one_sided(&link, HAUL_WRITE, &xfer), HAUL_ENOPATH, "emulate");
    t_barrier(t_other);
    CHECK_FILLED(link.buf, t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED);
}

T_ROLE(serve)
{
    char *options;
    size_t size = strtoull(t_argument, &options, 10);
    struct t_link link = t_link(t_other, size, T_ONE_WAY, options + 1);

    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, KIB, T_INITIATOR_SEED, 0);
}

/* Leaves UCX with a full socket and half a message. */
static struct t_link stall(struct t_process *target)
{
    struct t_link link = t_link(target, 32 * MIB, T_ONE_WAY, OVER_UCX " timeout=500ms");

    t_move(&link, HAUL_WRITE, 0, 0, KIB);
    t_freeze(target);
    CHECK(t_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, 32 * MIB), NULL) < 0);
    return link;
}

T_CASE(tcp_sleeps_after_giving_up_on_a_frozen_peer)
{
    struct t_process *target = t_spawn("serve", "33554432 " OVER_UCX " timeout=1s");
    struct t_link link = stall(target);
    int64_t held = t_count_entries("/proc/self/fd");

    CHECK_OK(haul->peer_remove(link.peer));
    for (int thawed = 0; thawed < 2; thawed++) {
        int64_t start = t_cpu_us(0);

        t_sleep(400000);
        CHECK_THAT(t_cpu_us(0) - start < 100000, "it polls, with the peer thawed=%d", thawed);
        t_thaw(target);
    }
    CHECK_SOON(t_count_entries("/proc/self/fd") < held);
}

T_CASE(tcp_agent_ends_while_a_peer_is_frozen)
{
    CHECK_OK(
        haul->agent_destroy(stall(t_spawn("serve", "33554432 " OVER_UCX " timeout=1s")).agent));
}

/* UCX pairs endpoints by count, which a handshake that is left half-way puts out of step. */
T_CASE(any_connection_works_after_abandoned_handshakes)
{
    struct t_process *target = t_spawn("serve", "65536 " OVER_UCX);
    struct t_link link = t_link(target, 64 * KIB, T_ONE_WAY, OVER_UCX);
    int64_t descriptors = 0;

    for (size_t round = 0; round < t_scaled(160); round++) {
        t_move(&link, HAUL_WRITE, 0, 0, 64 * KIB);
        if (!round)
            descriptors = t_count_entries("/proc/self/fd");
        CHECK_OK(haul->peer_remove(link.peer));
        link.peer = t_load(link.agent, link.blob);
        CHECK_POSTED(haul->xfer_post(t_prepare_one(&link, HAUL_WRITE, 0, 0, 64 * KIB), NULL));
        t_sleep((int64_t)(round * round / 16 * t_config.scale * t_config.scale * t_config.scale));
        CHECK_SOON(haul->peer_remove(link.peer) == HAUL_OK);
        link.peer = t_load(link.agent, link.blob);
    }
    t_move(&link, HAUL_WRITE, 0, 0, 64 * KIB);
    CHECK_SOON(t_count_entries("/proc/self/fd") <= descriptors + 2);
    t_barrier(target);
    t_join(target);
}

static void need_rdma(void)
{
    if (!*t_config.devices)
        t_skip("HAUL_TEST_DEVICES names no RDMA device");
}

/* The kernel unpins the pages when the NIC's key ends; a cached registration would keep them. */
T_PAIR(rma_deregistering_ends_the_key_in_the_nic)
{
    need_rdma();

    struct t_link link = t_link(t_other, 4 * MIB, T_ONE_WAY, OVER_UCX);
    haul_xfer_t xfer;

    if (t_initiator) {
        CHECK_OK(run_one_sided(&link, HAUL_WRITE, &xfer));
        CHECK_STR(t_xfer_info(xfer).path, "ucx/rma");
        CHECK(t_metric(link.agent, "ucx", "rma_flushes") > 0);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);

    const char *status = "/proc/self/status";
    int64_t pinned = t_sum_lines(status, "VmPin:") + t_sum_lines(status, "VmLck:");

    CHECK_SOON(haul->region_deregister(link.region) == HAUL_OK);
    CHECK(t_sum_lines(status, "VmPin:") + t_sum_lines(status, "VmLck:") + 4096 <= pinned);
}

T_PAIR(rma_leaves_small_blocks_to_staging)
{
    need_rdma();

    struct t_link link = t_link(t_other, MIB, T_ONE_WAY, OVER_UCX);
    struct haul_block blocks[1024];

    if (!t_initiator)
        return;
    for (size_t i = 0; i < T_COUNT(blocks); i++)
        blocks[i] = (struct haul_block){link.buf->address + i * KIB, link.remote + i * KIB, 256};

    haul_xfer_t small = t_prepare(link.peer, HAUL_WRITE, blocks, T_COUNT(blocks));
    haul_xfer_t large = t_prepare_one(&link, HAUL_WRITE, 0, 0, MIB);

    CHECK_OK(t_run(small, NULL));
    CHECK_STR(t_xfer_info(small).path, "ucx/staged");
    CHECK_OK(t_run(large, NULL));
    CHECK_STR(t_xfer_info(large).path, "ucx/rma");
}
