/* Virtual memory that its owner unmaps and maps again, with and without suspending its region. */
#include "test/gpu/helpers.h"

#define CHUNKS 3
#define SIZE (CHUNKS * CHUNK)
#define NEW_SEED 9

static struct t_link begin(CUmemAllocationHandleType export_as, haul_xfer_t *read)
{
    g_enter();

    struct t_link link =
        g_link(t_initiator ? t_buf(T_CUDA, SIZE, 0) : g_virtual(CHUNKS, export_as, G_SEED), NULL);

    if (t_initiator) {
        *read = t_prepare_one(&link, HAUL_READ, 0, 0, SIZE);
        g_run(*read, export_as ? "local/cuda-ipc" : "local/cuda-ring");
        CHECK_FILLED(link.buf, T_TARGET_SEED);
    }
    t_barrier(t_other);
    return link;
}

static void unmap(const struct t_buf *buf, size_t first, size_t count)
{
    CU(cuMemUnmap, buf->address + first * CHUNK, count * CHUNK);
}

static void map(struct t_buf *buf, size_t first, size_t count, CUmemAllocationHandleType export_as)
{
    g_map(buf, first, count, export_as);
    t_fill(buf, NEW_SEED);
}

/* Only the simulated driver says what a process maps; bench/gpu_guest.py times a real one. */
static bool holds_nothing(void)
{
    return !g_simulated() || !g_sim_count("sim_imports");
}

/* It may fail, with the cause, while the old memory is given up. */
static void run_soon(haul_xfer_t xfer, const struct haul_post_params *params)
{
    int status;

    CHECK_SOON((status = t_run(xfer, params)) != HAUL_EREVOKED ||
               !strstr(haul->last_error(), "replaced"));
    CHECK_OK(status);
}

T_PAIR(remap_is_noticed_by_the_very_next_read)
{
    haul_xfer_t read = 0;
    struct t_link link = begin(G_DESCRIPTOR, &read);

    if (!t_initiator) {
        unmap(link.buf, 1, 1);
        map(link.buf, 1, 1, G_DESCRIPTOR);
    }
    t_barrier(t_other);
    if (t_initiator) {
        run_soon(read, NULL);
        CHECK_FILLED(link.buf, NEW_SEED);
    }
    t_barrier(t_other);
}

T_PAIR(remap_loses_no_write_and_announces_none_early)
{
    haul_xfer_t read = 0;
    struct t_link link = begin(G_DESCRIPTOR, &read);

    if (t_initiator) {
        t_fill(link.buf, 4);
        t_barrier(t_other);
        run_soon(t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE), T_NOTIFY("written"));
    } else {
        unmap(link.buf, 0, CHUNKS);
        map(link.buf, 0, CHUNKS, G_DESCRIPTOR);
        t_barrier(t_other);
        EXPECT_MESSAGE(link.agent, "written");
        CHECK_FILLED(link.buf, 4);
    }
    t_barrier(t_other);
    EXPECT_NO_EVENT(link.agent, 0);
}

static void sleep_unannounced(CUmemAllocationHandleType export_as)
{
    haul_xfer_t read = 0;
    struct t_link link = begin(export_as, &read);

    if (!t_initiator)
        unmap(link.buf, 0, CHUNKS);
    t_barrier(t_other);
    if (t_initiator) {
        CHECK_SOON(!export_as || holds_nothing());
        CHECK_ERROR(t_run(read, NULL), HAUL_EREVOKED, "unmapped");
    }
    t_barrier(t_other);
    if (!t_initiator)
        map(link.buf, 0, CHUNKS, export_as);
    t_barrier(t_other);
    if (t_initiator) {
        run_soon(read, NULL);
        CHECK_FILLED(link.buf, NEW_SEED);
    }
    t_barrier(t_other);
}

T_PAIR(remap_frees_the_old_memory_without_a_transfer)
{
    sleep_unannounced(G_DESCRIPTOR);
}

T_PAIR(remap_keeps_staged_copies_off_unmapped_memory)
{
    sleep_unannounced(G_PRIVATE);
}

T_PAIR(remap_after_a_suspension_needs_no_retry)
{
    haul_xfer_t read = 0;
    struct t_link link = begin(G_DESCRIPTOR, &read);

    if (t_initiator) {
        t_barrier(t_other);
        CHECK(holds_nothing());
        CHECK_ERROR(t_run(read, NULL), HAUL_EREVOKED, "suspended");
        t_barrier(t_other);
        t_barrier(t_other);
        g_run(read, "local/cuda-ipc");
        CHECK_FILLED(link.buf, NEW_SEED);
    } else {
        CHECK_OK(haul->region_suspend(link.region));
        unmap(link.buf, 0, CHUNKS);
        t_barrier(t_other);
        CHECK_ERROR(haul->region_resume(link.region), HAUL_ERANGE, "cannot resume");
        t_barrier(t_other);
        map(link.buf, 0, CHUNKS, G_DESCRIPTOR);
        CHECK_OK(haul->region_resume(link.region));
        t_barrier(t_other);
    }
    t_barrier(t_other);
}
