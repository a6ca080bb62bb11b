/*
 * Turns a batch into a descriptor: a list of its blocks in GPU memory, which one kernel launch
 * copies. A repost needs only that launch. The first post of a long list builds the descriptor in
 * slices, and launches each slice at once.
 */
#include "plugin/gpu/copy/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/base/util.h"
#include "plugin/gpu/copy/launch.h"
#include "plugin/gpu/copy/overlap.h"
#include "plugin/gpu/copy/pages.h"
#include "plugin/gpu/copy/sort.h"
#include "plugin/gpu/copy/tiles.h"
#include "plugin/gpu/memory/buffer.h"
#include "plugin/gpu/memory/share.h"

#define SLICE_ENTRIES 16384
#define STEP_MEMCPYS 256
/* PCIe is fastest when the GPU reads whole lines of this size. */
#define ALIGNMENT 128

struct hw_gpu_desc {
    struct hw_cursor range;
    struct hw_gpu_buffer *buffer;
    struct hw_gpu_copy copy;
};

static int launch(struct hw_gpu_job *job, const struct hw_gpu_copy *copy)
{
    return hw_gpu_launch(&job->config, copy);
}

static int upload(struct hw_gpu_job *job, const struct hw_gpu_step *step, uint64_t to,
                  uint64_t size)
{
    return hw_gpu_upload(&job->config, to, step->upload->address, size);
}

static struct hw_piece piece_of(const struct hw_gpu_job *job, const struct hw_seg *seg)
{
    uint64_t remote = seg->remote + job->shifts[seg->remote_index];

    return job->batch->write ? (struct hw_piece){remote, seg->local, seg->length}
                             : (struct hw_piece){seg->local, remote, seg->length};
}

static int start_memcpys(struct hw_gpu_job *job)
{
    struct hw_piece pieces[STEP_MEMCPYS];
    struct hw_seg seg;
    size_t count = 0;

    if (!job->started && job->traits & HW_GPU_SMALL_PAGES)
        job->sorted = hw_gpu_sort_for_engines(&job->cursor, job->batch->segments);
    while (count < STEP_MEMCPYS && hw_cursor_next(&job->cursor, UINT64_MAX, &seg))
        pieces[count++] = piece_of(job, &seg);
    return hw_gpu_memcpy(&job->config, pieces, count);
}

/* ---- Lists ---- */

static uint64_t most_entries(const struct hw_batch *batch)
{
    return batch->segments + batch->cursor.left / HW_GPU_MAX_ENTRY;
}

static void fill_list(struct hw_gpu_job *job, struct hw_gpu_copy *copy,
                      struct hw_gpu_entry *entries, uint64_t most)
{
    /* Copies that the stores to `entries` cannot alias, so that they stay in registers. */
    struct hw_cursor cursor = job->cursor;
    struct hw_gpu_copy list = *copy;
    struct hw_seg seg;

    while (list.entry_count < most && hw_cursor_next(&cursor, HW_GPU_MAX_ENTRY, &seg)) {
        struct hw_piece piece = piece_of(job, &seg);

        hw_gpu_copy_add(&list, entries, piece.to, piece.from, piece.length);
    }
    job->cursor = cursor;
    copy->entry_count = list.entry_count;
    copy->row_count = list.row_count;
    copy->block_rows = list.block_rows;
}

static int start_few(struct hw_gpu_job *job)
{
    struct hw_gpu_copy copy;

    hw_gpu_copy_init(&copy, job->cursor.left / hw_max(job->batch->segments, 1));
    fill_list(job, &copy, copy.few, HW_GPU_FEW);
    return launch(job, &copy);
}

static int begin_desc(struct hw_gpu_job *job, uint64_t size, uint64_t mean_length)
{
    struct hw_gpu_desc *desc = calloc(1, sizeof(*desc));

    if (!desc)
        return hw_no_memory("a GPU transfer");
    job->desc = desc;
    hw_gpu_copy_init(&desc->copy, mean_length);

    int status = hw_gpu_buffer_fit(job->device, HW_GPU_ON_DEVICE, size, &desc->buffer);

    if (!status)
        desc->copy.entries = hw_pointer(desc->buffer->address);
    return status;
}

