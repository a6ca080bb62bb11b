/* Copies between GPU memory and each kind of host memory. */
#include "test/gpu/helpers.h"

/* Each half is more than the staging buffer in host memory, and than a piece of pinning. */
#define SIZE (132 * MIB)
#define STEP 100003 /* a prime above every count of blocks */
#define RING "local/cuda-ring"

/* A write's first chunk must land within it, which takes the simulated GPU seconds under TSan. */
#ifdef __SANITIZE_THREAD__
#define SHORT_TIMEOUT "timeout=8s"
#else
#define SHORT_TIMEOUT "timeout=1s"
#endif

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
    g_exchange(t_initiator ? t_buf(T_CUDA, SIZE, G_SEED) : g_pinned(SIZE, G_SEED), RING,
               "mem_alloc()");
}

/* `count` blocks that cover a stretch of both buffers, out of order. */
static haul_xfer_t prepare_shuffled(const struct t_link *link, uint32_t op, size_t offset,
                                    size_t length, size_t count)
{
    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));

    for (size_t i = 0; i < count; i++) {
        size_t at = offset + i * STEP % count * length;

        blocks[i] = (struct haul_block){link->buf->address + at, link->remote + at, length};
    }
    return t_prepare(link->peer, op, blocks, count);
}

/* Writes the first half and reads the second, at once. Returns the target's widest kernel. */
static unsigned exchange_shuffled(struct t_buf *buf, size_t length, const char *options,
                                  const char *path)
{
    struct t_link link = g_link(buf, options);
    size_t count = buf->size / 2 / length;
    size_t half = count * length;

    if (g_simulated())
        g_sim_count("sim_widest_launch");
    t_barrier(t_other);
    if (t_initiator) {
        haul_xfer_t write = prepare_shuffled(&link, HAUL_WRITE, 0, length, count);

        CHECK_POSTED(haul->xfer_post(write, NULL));
        g_run(prepare_shuffled(&link, HAUL_READ, half, length, count), path);
        CHECK_OK(haul->xfer_wait(write, t_timeout()));
    }
    t_barrier(t_other);
    CHECK_BYTES(buf, 0, half, T_INITIATOR_SEED, 0);
    CHECK_BYTES(buf, half, half, T_TARGET_SEED, half);
    CHECK_BYTES(buf, 2 * half, buf->size - 2 * half, G_SEED, 2 * half);
    return g_simulated() && !t_initiator ? g_sim_count("sim_widest_launch") : 0;
}

static struct t_buf *gpu_or_pinned(size_t size)
{
    g_enter();
    return t_initiator ? t_buf(T_CUDA, size, G_SEED) : g_pinned(size, G_SEED);
}

/* Each half fills the relay's four chunks, and a part of a fifth. */
T_PAIR(host_pinned_takes_small_blocks_without_a_kernel)
{
    CHECK_EQ(exchange_shuffled(gpu_or_pinned(SIZE), 8200, "local_copy_threads=3", RING), 0);
}

T_PAIR(host_pinned_takes_large_blocks_without_a_kernel)
{
    CHECK_EQ(exchange_shuffled(gpu_or_pinned(SIZE), 65544, NULL, RING), 0);
}

T_PAIR(host_pinned_needs_no_copy_threads)
{
    CHECK_EQ(exchange_shuffled(gpu_or_pinned(24 * MIB), 1000, "local_copy_threads=0", RING), 0);
    CHECK_EQ(exchange_shuffled(gpu_or_pinned(24 * MIB), 8200, "local_copy_threads=0", RING), 0);
}

T_PAIR(host_pinned_takes_a_kernel_with_a_budget)
{
    CHECK_EQ(exchange_shuffled(gpu_or_pinned(24 * MIB), 8200, "sm_budget=5", RING),
             g_simulated() && !t_initiator ? 5 : 0);
}

/* They are spread over enough memory to be sorted. */
T_PAIR(host_shared_takes_large_blocks_both_ways)
{
    exchange_shuffled(t_buf(t_initiator ? T_CUDA : T_SHARED, 200 * MIB, G_SEED), 32776, NULL,
                      "local/cuda-ipc");
}

/* It watches memory that the copy threads are writing, which is no race to report. */
__attribute__((no_sanitize("thread"))) static void
progress_until_the_first_block(const struct t_link *link)
{
    const volatile uint64_t *word = t_at(link->buf, 0);
    uint64_t before = *word;

    t_barrier(t_other);
    for (int64_t end = t_now() + t_timeout(); *word == before; CHECK(t_now() < end))
        haul->agent_progress(link->agent);
}

/* A write of five chunks is under way when its target stalls, or else deregisters the region. */
static void interrupt_small_blocks(bool stall)
{
    enum { LENGTH = 8000, COUNT = 10000, STRIDE = 8192, CANARY = 77 };
    const char *options = !t_initiator ? "progress_thread=off local_copy_threads=2"
                          : stall      ? SHORT_TIMEOUT
                                       : NULL;
    struct t_link link =
        t_link_buf(t_other, gpu_or_pinned((size_t)COUNT * STRIDE), T_ONE_WAY, options);
    size_t last = (size_t)(COUNT - 1) * STRIDE;

    if (t_initiator) {
        struct haul_block *blocks = t_alloc(COUNT * sizeof(*blocks));

        for (size_t i = 0; i < COUNT; i++)
            blocks[i] = (struct haul_block){link.buf->address + i * STRIDE,
                                            link.remote + i * STRIDE, LENGTH};
        t_barrier(t_other);

        int status = t_run(t_prepare(link.peer, HAUL_WRITE, blocks, COUNT), NULL);
        /* A slow target still answers after the last progress, so either deadline may come first.
         */
        int gave_up = status == HAUL_ETIMEDOUT ? HAUL_ETIMEDOUT : HAUL_ELOST;

        CHECK_STATUS(status, stall ? gave_up : HAUL_EREVOKED);
        t_barrier(t_other);
        return;
    }
    progress_until_the_first_block(&link);
    if (stall) {
        t_barrier(t_other);
        for (int64_t end = t_now() + 200000; t_now() < end;)
            haul->agent_progress(link.agent);
        CHECK_BYTES(link.buf, last, LENGTH, T_TARGET_SEED, last);
        return;
    }

    int status;

    CHECK_SOON((status = haul->region_deregister(link.region)) != HAUL_EBUSY);
    CHECK_OK(status);
    t_fill(link.buf, CANARY);
    while (!t_ready(t_other))
        haul->agent_progress(link.agent);
    t_barrier(t_other);
    CHECK_FILLED(link.buf, CANARY);
}

T_PAIR(host_pinned_gets_no_byte_after_its_deregistration)
{
    interrupt_small_blocks(false);
}

T_PAIR(host_pinned_gets_no_new_chunk_after_a_stall)
{
    interrupt_small_blocks(true);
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
