/* Gathers and scatters for core's staging. */
#include <stdlib.h>

#include "plugin/gpu/copy/launch.h"
#include "plugin/gpu/copy/pages.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"

/* Up to so many pieces cross PCIe faster on a copy engine, which also takes no SM. */
#define ENGINE_PIECES 2
#define PIECES 256

struct hw_gpu_mover {
    struct hw_gpu_device *device;
    struct hw_gpu_flag *done;
    struct hw_gpu_buffer *bounce;
    struct hw_gpu_buffer *host_list;
    struct hw_gpu_buffer *list;
};

int hw_gpu_mover_get(int device, size_t bounce_size, struct hw_gpu_mover **mover, void **bounce)
{
    struct hw_gpu_mover *made = calloc(1, sizeof(*made));

    if (!made)
        return hw_no_memory("a GPU mover");

    int status = hw_gpu_device(device, &made->device);

    if (!status)
        status = hw_gpu_flag_get(made->device, &made->done);
    if (!status && bounce_size)
        status = hw_gpu_buffer_fit(made->device, HW_GPU_PINNED, bounce_size, &made->bounce);
    if (status) {
        hw_gpu_mover_put(made);
        return status;
    }
    *mover = made;
    if (bounce)
        *bounce = made->bounce ? hw_pointer(made->bounce->address) : NULL;
    return HAUL_OK;
}

static int fit_lists(struct hw_gpu_mover *mover, uint64_t size)
{
    int status = hw_gpu_buffer_fit(mover->device, HW_GPU_PINNED, size, &mover->host_list);

    return status ? status : hw_gpu_buffer_fit(mover->device, HW_GPU_ON_DEVICE, size, &mover->list);
}

static void fill_list(struct hw_gpu_move *move, struct hw_gpu_copy *copy,
                      struct hw_gpu_entry *entries)
{
    struct hw_piece pieces[PIECES];
    struct hw_gpu_copy list = {.group_shift = copy->group_shift};
    size_t count;

    while ((count = move->next(move, pieces, hw_min(PIECES, move->count - list.entry_count))))
        for (size_t i = 0; i < count; i++)
            hw_gpu_copy_add(&list, entries, pieces[i].to, pieces[i].from, pieces[i].length);
    copy->entry_count = list.entry_count;
    copy->row_count = list.row_count;
    copy->block_rows = list.block_rows;
}

/* The buffer counts as layers whose pages are in order. The first one starts before it. */
static void fill_pages(const struct hw_gpu_move *move, struct hw_gpu_copy *copy,
                       struct hw_gpu_entry *entries)
{
    const struct hw_cursor *at = move->cursor;
    const struct hw_plan *plan = at->plan;
    struct hw_gpu_side scattered = {plan->local_pages, plan->local_stride};
    struct hw_gpu_side packed = {NULL, plan->segs[0].length};
    uint64_t base = move->buffer - at->page * packed.stride - at->offset;

    hw_gpu_pages_fill(copy, entries, at, move->gather ? packed : scattered,
                      move->gather ? scattered : packed);
    hw_gpu_pages_cut(copy, at, plan->local_rows, move->gather);
    for (uint32_t i = 0; i < copy->entry_count; i++, base += plan->page_count * packed.stride) {
        uint64_t local = plan->segs[at->seg + i].local;

        entries[i] =
            move->gather ? (struct hw_gpu_entry){base, local} : (struct hw_gpu_entry){local, base};
    }
}

/* All at once: a peer on the same GPU would take it over between slices, at 150 us a time. */
static int launch(struct hw_gpu_mover *mover, const struct hw_gpu_way *way,
                  struct hw_gpu_move *move)
{
    const struct hw_cursor *at = move->cursor;
    uint64_t list_size = move->count * sizeof(struct hw_gpu_entry);
    bool paged = at && hw_gpu_pages_suit(at, move->count) && hw_gpu_pages_size(at) < list_size;
    uint64_t size = paged ? hw_gpu_pages_size(at) : list_size;
    struct hw_gpu_copy copy;

    if (move->bytes > HW_GPU_MAX_ENTRY)
        return hw_fail(HAUL_ELIMIT, "a staged GPU copy is too large");
    hw_gpu_copy_init(&copy,
                     paged ? at->plan->segs[0].length : move->bytes / hw_max(move->count, 1));
    if (move->count <= HW_GPU_FEW) {
        fill_list(move, &copy, copy.few);
        return hw_gpu_launch(way, &copy);
    }

    int status = fit_lists(mover, size);

    if (status)
        return status;
    copy.entries = hw_pointer(mover->list->address);
    if (paged)
        fill_pages(move, &copy, hw_pointer(mover->host_list->address));
    else
        fill_list(move, &copy, hw_pointer(mover->host_list->address));
    status = hw_gpu_upload(way, mover->list->address, mover->host_list->address, size);
    return status ? status : hw_gpu_launch(way, &copy);
}

static int start_memcpys(const struct hw_gpu_way *way, struct hw_gpu_move *move)
{
    struct hw_piece pieces[PIECES];
    int status = HAUL_OK;
    size_t count;

    while (!status && (count = move->next(move, pieces, PIECES)))
        status = hw_gpu_memcpy(way, pieces, count);
    return status;
}

static enum hw_gpu_link link_of(const struct hw_gpu_mover *mover, const struct hw_gpu_move *move)
{
    if (move->host_scattered)
        return move->gather ? HW_GPU_FROM_HOST : HW_GPU_TO_HOST;
    if (move->host_buffer || mover->bounce)
        return move->gather ? HW_GPU_TO_HOST : HW_GPU_FROM_HOST;
    return HW_GPU_WITHIN;
}

int hw_gpu_mover_start(struct hw_gpu_mover *mover, struct hw_gpu_move *move)
{
    struct hw_gpu_demand demand = {link_of(mover, move), move->sm_budget,
                                   move->bytes / hw_max(move->count, 1), .staged = true,
                                   .for_peer = move->host_scattered};
    bool few = mover->bounce && move->count <= ENGINE_PIECES && !hw_gpu_any_stream_waits();
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(mover->device, &scope);

    if (status)
        return status;

    struct hw_gpu_way way = hw_gpu_way_for(mover->device, &demand);

    status = few || way.engines ? start_memcpys(&way, move) : launch(mover, &way, move);
    status = hw_gpu_conclude(mover->done, way.stream, status);
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_mover_poll(struct hw_gpu_mover *mover)
{
    return hw_gpu_flag_poll(mover->done);
}

void hw_gpu_mover_put(struct hw_gpu_mover *mover)
{
    if (!mover)
        return;
    hw_gpu_buffer_put(&mover->list);
    hw_gpu_buffer_put(&mover->host_list);
    hw_gpu_buffer_put(&mover->bounce);
    hw_gpu_flag_put(mover->done);
    free(mover);
}
