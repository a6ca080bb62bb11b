/* Small blocks of GPU memory, through the ring in GPU memory. */
#include "test/verbs/sim/scene.h"

#define RING BASE "disable=verbs/rdma,verbs/staged "

struct shape {
    size_t layers, pages, block;
};

/* HAUL_TEST_BENCH asks for the size that docs/performance.md gives. */
static struct shape kv_shape(void)
{
    return getenv("HAUL_TEST_BENCH") ? (struct shape){160, 8192, 256}
                                     : (struct shape){10, 8192, 256};
}

static struct haul_pages shuffled(const struct t_buf *buf, struct shape shape, uint64_t seed)
{
    uint64_t *bases = t_alloc(shape.layers * sizeof(*bases));

    for (size_t i = 0; i < shape.layers; i++)
        bases[i] = buf->address + i * shape.pages * shape.block;
    return (struct haul_pages){bases, t_shuffled(shape.pages, &seed), shape.pages};
}

static void check_pages(const struct t_buf *to, struct shape shape, const uint32_t *to_pages,
                        const uint32_t *from_pages, uint64_t seed)
{
    struct t_buf copy = {T_HOST, (uintptr_t)malloc(to->size), to->size};

    CHECK(copy.address);
    t_read(to, 0, t_at(&copy, 0), to->size);
    for (size_t first = 0; first < shape.layers * shape.pages; first += shape.pages)
        for (size_t i = 0; i < shape.pages; i++)
            CHECK_BYTES(&copy, (first + to_pages[i]) * shape.block, shape.block, seed,
                        (first + from_pages[i]) * shape.block);
    free(t_at(&copy, 0));
}

/* Every byte passes a kernel at each end, and only page numbers and answers pass the host. */
static void move_kv_cache(enum t_memory kind)
{
    struct shape shape = kv_shape();
    size_t size = shape.layers * shape.pages * shape.block;
    struct t_buf *local = t_buf(kind, size, 0);
    struct t_buf *remote = t_buf(kind, size, 0);
    haul_agent_t initiator = t_agent("initiator", 0, BASE);
    haul_agent_t target = t_agent("target", 0, BASE);

    sim.dmabuf_nics = 0xff;
    if (kind == T_HOST) {
        sim_on_gpu(local, 2);
        sim_on_gpu(remote, 5);
    }
    t_region(initiator, local);
    t_region(target, remote);

    haul_peer_t peer = t_load(initiator, t_export(target, NULL));

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        struct haul_xfer_params params = {.size = sizeof(params),
                                          .op = op,
                                          .layer_count = shape.layers,
                                          .block_length = shape.block,
                                          .local = shuffled(local, shape, op),
                                          .remote = shuffled(remote, shape, 10 + op)};
        bool write = op == HAUL_WRITE;
        haul_xfer_t xfer;

        t_fill(write ? local : remote, 20 + op);
        sim.host_bytes = sim.kernel_bytes = 0;
        sim.requests = 0;
        CHECK_OK(haul->xfer_prepare(peer, &params, &xfer));
        CHECK_OK(t_run(xfer, NULL));
        check_pages(write ? remote : local, shape, (write ? params.remote : params.local).pages,
                    (write ? params.local : params.remote).pages, 20 + op);
        printf("%s %zux%zux%zu: one work request for %zu KiB, and %.2f%% as many bytes of requests "
               "in host memory\n",
               write ? "write" : "read", shape.layers, shape.pages, shape.block,
               size / sim.requests / KIB, 100.0 * (double)sim.host_bytes / (double)size);
        CHECK_STR(t_xfer_info(xfer).path, "verbs/gpu-ring");
        CHECK_EQ(sim.kernel_bytes, 2 * size);
        CHECK(sim.host_bytes < size / 100);
        CHECK(sim.requests <= size / (64 * KIB));
    }
}

T_CASE(ring_carries_a_kv_cache)
{
    sim_start(V_NESTED);
    move_kv_cache(T_HOST);
}

/* The NIC is still simulated, and copies with the CUDA driver. */
T_CASE(ring_carries_a_kv_cache_with_cuda)
{
    if (t_cuda_missing())
        t_skip("%s", t_cuda_missing());
    sim_start(V_NESTED);
    sim.real_gpu = true;
    move_kv_cache(T_CUDA);
}