static int start_slice(struct hw_gpu_job *job, struct hw_gpu_step *step)
{
    uint64_t total = most_entries(job->batch);
    int status = HAUL_OK;

    if (!job->desc)
        status = begin_desc(job, total * sizeof(struct hw_gpu_entry), job->cursor.left / total);
    if (status)
        return status;

    struct hw_gpu_copy *whole = &job->desc->copy;
    struct hw_gpu_copy slice = {.entries = whole->entries + whole->entry_count,
                                .first_row = whole->row_count,
                                .group_shift = whole->group_shift};
    uint64_t most = hw_min(total - whole->entry_count, SLICE_ENTRIES);

    if (!most)
        return hw_fail(HAUL_EIO, "a batch has more segments than it says");
    status =
        hw_gpu_buffer_fit(job->device, HW_GPU_PINNED, most * sizeof(*slice.entries), &step->upload);
    if (status)
        return status;
    fill_list(job, &slice, hw_pointer(step->upload->address), most);
    if (slice.block_rows != whole->block_rows)
        whole->block_rows = whole->entry_count ? 0 : slice.block_rows;
    whole->entry_count += slice.entry_count;
    whole->row_count += slice.row_count;
    status =
        upload(job, step, (uintptr_t)slice.entries, slice.entry_count * sizeof(*slice.entries));
    return status ? status : launch(job, &slice);
}

/* ---- Pages ---- */

static void fill_bases(struct hw_gpu_job *job, struct hw_gpu_entry *entries, uint32_t layers)
{
    for (uint32_t i = 0; i < layers; i++) {
        struct hw_piece bases = piece_of(job, &job->cursor.plan->segs[job->cursor.seg + i]);

        entries[i] = (struct hw_gpu_entry){bases.to, bases.from};
    }
    job->cursor.left = 0;
}

static void fill_pages(struct hw_gpu_job *job, struct hw_gpu_copy *copy,
                       struct hw_gpu_entry *entries)
{
    const struct hw_cursor *at = &job->cursor;
    const struct hw_plan *plan = at->plan;
    struct hw_gpu_side local = {plan->local_pages, plan->local_stride};
    struct hw_gpu_side remote = {plan->remote_pages, plan->remote_stride};
    bool write = job->batch->write;

    hw_gpu_pages_fill(copy, entries, at, write ? remote : local, write ? local : remote);
    hw_gpu_pages_cut(copy, at, plan->rows, write);
    fill_bases(job, entries, copy->entry_count);
}

/*
 * For a plan whose page numbers are pinned, so that the CPU need not touch them. The descriptor has
 * the layers' bases, the counts for a sort, the page numbers, and those that the sort has ordered.
 */
static int start_pinned_pages(struct hw_gpu_job *job, struct hw_gpu_step *step)
{
    const struct hw_cursor *at = &job->cursor;
    const struct hw_plan *plan = at->plan;
    bool write = job->batch->write;
    bool sorts = job->traits & HW_GPU_SMALL_PAGES && hw_gpu_sorts_itself(at, job->batch->segments);
    uint64_t bases = hw_round_up(hw_cursor_layers(at) * sizeof(struct hw_gpu_entry), ALIGNMENT);
    uint64_t head = bases + sorts * sizeof(struct hw_gpu_sort_counts);
    uint64_t numbers = 2 * plan->page_count * sizeof(uint32_t);
    int status = begin_desc(job, head + (1 + sorts) * numbers, plan->segs[0].length);

    if (!status)
        status = hw_gpu_buffer_fit(job->device, HW_GPU_PINNED, head, &step->upload);
    if (status)
        return status;

    struct hw_gpu_copy *copy = &job->desc->copy;
    uint64_t base = job->desc->buffer->address;
    uint32_t *pages = hw_pointer(base + head + sorts * numbers);
    struct hw_gpu_side local = {pages, plan->local_stride};
    struct hw_gpu_side remote = {pages + plan->page_count, plan->remote_stride};
    struct hw_piece pieces[] = {{base, step->upload->address, head},
                                {base + head, (uintptr_t)plan->local_pages, numbers}};
    struct hw_gpu_sort_args sort = {hw_pointer(base + head), pages, hw_pointer(base + bases),
                                    plan->remote_stride, (uint32_t)plan->page_count};

    copy->tiles = hw_gpu_tiles_of(job);
    hw_gpu_pages_describe(copy, at, write ? remote : local, write ? local : remote);
    hw_gpu_pages_cut(copy, at, plan->rows, write);
    fill_bases(job, hw_pointer(step->upload->address), copy->entry_count);
    memset(hw_pointer(step->upload->address + bases), 0, head - bases);
    if (!sorts && hw_gpu_overlap_suits(copy))
        return hw_gpu_launch_overlapped(&job->config, copy, pieces[0], pieces[1]);
    status = hw_gpu_upload_pieces(&job->config, pieces, HW_COUNT(pieces));
    if (!status && sorts)
        status = hw_gpu_launch_sort(&job->config, sort);
    return status ? status : launch(job, copy);
}

