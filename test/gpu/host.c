/* Copies between GPU memory and each kind of host memory. */
#include "test/gpu/helpers.h"

/* Each half is more than a staging buffer's two slots, and than a piece of pinning. */
#define SIZE (132 * MIB)

T_PAIR(host_shared_is_written_directly)
{
    g_exchange(t_buf(t_initiator ? T_CUDA : T_SHARED, SIZE, G_SEED), "local/cuda-ipc", "");
}

T_PAIR(host_shared_from_an_odd_offset)
{
    enum { OFFSET = 5 * 4096 + 7, LENGTH = 10000 };
    struct t_link link = g_link(t_buf(T_CUDA, MIB, G_SEED), NULL);
    struct t_buf *shared = t_buf(T_SHARED, MIB, 3);

    t_region_at(link.agent, shared, OFFSET, LENGTH, 0, NULL);

    struct t_blob blob = t_export(link.agent, NULL);

    t_send(t_other, blob.data, blob.length);
    t_load(link.agent, t_receive_blob(t_other));
    link.remote = t_swap_u64(t_other, shared->address);
    g_run(t_prepare_one(&link, HAUL_WRITE, 0, OFFSET, LENGTH), "local/cuda-ipc");
    t_barrier(t_other);
    CHECK_BYTES(shared, 0, OFFSET, 3, 0);
    CHECK_BYTES(shared, OFFSET, LENGTH, t_initiator ? T_TARGET_SEED : T_INITIATOR_SEED, 0);
    CHECK_BYTES(shared, OFFSET + LENGTH, 4096, 3, OFFSET + LENGTH);
}

T_PAIR(host_pinned_is_copied_by_its_owner)
{
    g_enter();
    g_exchange(t_initiator ? t_buf(T_CUDA, SIZE, G_SEED) : g_pinned(SIZE, G_SEED),
               "local/cuda-ring", "mem_alloc()");
}

T_PAIR(host_pageable_passes_through_a_pinned_staging_buffer)
{
    g_exchange(t_buf(t_initiator ? T_CUDA : T_HOST, SIZE, G_SEED), "local/cuda-host", "not pinned");
}

T_PAIR(host_pageable_of_the_initiator_does_too)
{
    g_exchange(t_buf(t_initiator ? T_HOST : T_CUDA, SIZE, G_SEED), "local/cuda-host", "not pinned");
}

T_PAIR(host_small_transfers_need_no_staging_buffer)
{
    g_enter();
    g_exchange(t_initiator ? t_buf(T_CUDA, 64 * KIB, G_SEED) : g_pinned(64 * KIB, G_SEED),
               "local/ring", "");
}

T_CASE(host_pinned_in_one_process_is_copied_directly)
{
    g_enter();

    struct t_buf *from = t_buf(T_CUDA, MIB, 1), *to = g_pinned(MIB, 2);
    haul_agent_t agent = t_agent("agent", 0, NULL);

    t_region(agent, from);
    CHECK_EQ(t_region_info(t_region(agent, to)).flags, HAUL_REGION_PINNED);
    g_run(t_prepare(t_load(agent, t_export(agent, NULL)), HAUL_WRITE,
                    &(struct haul_block){from->address, to->address, MIB}, 1),
          "local/cuda-ipc");
    CHECK_FILLED(to, 1);
}

T_PAIR(host_pinned_needs_no_context)
{
    g_enter();

    struct t_buf *buf = t_initiator ? g_pinned(MIB, G_SEED) : t_buf(T_CUDA, MIB, G_SEED);

    t_cuda_pop();
    g_exchange(buf, "local/cuda-ipc", "");
    t_cuda_push();
}

/* The most thread blocks in one launch, or 0 if only the driver copied. */
static unsigned width_of(const struct t_link *link, size_t length, uint32_t flags, uint32_t budget)
{
    size_t count = 4 * MIB / length;
    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));
    struct haul_xfer_params params = {sizeof(params), flags, HAUL_WRITE, budget, blocks, count};
    haul_xfer_t xfer;

    for (size_t i = 0; i < count; i++)
        blocks[i] = (struct haul_block){link->buf->address + i * length,
                                        link->remote + 2 * i * length, length};
    CHECK_OK(haul->xfer_prepare(link->peer, &params, &xfer));
    g_sim_count("sim_widest_launch");
    g_run(xfer, "local/cuda-ipc");
    return g_sim_count("sim_widest_launch");
}

T_PAIR(host_copies_take_few_sms_by_default)
{
    g_sim_fault("");

    struct t_link host = g_link(t_buf(t_initiator ? T_CUDA : T_SHARED, 8 * MIB, 0), NULL);
    struct t_link gpu = g_link(t_buf(T_CUDA, 8 * MIB, 0), NULL);
    struct t_link greedy = g_link(host.buf, "sm_budget=unlimited");

    if (t_initiator) {
        CHECK_EQ(width_of(&host, 8 * KIB, 0, 0), 2);
        CHECK_EQ(width_of(&host, MIB, 0, 0), 0);
        CHECK_EQ(width_of(&host, MIB, HAUL_XFER_SM_BUDGET, 7), 7);
        CHECK(width_of(&host, MIB, HAUL_XFER_SM_BUDGET, HAUL_SM_UNLIMITED) > 100);
        CHECK(width_of(&greedy, 8 * KIB, 0, 0) > 100);
        CHECK(width_of(&gpu, MIB, 0, 0) > 100);

        /* An urgent copy must not queue at a copy engine. */
        CHECK_OK(
            t_run(t_prepare_one(&host, HAUL_WRITE, 0, 0, MIB), T_POST(.flags = HAUL_POST_URGENT)));
        CHECK_EQ(g_sim_count("sim_widest_launch"), 2);
    }
    t_barrier(t_other);
}