T_CASE(ring_with_a_flush)
{
    sim_start(V_NESTED);
    sim.peermem = sim.gpu_needs_flush = true;

    struct scene scene = scene_of(0, 1, RING TWO_RAILS);

    move_every_way(&scene, "verbs/gpu-ring");
}

T_CASE(ring_is_for_small_blocks)
{
    sim_start(V_NESTED);
    sim.peermem = true;

    struct scene scene = scene_of(0, 1, BASE);

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        CHECK_STR(move(&scene, op, 0, SIZE / (2 * KIB), 2 * KIB).path, "verbs/gpu-ring");
        CHECK_STR(move(&scene, op, 0, SIZE / (8 * KIB), 8 * KIB).path, "verbs/rdma");
    }
}

T_CASE(ring_outlives_a_rail)
{
    sim_start(V_NESTED);
    listen_to_log();
    sim.peermem = true;

    struct scene scene = scene_of(0, 0, RING TWO_RAILS);

    move(&scene, HAUL_WRITE, 0, 1000, 256);
    sim.nics[0].down = true;
    move_every_way(&scene, "verbs/gpu-ring");
}

/* Whenever a transfer is cancelled, nothing lands afterwards and the next one is whole. */
T_CASE(ring_stops_on_cancel)
{
    sim_start(V_NESTED);
    sim.peermem = true;

    struct scene scene = scene_of(0, 0, RING "progress_thread=off devices=sim0");
    int status = HAUL_ECANCELED;

    for (int steps = 0; status; steps += 1 + steps / 4) {
        haul_xfer_t xfer = scatter(&scene, steps % 2 ? HAUL_READ : HAUL_WRITE, 1000, 256);
        struct t_buf *to = steps % 2 ? scene.local : scene.remote;

        t_fill(steps % 2 ? scene.remote : scene.local, 3);
        status = haul->xfer_post(xfer, NULL);
        for (int i = 0; i < steps; i++) {
            CHECK_OK(haul->agent_progress(scene.target));
            status = haul->xfer_check(xfer);
        }
        if (!status)
            CHECK_BYTES(to, SKEW, 1000 * 256, 3, SKEW);
        CHECK_SOON((haul->agent_progress(scene.target), haul->xfer_release(xfer) != HAUL_EBUSY));
        t_fill(to, 0);
        for (int i = 0; i < 20; i++) {
            CHECK_OK(haul->agent_progress(scene.initiator));
            CHECK_OK(haul->agent_progress(scene.target));
        }
        CHECK_FILLED(to, 0);
    }
}

/* More peers than the GPU has buffers. */
T_CASE(ring_buffers_are_shared_by_peers)
{
    enum { PEERS = 12, SHARE = SIZE / PEERS };
    haul_xfer_t xfers[PEERS];

    sim_start(V_NESTED);
    sim.peermem = true;

    struct scene scene = scene_of(0, 0, BASE "devices=sim0");
    struct haul_block blocks[SHARE / 256];

    t_fill(scene.remote, 4);
    for (size_t i = 0; i < PEERS; i++) {
        haul_agent_t peer = t_agent("peer", 0, BASE "devices=sim0");

        t_region(peer, scene.remote);
        for (size_t k = 0; k < T_COUNT(blocks); k++) {
            size_t at = SKEW + (i + 1) * SHARE - (k + 1) * 256;

            blocks[k] =
                (struct haul_block){scene.local->address + at, scene.remote->address + at, 256};
        }
        xfers[i] = t_prepare(t_load(scene.initiator, t_export(peer, NULL)), HAUL_READ, blocks,
                             T_COUNT(blocks));
    }
    for (size_t i = 0; i < PEERS; i++)
        CHECK_POSTED(haul->xfer_post(xfers[i], NULL));
    for (size_t i = 0; i < PEERS; i++)
        CHECK_OK(haul->xfer_wait(xfers[i], t_timeout()));
    CHECK_BYTES(scene.local, SKEW, SIZE, 4, SKEW);
    CHECK(sim.gpu_buffer_bytes <= (int64_t)((PEERS + 8) * 8 * MIB));
}
