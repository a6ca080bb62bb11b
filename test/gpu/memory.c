/* Each kind of GPU memory takes the path that it should. */
#include <sys/resource.h>

#include "test/gpu/helpers.h"

#define IPC "local/cuda-ipc"
#define RING "local/cuda-ring"
#define SIZE (3 * CHUNK)

T_PAIR(memory_plain_is_mapped)
{
    g_exchange(t_buf(T_CUDA, SIZE, G_SEED), IPC, "");
}

/* The driver maps such a size with small pages, and the blocks are then copied in another order. */
T_PAIR(memory_of_an_odd_size_gets_every_block)
{
    enum { COUNT = 5003, LENGTH = 200, STRIDE = 16000 };
    struct t_link link =
        g_link(t_buf(T_CUDA, t_initiator ? 4 * MIB : COUNT * STRIDE + 8, t_initiator), NULL);
    struct haul_block *blocks = t_alloc(COUNT * sizeof(*blocks));
    uint32_t *near = t_alloc(COUNT * sizeof(*near)), *far = t_alloc(COUNT * sizeof(*far));
    uint64_t landing = link.buf->address + 2 * MIB;
    struct haul_xfer_params paged = {.size = sizeof(paged),
                                     .op = HAUL_READ,
                                     .layer_count = 1,
                                     .block_length = LENGTH,
                                     .local = {&landing, near, COUNT},
                                     .remote = {&link.remote, far, COUNT, STRIDE}};
    haul_xfer_t xfers[2];

    for (uint32_t i = 0; i < COUNT; i++) {
        near[i] = i;
        far[i] = i * 1931 % COUNT;
        blocks[i] = (struct haul_block){link.buf->address + i * LENGTH,
                                        link.remote + far[i] * STRIDE, LENGTH};
    }
    if (t_initiator) {
        xfers[0] = t_prepare(link.peer, HAUL_WRITE, blocks, COUNT);
        CHECK_OK(haul->xfer_prepare(link.peer, &paged, &xfers[1]));
    }
    for (uint64_t seed = 5; t_initiator && seed < 7; seed++) {
        t_fill(link.buf, seed);
        g_run(xfers[0], IPC);
        g_run(xfers[1], IPC);
        CHECK_BYTES(link.buf, 2 * MIB, COUNT * LENGTH, seed, 0);
    }
    t_barrier(t_other);
    for (size_t i = 0; !t_initiator && i < COUNT; i += 41)
        CHECK_BYTES(link.buf, far[i] * STRIDE, LENGTH, 6, i * LENGTH);
}

/* Each budget writes the same pages to their places, and reads them back into the second half. */
T_PAIR(memory_of_an_odd_size_has_a_long_list_sorted_by_the_gpu)
{
    enum { COUNT = 40009, LENGTH = 48, STRIDE = 2000 };
    static const uint32_t budgets[] = {HAUL_SM_UNLIMITED, 3};
    struct t_link link =
        g_link(t_buf(T_CUDA, t_initiator ? 4 * MIB : COUNT * STRIDE + 8, t_initiator), NULL);
    uint32_t *near = t_alloc(COUNT * sizeof(*near)), *far = t_alloc(COUNT * sizeof(*far));

    for (uint32_t i = 0; i < COUNT; i++) {
        near[i] = i;
        far[i] = i * 1931 % COUNT;
    }
    for (size_t turn = 0; t_initiator && turn < 2 * T_COUNT(budgets); turn++) {
        bool reads = turn % 2;
        uint64_t base = link.buf->address + reads * 2 * MIB;
        struct haul_xfer_params params = {.size = sizeof(params),
                                          .op = reads ? HAUL_READ : HAUL_WRITE,
                                          .flags = HAUL_XFER_SM_BUDGET,
                                          .sm_budget = budgets[turn / 2],
                                          .layer_count = 1,
                                          .block_length = LENGTH,
                                          .local = {&base, near, COUNT},
                                          .remote = {&link.remote, far, COUNT, STRIDE}};
        haul_xfer_t xfer;

        if (!reads)
            t_fill(link.buf, 5 + turn / 2);
        CHECK_OK(haul->xfer_prepare(link.peer, &params, &xfer));
        g_run(xfer, IPC);
        g_run(xfer, IPC);
        if (reads)
            CHECK_BYTES(link.buf, 2 * MIB, COUNT * LENGTH, 5 + turn / 2, 0);
        if (g_simulated())
            CHECK_EQ(g_sim_count("sim_sort_launches"), 2);
    }
    t_barrier(t_other);
    for (size_t i = 0; !t_initiator && i < COUNT; i += 401)
        CHECK_BYTES(link.buf, far[i] * STRIDE, LENGTH, 6, i * LENGTH);
}

