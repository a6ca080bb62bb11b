/* The lane "map": the initiator maps the target's mem_alloc() memory, and copies by itself. */
#include <stdlib.h>
#include <sys/mman.h>

#include "local_backend/costs.h"
#include "local_backend/direct.h"
#include "local_backend/local.h"
#include "plugin/base/arena.h"
#include "plugin/base/copy.h"
#include "plugin/base/index.h"
#include "plugin/base/sys.h"
#include "plugin/base/wire.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

#define SLICE_BYTES (256 * HW_KIB)
#define SLICE_SEGMENTS 512
#define SLICE_RUNS 128
/* Page tables are filled in steps of this size. */
#define CHUNK (256 * HW_KIB)

/* One of the peer's allocations. All keys of the lane that lie in it share it. */
struct view {
    struct hw_index_node node; /* by `id` and `remote` */
    uint64_t id;
    uint64_t remote; /* the allocation's address in the peer */
    uint64_t length;
    uint8_t *base;
    uint64_t keys;                /* how many use it */
    _Atomic uint64_t populated[]; /* a bit for each chunk that is in our page tables */
};

struct map_lane {
    struct local_direct direct;
    struct hw_index views;
    uint8_t exported[24];
    int exported_fd;
};

static struct map_lane *map_of(struct hw_lane *lane)
{
    return HW_CONTAINER(lane, struct map_lane, direct.lane);
}

static int key_export(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                      struct hw_msg *out)
{
    struct map_lane *map = map_of(lane);
    struct hw_writer writer = hw_writer_on(map->exported, sizeof(map->exported));

    *out = (struct hw_msg){.data = map->exported};
    if (local_same_process(lane->conn))
        return HAUL_OK;

    const struct hw_arena *arena = hw_arena_hold_shared(region->address, region->length);

    if (!arena)
        return hw_fail(HAUL_ENOPATH, "the region is not in memory from mem_alloc()");

    int status = local_check_exposure(lane->conn, region, (uintptr_t)arena->address, arena->length);

    hw_put_int(&writer, arena->id, 8);
    hw_put_int(&writer, (uintptr_t)arena->address, 8);
    hw_put_int(&writer, arena->length, 8);
    /* The region has a hold of its own, which keeps the descriptor open. */
    map->exported_fd = arena->fd;
    hw_arena_drop(arena);
    *out = (struct hw_msg){map->exported, writer.used, &map->exported_fd, 1};
    return status;
}

static int view_open(struct map_lane *map, const struct view *wanted, int fd, struct view **out)
{
    void *base;
    int status = hw_shm_map(fd, 0, wanted->length, &base);

    if (status)
        return status;

    struct view *view = calloc(1, sizeof(*view) + (wanted->length / CHUNK / 64 + 1) * 8);

    if (!view) {
        munmap(base, wanted->length);
        return hw_no_memory("a mapping of the peer's memory");
    }
    madvise(base, wanted->length, MADV_HUGEPAGE);
    madvise(base, wanted->length, MADV_DONTFORK);
    madvise(base, wanted->length, MADV_DONTDUMP);
    *view = *wanted;
    view->base = base;
    hw_index_add(&map->views, &view->node, view->id, view->remote);
    *out = view;
    return HAUL_OK;
}

static int key_import(struct hw_key *key, const struct hw_msg *in)
{
    struct map_lane *map = map_of(key->lane);
    struct hw_reader reader = hw_reader_on(in->data, in->length);
    struct view wanted = {0};

    key->priv = NULL;
    if (local_same_process(key->lane->conn))
        return HAUL_OK;
    wanted.id = hw_get_int(&reader, 8);
    wanted.remote = hw_get_int(&reader, 8);
    wanted.length = hw_get_int(&reader, 8);
    if (reader.bad ||
        !hw_within(key->region->address, key->region->length, wanted.remote, wanted.length))
        return hw_fail(HAUL_EIO, "the peer's shared memory does not hold the region");

    struct view *view =
        HW_INDEX_OWNER(hw_index_find(&map->views, wanted.id, wanted.remote), struct view, node);

    if (view && view->length != wanted.length)
        return hw_fail(HAUL_EIO, "the peer gave two lengths for one piece of shared memory");

    int status = view ? HAUL_OK : view_open(map, &wanted, in->fd_count ? in->fds[0] : -1, &view);

    if (status)
        return status;
    view->keys++;
    key->priv = view;
    return HAUL_OK;
}

static void key_close(struct hw_key *key)
{
    struct view *view = key->priv;

    if (!view || --view->keys)
        return;
    hw_index_remove(&map_of(key->lane)->views, &view->node);
    munmap(view->base, view->length);
    free(view);
}

