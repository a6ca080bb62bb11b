/* Each kind of GPU memory takes the path that it should. */
#include <stdatomic.h>
#include <sys/resource.h>

#include "test/gpu/helpers.h"

#define IPC "local/cuda-ipc"
#define RING "local/cuda-ring"
#define SIZE (3 * CHUNK)
#define SEED (t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED)

/* Writes the first half and reads the second, each across a chunk's end. */
static void exchange(struct t_buf *buf, const char *path, const char *why)
{
    struct t_link link = g_link(buf, NULL);
    size_t half = buf->size / 2;

    if (t_initiator) {
        CHECK_HAS(g_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, half), path).why, why);
        g_run(t_prepare_one(&link, HAUL_READ, half, half, half), path);
    }
    t_barrier(t_other);
    CHECK_BYTES(buf, 0, half, T_INITIATOR_SEED, 0);
    CHECK_BYTES(buf, half, half, T_TARGET_SEED, half);
}

T_PAIR(memory_plain_is_mapped)
{
    exchange(t_buf(T_CUDA, SIZE, SEED), IPC, "");
}

static void count_page_warning(int level, const char *line, void *count)
{
    *(atomic_int *)count += level == HAUL_LOG_WARN && strstr(line, "a multiple of 64 KiB");
}

T_PAIR(memory_of_an_odd_size_gets_one_warning)
{
    static const size_t sizes[] = {16 * MIB + 64 * KIB, 16 * MIB + 8, 16 * MIB + 4 * KIB};
    static atomic_int warnings;

    if (!t_initiator)
        CHECK_OK(haul->log_callback(count_page_warning, &warnings));
    for (size_t i = 0; i < T_COUNT(sizes); i++) {
        exchange(t_buf(T_CUDA, sizes[i], SEED), IPC, "");
        CHECK_EQ(warnings, !t_initiator && i);
    }
}

T_PAIR(memory_virtual_is_mapped)
{
    g_enter();
    exchange(g_virtual(SIZE / CHUNK, true, SEED), IPC, "");
}

T_PAIR(memory_private_virtual_is_staged_on_the_gpu)
{
    g_enter();
    exchange(g_virtual(SIZE / CHUNK, false, SEED), RING, "cannot be exported");
}

T_PAIR(memory_pooled_is_staged_on_the_gpu)
{
    g_enter();
    exchange(g_pooled(SIZE, SEED), RING, "cudaMallocAsync");
}

T_PAIR(memory_of_the_initiator_need_not_be_exportable)
{
    g_enter();
    exchange(t_initiator ? g_pooled(SIZE, SEED) : t_buf(T_CUDA, SIZE, SEED), IPC, "");
}

T_PAIR(memory_pinned_is_copied_by_the_kernel)
{
    g_enter();
    exchange(t_initiator ? g_pinned(SIZE, SEED) : t_buf(T_CUDA, SIZE, SEED), IPC, "");
}

T_PAIR(memory_pageable_is_staged)
{
    exchange(t_buf(t_initiator ? T_HOST : T_CUDA, SIZE, SEED), "local/ring", "not pinned");
}

T_PAIR(memory_window_comes_back_after_a_rest)
{
    g_enter();

    struct t_link link = g_link(g_pooled(2 * MIB, SEED), NULL);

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
        t_initiator ? t_buf(T_CUDA, chunks * KIB, SEED) : g_virtual(chunks, true, 0);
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
    struct t_link link = g_link(t_buf(T_CUDA, SIZE, SEED), NULL);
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
    use_slices(g_virtual(SIZE / CHUNK, true, 3));
}

T_PAIR(memory_freed_and_allocated_at_the_same_address)
{
    struct t_link link = g_link(t_buf(T_CUDA, SIZE, SEED), NULL);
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

    struct t_buf *buf = g_virtual(2, true, 0);
    struct haul_region_params params = {sizeof(params), 0, t_at(buf, 1), buf->size};
    haul_region_t region;

    CHECK_ERROR(haul->region_register(t_agent("agent", 0, NULL), &params, &region), HAUL_ERANGE,
                "ends after 4194303");
}