T_PAIR(memory_virtual_is_mapped)
{
    g_enter();
    g_exchange(g_virtual(SIZE / CHUNK, G_DESCRIPTOR, G_SEED), IPC, "");
}

T_PAIR(memory_private_virtual_is_staged_on_the_gpu)
{
    g_enter();
    g_exchange(g_virtual(SIZE / CHUNK, G_PRIVATE, G_SEED), RING, "cannot be exported");
}

T_PAIR(memory_pooled_is_staged_on_the_gpu)
{
    g_enter();
    g_exchange(g_pooled(SIZE, G_SEED), RING, "cudaMallocAsync");
}

T_PAIR(memory_of_the_initiator_need_not_be_exportable)
{
    g_enter();
    g_exchange(t_initiator ? g_pooled(SIZE, G_SEED) : t_buf(T_CUDA, SIZE, G_SEED), IPC, "");
}

T_PAIR(memory_pinned_is_copied_by_the_kernel)
{
    g_enter();
    g_exchange(t_initiator ? g_pinned(SIZE, G_SEED) : t_buf(T_CUDA, SIZE, G_SEED), IPC, "");
}

T_PAIR(memory_staging_buffer_comes_back_after_idling)
{
    g_enter();

    struct t_link link = g_link(g_pooled(2 * MIB, G_SEED), NULL);

    if (t_initiator) {
        g_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, MIB), RING);
        t_sleep(2500000);
        g_run(t_prepare_one(&link, HAUL_WRITE, MIB, MIB, MIB), RING);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}

static void restore_limit(void *limit)
{
    CHECK(!setrlimit(RLIMIT_NOFILE, limit));
}

T_PAIR(memory_has_more_chunks_than_descriptors)
{
    g_enter();

    /* The simulated GPU itself keeps a descriptor for each of its owner's chunks. */
    size_t chunks = g_simulated() ? 400 : 2500;
    struct t_buf *buf =
        t_initiator ? t_buf(T_CUDA, chunks * KIB, G_SEED) : g_virtual(chunks, G_DESCRIPTOR, 0);
    struct t_link link = g_link(buf, NULL);
    struct haul_block *blocks = t_alloc(chunks * sizeof(*blocks));
    struct rlimit *limit = t_alloc(sizeof(*limit));

    for (size_t i = 0; i < chunks; i++)
        blocks[i] = (struct haul_block){buf->address + i * KIB, link.remote + i * CHUNK + i, KIB};
    if (t_initiator) {
        CHECK(!getrlimit(RLIMIT_NOFILE, limit));
        t_defer(restore_limit, limit);
        CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, limit->rlim_max}));
        g_run(t_prepare(link.peer, HAUL_WRITE, blocks, chunks), IPC);
    }
    t_barrier(t_other);
    for (size_t i = 0; !t_initiator && i < chunks; i++)
        CHECK_BYTES(buf, i * CHUNK + i, KIB, T_INITIATOR_SEED, i * KIB);
}