/*
 * Returns our address for a range of the peer's, and fills its page tables. A fault for each page
 * would cost more than its copy, and filling the tables of a whole pool would take seconds, so each
 * chunk is populated on first use. Shared memory that is populated for reading is writable too. If
 * madvise() fails, page faults do the job.
 */
static uint64_t view_populate(struct view *view, uint64_t remote, uint64_t length)
{
    uint64_t offset = remote - view->remote;

    for (uint64_t chunk = offset / CHUNK; chunk * CHUNK < offset + length; chunk++) {
        _Atomic uint64_t *word = &view->populated[chunk / 64];
        uint64_t bit = UINT64_C(1) << chunk % 64;

        if (atomic_load_explicit(word, memory_order_relaxed) & bit)
            continue;
        atomic_fetch_or_explicit(word, bit, memory_order_relaxed);
        madvise(view->base + chunk * CHUNK, hw_min(CHUNK, view->length - chunk * CHUNK),
                MADV_POPULATE_READ);
    }
    return (uintptr_t)view->base + offset;
}

static void copy_rows(const struct hw_batch *batch, struct hw_cursor at)
{
    const struct hw_rows *rows = at.plan->rows;
    /* A run is populated from its first byte to its last, so rows far apart go one by one. */
    uint64_t max_rows = rows->dims[rows->dim_count - 1].remote_stride > CHUNK ? 1 : UINT64_MAX;
    struct hw_strided runs[SLICE_RUNS];

    while (at.left) {
        size_t count = 0;

        while (count < SLICE_RUNS && at.left) {
            struct hw_row_run run = hw_cursor_next_rows(&at, rows, UINT64_MAX, max_rows);
            struct view *view = batch->keys[run.first.remote_index]->priv;

            if (view)
                run.first.remote = view_populate(
                    view, run.first.remote, (run.count - 1) * run.remote_step + run.first.length);
            runs[count++] = hw_row_run_copy(run, batch->write);
        }
        hw_copy_strided(runs, count, hw_copy_mode_for(at.plan->bytes));
    }
}

static int copy_slice(struct local_job *job, struct hw_cursor slice)
{
    const struct hw_batch *batch = HW_CONTAINER(job, struct local_direct, job)->head;
    struct hw_key *const *keys = batch->keys;
    const bool write = batch->write;
    struct hw_cursor at = slice;
    struct hw_piece pieces[SLICE_SEGMENTS];
    struct hw_seg seg;

    if (slice.plan->rows) {
        copy_rows(batch, slice);
        return HAUL_OK;
    }
    while (at.left) {
        size_t count = 0;

        while (count < SLICE_SEGMENTS && hw_cursor_next(&at, UINT64_MAX, &seg)) {
            struct view *view = keys[seg.remote_index]->priv;
            uint64_t remote = view ? view_populate(view, seg.remote, seg.length) : seg.remote;

            pieces[count++] = write ? (struct hw_piece){remote, seg.local, seg.length}
                                    : (struct hw_piece){seg.local, remote, seg.length};
        }
        hw_copy(pieces, count, hw_copy_mode_for(slice.plan->bytes));
    }
    return HAUL_OK;
}

static const struct hw_direct_ops ops = {
    .key_export = key_export,
    .key_import = key_import,
    .key_close = key_close,
    .post = local_direct_post,
};

static int map_open(struct hw_conn *conn, struct hw_lane **lane)
{
    struct map_lane *map = calloc(1, sizeof(*map));

    if (!map)
        return hw_no_memory("a lane");
    map->direct.lane = (struct hw_lane){
        .name = "map",
        .conn = conn,
        .direct = &ops,
        .flags = local_same_process(conn) ? 0 : HW_LANE_NEEDS_SHARED,
        .fixed_ns = MAP_FIXED_NS,
        .segment_ns = MAP_SEGMENT_NS,
        .byte_ns = MAP_BYTE_NS,
    };
    map->direct.job = (struct local_job){
        .run = copy_slice,
        .slice_bytes = SLICE_BYTES,
        .slice_segments = SLICE_SEGMENTS,
    };
    local_direct_init(&map->direct, MAP_THREAD_GAIN);
    *lane = &map->direct.lane;
    return HAUL_OK;
}

static void map_free(struct hw_lane *lane)
{
    free(map_of(lane));
}

const struct local_lane_ops local_map_lane = {
    .open = map_open,
    .progress = local_direct_progress,
    .arm = local_direct_arm,
    .close = local_direct_close,
    .free = map_free,
};