static int start_pages(struct hw_gpu_job *job, struct hw_gpu_step *step)
{
    if (job->cursor.plan->pages_pinned)
        return start_pinned_pages(job, step);

    uint64_t length = job->cursor.plan->segs[0].length;
    uint64_t size = hw_gpu_pages_size(&job->cursor);
    struct hw_gpu_tiles tiles = hw_gpu_tiles_of(job);
    struct hw_gpu_short_tiles packed;
    struct hw_gpu_short_copy args;

    if (tiles.layer_vectors && hw_gpu_tiles_pack(job, &tiles, &packed)) {
        job->cursor.left = 0;
        return hw_gpu_launch_short_tiles(&job->config, &packed);
    }
    if (size <= sizeof(args.description)) {
        hw_gpu_copy_init(&args.copy, length);
        args.copy.entries = args.description;
        fill_pages(job, &args.copy, args.description);
        return hw_gpu_launch_short(&job->config, &args);
    }

    int status = begin_desc(job, size, length);

    if (!status)
        status = hw_gpu_buffer_fit(job->device, HW_GPU_PINNED, size, &step->upload);
    if (status)
        return status;
    job->desc->copy.tiles = tiles;
    fill_pages(job, &job->desc->copy, hw_pointer(step->upload->address));
    status = upload(job, step, job->desc->buffer->address, size);
    return status ? status : launch(job, &job->desc->copy);
}

/*
 * Whether the batch is other whole layers of the plan that `desc` was built for. It can then reuse
 * the page numbers on the GPU.
 */
static bool has_other_layers(const struct hw_gpu_job *job, const struct hw_gpu_desc *desc)
{
    return desc && desc->copy.pages.to && desc->range.plan == job->cursor.plan &&
           hw_cursor_has_whole_layers(&desc->range) && hw_cursor_has_whole_layers(&job->cursor) &&
           hw_cursor_layers(&job->cursor) <= HW_GPU_FEW;
}

static int start_other_layers(struct hw_gpu_job *job, const struct hw_gpu_desc *desc)
{
    struct hw_gpu_copy copy = desc->copy;

    copy.entries = NULL;
    copy.entry_count = (uint32_t)hw_cursor_layers(&job->cursor);
    copy.row_count = desc->copy.row_count / desc->copy.entry_count * copy.entry_count;
    copy.pages.end = job->cursor.left;
    copy.tiles = hw_gpu_tiles_of(job);
    fill_bases(job, copy.few, copy.entry_count);
    return launch(job, &copy);
}

/* ---- Steps ---- */

static enum hw_gpu_direction direction_of(const struct hw_gpu_job *job)
{
    const struct hw_plan *plan = job->batch->cursor.plan;

    if (plan->local[0]->memory == HAUL_MEMORY_HOST)
        return job->batch->write ? HW_GPU_FROM_HOST : HW_GPU_TO_HOST;
    if (plan->remote[0]->memory == HAUL_MEMORY_HOST)
        return job->batch->write ? HW_GPU_TO_HOST : HW_GPU_FROM_HOST;
    return job->traits & HW_GPU_OTHER_GPU ? HW_GPU_TO_PEER : HW_GPU_WITHIN;
}

