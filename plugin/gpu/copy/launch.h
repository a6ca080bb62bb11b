/* Builds the copy kernels' arguments, and puts copies into a stream. No function needs a lock. */
#ifndef HW_GPU_LAUNCH_H
#define HW_GPU_LAUNCH_H

#include "plugin/base/copy.h"
#include "plugin/gpu/copy/launch_config.h"
#include "plugin/gpu/kernel.h"
#include "plugin/gpu/sync/flag.h"

/* Starts an empty copy, with a row size that suits blocks of `mean_length` bytes. */
void hw_gpu_copy_init(struct hw_gpu_copy *copy, uint64_t mean_length);

/* Sets a copy's row size to suit blocks of `mean_length` bytes, and changes nothing else. */
void hw_gpu_copy_fit(struct hw_gpu_copy *copy, uint64_t mean_length);

/* Returns how many of the copy's rows a block of `length` bytes takes. */
static inline uint32_t hw_gpu_rows_in(const struct hw_gpu_copy *copy, uint64_t length)
{
    return (uint32_t)((length + hw_gpu_row_bytes(copy) - 1) / HW_GPU_THREAD_BYTES >>
                      copy->group_shift);
}

/*
 * Appends a block of 1 to HW_GPU_MAX_ENTRY bytes to a list. `entries` is the list in host memory.
 */
static inline void hw_gpu_copy_add(struct hw_gpu_copy *copy, struct hw_gpu_entry *entries,
                                   uint64_t to, uint64_t from, uint64_t length)
{
    uint32_t rows = hw_gpu_rows_in(copy, length);

    if (rows != copy->block_rows)
        copy->block_rows = copy->entry_count ? 0 : rows;
    entries[copy->entry_count++] =
        (struct hw_gpu_entry){to, from, (uint32_t)length, copy->first_row + copy->row_count};
    copy->row_count += rows;
}

/*
 * Launches the copy kernel, or the tile kernel if the copy has tiles. `config->blocks` must not be
 * 0. The GPU's context must be current (see scope.h). Returns a status.
 */
int hw_gpu_launch(const struct hw_gpu_launch_config *config, const struct hw_gpu_copy *copy);

/*
 * Launches a copy by tiles that has `entries`, and that also uploads the two aligned blocks in its
 * `few`. The GPU's context must be current (see scope.h). Returns a status.
 */
int hw_gpu_launch_fetching(const struct hw_gpu_launch_config *config,
                           const struct hw_gpu_copy *copy);

/*
 * Launches a paged copy whose whole description is in the kernel's arguments. The GPU's context
 * must be current (see scope.h). Returns a status.
 */
int hw_gpu_launch_short(const struct hw_gpu_launch_config *config,
                        const struct hw_gpu_short_copy *copy);

/*
 * Launches a copy that hw_gpu_tiles_pack() has described. The GPU's context must be current (see
 * scope.h). Returns a status.
 */
int hw_gpu_launch_short_tiles(const struct hw_gpu_launch_config *config,
                              const struct hw_gpu_short_tiles *args);

/*
 * Copies one block, such as a descriptor in pinned memory, with the copy kernel. A copy engine
 * might be busy with the program's copies, or blocked by one behind a held stream. The GPU's
 * context must be current (see scope.h). Returns a status.
 */
int hw_gpu_upload(const struct hw_gpu_launch_config *config, uint64_t to, uint64_t from,
                  uint64_t length);

/* Does hw_gpu_upload() for a few blocks in one launch. The longest comes last. */
int hw_gpu_upload_pieces(const struct hw_gpu_launch_config *config, const struct hw_piece *pieces,
                         size_t count);

/*
 * Launches both passes of a sort. `config->blocks` must not be 0. The GPU's context must be current
 * (see scope.h). Returns a status.
 */
int hw_gpu_launch_sort(const struct hw_gpu_launch_config *config, struct hw_gpu_sort_args args);

/*
 * Queues the pieces as the driver's own copies, which use copy engines. The GPU's context must be
 * current (see scope.h). Returns a status.
 */
int hw_gpu_memcpy(const struct hw_gpu_launch_config *config, const struct hw_piece *pieces,
                  size_t count);

/*
 * Copies a few bytes in HW_GPU_STREAM_READ, which no signal delays, and has `flag` raised
 * afterwards. It needs no free SM, except while some stream is held. Returns a status.
 */
int hw_gpu_copy_small(struct hw_gpu_flag *flag, struct hw_piece piece);

/*
 * Has `stream` raise `flag` after the work that was just queued with the result `status`. If that
 * or this fails, it waits until the stream is empty, so that none of the work runs later. The GPU's
 * context must be current (see scope.h). Returns a status.
 */
int hw_gpu_finish_launch(struct hw_gpu_flag *flag, CUstream stream, int status);

#endif