/* Overlapping slices at odd offsets. Each is withdrawn while the later ones are still in use. */
static void use_slices(struct t_buf *buf)
{
    enum { SLICES = 4, STEP = SIZE / 5 + 3 };
    struct t_link link = g_link(t_buf(T_CUDA, SIZE, G_SEED), NULL);
    haul_region_t regions[SLICES];

    for (size_t i = 0; i < SLICES; i++) {
        regions[i] = t_region_at(link.agent, buf, i * STEP + 1, STEP + 100, 0, NULL);

        struct t_blob blob = t_export(link.agent, NULL);

        t_send(t_other, blob.data, blob.length);
        t_load(link.agent, t_receive_blob(t_other));
    }
    link.remote = t_swap_u64(t_other, buf->address);
    for (size_t i = 0; t_initiator && i < SLICES; i++)
        g_run(t_prepare_one(&link, HAUL_WRITE, 0, i * STEP + 1, STEP), IPC);
    for (size_t i = 0; i < SLICES; i++) {
        if (t_initiator)
            g_run(t_prepare_one(&link, HAUL_WRITE, i, i * STEP + 1, STEP), IPC);
        t_barrier(t_other);
        if (!t_initiator) {
            CHECK_OK(haul->region_deregister(regions[i]));
            CHECK_BYTES(buf, i * STEP + 1, STEP, T_INITIATOR_SEED, i);
        }
        t_barrier(t_other);
    }
}

T_PAIR(memory_slices_of_one_allocation)
{
    use_slices(t_buf(T_CUDA, SIZE, 3));
}

T_PAIR(memory_slices_of_virtual_chunks)
{
    g_enter();
    use_slices(g_virtual(SIZE / CHUNK, G_DESCRIPTOR, 3));
}

T_PAIR(memory_freed_and_allocated_at_the_same_address)
{
    struct t_link link = g_link(t_buf(T_CUDA, SIZE, G_SEED), NULL);
    uint64_t previous = 0;
    bool reused = false;

    for (size_t round = 0; round < 4; round++) {
        if (t_initiator) {
            t_load(link.agent, t_receive_blob(t_other));
            link.remote = t_receive_u64(t_other);
            g_run(t_prepare_one(&link, HAUL_WRITE, round, 0, MIB), IPC);
            t_barrier(t_other);
            continue;
        }

        struct t_buf *buf = t_buf(T_CUDA, SIZE, 0);
        haul_region_t region = t_region(link.agent, buf);
        struct t_blob blob = t_export(link.agent, NULL);

        t_send(t_other, blob.data, blob.length);
        t_send_u64(t_other, buf->address);
        t_barrier(t_other);
        CHECK_BYTES(buf, 0, MIB, T_INITIATOR_SEED, round);
        reused |= buf->address == previous;
        previous = buf->address;
        CHECK_OK(haul->region_deregister(region));
        t_buf_free(buf);
    }
    CHECK(t_initiator || reused);
}

T_CASE(memory_in_one_process_needs_no_export)
{
    g_enter();

    struct t_buf *from = t_buf(T_CUDA, SIZE, 1);
    struct t_buf *to = g_pooled(SIZE, 2);
    haul_agent_t sender = t_agent("sender", 0, NULL);
    haul_agent_t receiver = t_agent("receiver", 0, NULL);
    struct haul_block block = {from->address, to->address, SIZE};

    t_region(sender, from);
    t_region(receiver, to);
    g_run(t_prepare(t_load(sender, t_export(receiver, NULL)), HAUL_WRITE, &block, 1), IPC);
    CHECK_FILLED(to, 1);
}

T_CASE(memory_with_a_hole_is_refused)
{
    g_enter();

    struct t_buf *buf = g_virtual(2, G_DESCRIPTOR, 0);
    struct haul_region_params params = {sizeof(params), 0, t_at(buf, 1), buf->size};
    haul_region_t region;

    CHECK_ERROR(haul->region_register(t_agent("agent", 0, NULL), &params, &region), HAUL_ERANGE,
                "ends after 4194303");
}
