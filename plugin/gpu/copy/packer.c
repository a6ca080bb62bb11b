/* Gathers and scatters for core's staging. */
#include <stdlib.h>

#include "plugin/gpu/copy/launch.h"
#include "plugin/gpu/copy/pages.h"
#include "plugin/gpu/copy/sort.h"
#include "plugin/gpu/gpu.h"
#include "plugin/gpu/memory/buffer.h"

/* Up to so many pieces cross PCIe faster on a copy engine, which also takes no SM. */
#define ENGINE_PIECES 2
#define PIECES 256
#define SORTED_PIECES 16384

struct hw_gpu_packer {
    struct hw_gpu_device *device;
    struct hw_gpu_flag *done;
    struct hw_gpu_buffer *bounce;
    struct hw_gpu_buffer *host_list;
    struct hw_gpu_buffer *list;
};

int hw_gpu_packer_get(int device, size_t bounce_size, struct hw_gpu_packer **packer, void **bounce)
{
    struct hw_gpu_packer *made = calloc(1, sizeof(*made));

    if (!made)
        return hw_no_memory("a staged GPU copy");

    int status = hw_gpu_device(device, &made->device);

    if (!status)
        status = hw_gpu_flag_get(made->device, &made->done);
    if (!status && bounce_size)
        status = hw_gpu_buffer_fit(made->device, HW_GPU_PINNED, bounce_size, &made->bounce);
    if (status) {
        hw_gpu_packer_put(made);
        return status;
    }
    *packer = made;
    if (bounce)
        *bounce = made->bounce ? hw_pointer(made->bounce->address) : NULL;
    return HAUL_OK;
}

static int fit_lists(struct hw_gpu_packer *packer, uint64_t size)
{
    int status = hw_gpu_buffer_fit(packer->device, HW_GPU_PINNED, size, &packer->host_list);

    return status ? status
                  : hw_gpu_buffer_fit(packer->device, HW_GPU_ON_DEVICE, size, &packer->list);
}

static void fill_list(struct hw_gpu_pack_op *op, struct hw_gpu_copy *copy,
                      struct hw_gpu_entry *entries)
{
    struct hw_piece pieces[PIECES];
    struct hw_gpu_copy list = {.group_shift = copy->group_shift};
    size_t count;

    while ((count = op->next(op, pieces, hw_min(PIECES, op->count - list.entry_count))))
        for (size_t i = 0; i < count; i++)
            hw_gpu_copy_add(&list, entries, pieces[i].to, pieces[i].from, pieces[i].length);
    copy->entry_count = list.entry_count;
    copy->row_count = list.row_count;
    copy->block_rows = list.block_rows;
}

/* The buffer counts as layers whose pages are in order. The first one starts before it. */
static void fill_pages(const struct hw_gpu_pack_op *op, struct hw_gpu_copy *copy,
                       struct hw_gpu_entry *entries)
{
    const struct hw_cursor *at = op->cursor;
    const struct hw_plan *plan = at->plan;
    struct hw_gpu_side scattered = {plan->local_pages, plan->local_stride};
    struct hw_gpu_side packed = {NULL, plan->segs[0].length};
    uint64_t base = op->buffer - at->page * packed.stride - at->offset;

    hw_gpu_pages_fill(copy, entries, at, op->gather ? packed : scattered,
                      op->gather ? scattered : packed);
    hw_gpu_pages_cut(copy, at, plan->local_rows, op->gather);
    for (uint32_t i = 0; i < copy->entry_count; i++, base += plan->page_count * packed.stride) {
        uint64_t local = plan->segs[at->seg + i].local;

        entries[i] =
            op->gather ? (struct hw_gpu_entry){base, local} : (struct hw_gpu_entry){local, base};
    }
}

/*
 * Copies everything with one launch. Between slices, a peer on the same GPU would take it over, at
 * 150 us for each switch.
 */