/* A job may go over from copy engines to the kernel, when a stream begins to wait; never back. */
static int start_copies(struct hw_gpu_job *job, struct hw_gpu_step *step)
{
    const struct hw_batch *batch = job->batch;
    struct hw_gpu_copy_attrs attrs = {direction_of(job), batch->sm_budget,
                                      batch->cursor.left / hw_max(batch->segments, 1),
                                      .urgent = batch->urgent};

    if (job->desc)
        return start_slice(job, step);
    job->config = hw_gpu_launch_config_for(job->device, &attrs);
    if (job->config.engines)
        return start_memcpys(job);

    const struct hw_gpu_desc *cached = batch->cache ? *batch->cache : NULL;
    struct hw_cursor range = job->cursor;

    if (cached && !memcmp(&cached->range, &range, sizeof(range))) {
        job->cursor.left = 0;
        return launch(job, &cached->copy);
    }
    if (has_other_layers(job, cached))
        return start_other_layers(job, cached);
    if (most_entries(batch) <= HW_GPU_FEW)
        return start_few(job);
    if (job->traits & HW_GPU_SMALL_PAGES && !job->sorted)
        job->sorted = hw_gpu_sort(&job->cursor, batch->segments);

    int status = hw_gpu_pages_suit(&job->cursor, batch->segments) ? start_pages(job, step)
                                                                  : start_slice(job, step);

    if (job->desc)
        job->desc->range = range;
    return status;
}

static void clear_step(struct hw_gpu_step *step)
{
    hw_gpu_buffer_put(&step->upload);
    hw_gpu_flag_put(step->done);
    step->done = NULL;
}

static int start_step(struct hw_gpu_job *job)
{
    struct hw_gpu_step *step = &job->steps[job->started % HW_GPU_JOB_STEPS];
    struct hw_gpu_scope scope;
    int status = hw_gpu_flag_get(job->device, &step->done);

    if (!status)
        status = hw_gpu_enter(job->device, &scope);
    if (!status) {
        status = start_copies(job, step);
        status = hw_gpu_finish_launch(step->done, job->config.stream, status);
        hw_gpu_exit(&scope);
    }
    if (status)
        clear_step(step);
    else
        job->started++;
    return status;
}

static void note(struct hw_gpu_job *job, int status)
{
    if (!status || job->status)
        return;
    job->status = status;
    snprintf(job->error, sizeof(job->error), "%s", hw_error());
}

static int finish(struct hw_gpu_job *job)
{
    void **cache = job->batch->cache;

    if (job->cursor.left)
        note(job, hw_fail(HAUL_ECANCELED, "the transfer was stopped"));
    /* A range of the sorted plan means nothing to a later job. */
    if (!job->status && job->desc && cache && !*cache &&
        job->desc->range.plan == job->batch->cursor.plan)
        *cache = job->desc;
    else
        hw_gpu_desc_free(job->desc);
    free(job->sorted);
    return job->status ? hw_fail(job->status, "%s", job->error) : HAUL_OK;
}

int hw_gpu_job_init(struct hw_gpu_job *job, int device, struct hw_batch *batch,
                    const uint64_t *shifts, unsigned traits)
{
    *job = (struct hw_gpu_job){
        .batch = batch, .shifts = shifts, .traits = traits, .cursor = batch->cursor};
    return hw_gpu_device(device, &job->device);
}

int hw_gpu_job_advance(struct hw_gpu_job *job, bool stop, bool *moved)
{
    for (; job->finished < job->started; job->finished++) {
        struct hw_gpu_step *step = &job->steps[job->finished % HW_GPU_JOB_STEPS];
        int status = hw_gpu_flag_poll(step->done);

        if (status == HAUL_PENDING)
            break;
        note(job, status);
        clear_step(step);
        *moved = true;
    }
    if (job->cursor.left && !stop && !job->status &&
        job->started - job->finished < HW_GPU_JOB_STEPS) {
        note(job, start_step(job));
        *moved = true;
    }
    return job->finished < job->started ? HAUL_PENDING : finish(job);
}

void hw_gpu_desc_free(struct hw_gpu_desc *desc)
{
    if (desc)
        hw_gpu_buffer_put(&desc->buffer);
    free(desc);
}