static int launch(struct hw_gpu_packer *packer, const struct hw_gpu_launch_config *config,
                  struct hw_gpu_pack_op *op)
{
    const struct hw_cursor *at = op->cursor;
    uint64_t list_size = op->count * sizeof(struct hw_gpu_entry);
    bool paged = at && hw_gpu_pages_suit(at, op->count) && hw_gpu_pages_size(at) < list_size;
    uint64_t size = paged ? hw_gpu_pages_size(at) : list_size;
    struct hw_gpu_copy copy;

    if (op->bytes > HW_GPU_MAX_ENTRY)
        return hw_fail(HAUL_ELIMIT, "a staged GPU copy is too large");
    hw_gpu_copy_init(&copy, paged ? at->plan->segs[0].length : op->bytes / hw_max(op->count, 1));
    if (op->count <= HW_GPU_FEW) {
        fill_list(op, &copy, copy.few);
        return hw_gpu_launch(config, &copy);
    }

    int status = fit_lists(packer, size);

    if (status)
        return status;
    copy.entries = hw_pointer(packer->list->address);
    if (paged)
        fill_pages(op, &copy, hw_pointer(packer->host_list->address));
    else
        fill_list(op, &copy, hw_pointer(packer->host_list->address));
    status = hw_gpu_upload(config, packer->list->address, packer->host_list->address, size);
    return status ? status : hw_gpu_launch(config, &copy);
}

static int start_memcpys(const struct hw_gpu_launch_config *config, struct hw_gpu_pack_op *op)
{
    struct hw_piece pieces[PIECES];
    int status = HAUL_OK;
    size_t count;

    while (!status && (count = op->next(op, pieces, PIECES)))
        status = hw_gpu_memcpy(config, pieces, count);
    return status;
}

/* Like start_memcpys(), but in the order of the scattered host memory: see sort.h. */
static int start_sorted_memcpys(const struct hw_gpu_launch_config *config,
                                struct hw_gpu_pack_op *op)
{
    size_t most = hw_min(op->count, SORTED_PIECES);
    struct hw_piece *pieces = malloc(2 * most * sizeof(*pieces));
    int status = HAUL_OK;
    size_t count;

    if (!pieces)
        return start_memcpys(config, op);
    while (!status && (count = op->next(op, pieces, most))) {
        hw_gpu_sort_pieces(pieces, pieces + most, count, op->gather);
        status = hw_gpu_memcpy(config, pieces, count);
    }
    free(pieces);
    return status;
}

static enum hw_gpu_direction direction_of(const struct hw_gpu_packer *packer,
                                          const struct hw_gpu_pack_op *op)
{
    if (op->host_scattered)
        return op->gather ? HW_GPU_FROM_HOST : HW_GPU_TO_HOST;
    if (op->host_buffer || packer->bounce)
        return op->gather ? HW_GPU_TO_HOST : HW_GPU_FROM_HOST;
    return HW_GPU_WITHIN;
}

int hw_gpu_packer_start(struct hw_gpu_packer *packer, struct hw_gpu_pack_op *op)
{
    struct hw_gpu_copy_attrs attrs = {direction_of(packer, op), op->sm_budget,
                                      op->bytes / hw_max(op->count, 1), .staged = true,
                                      .for_peer = op->host_scattered};
    bool few = packer->bounce && op->count <= ENGINE_PIECES && !hw_gpu_any_stream_waits();
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(packer->device, &scope);

    if (status)
        return status;

    struct hw_gpu_launch_config config = hw_gpu_launch_config_for(packer->device, &attrs);

    if (config.engines && op->host_scattered)
        status = start_sorted_memcpys(&config, op);
    else
        status = few || config.engines ? start_memcpys(&config, op) : launch(packer, &config, op);
    status = hw_gpu_finish_launch(packer->done, config.stream, status);
    hw_gpu_exit(&scope);
    return status;
}

int hw_gpu_packer_poll(struct hw_gpu_packer *packer)
{
    return hw_gpu_flag_poll(packer->done);
}

void hw_gpu_packer_put(struct hw_gpu_packer *packer)
{
    if (!packer)
        return;
    hw_gpu_buffer_put(&packer->list);
    hw_gpu_buffer_put(&packer->host_list);
    hw_gpu_buffer_put(&packer->bounce);
    hw_gpu_flag_put(packer->done);
    free(packer);
}
