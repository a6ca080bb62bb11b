/* Puts copies into a stream. The functions that take one run in a scope. */
#ifndef HW_GPU_LAUNCH_H
#define HW_GPU_LAUNCH_H

#include "plugin/base/copy.h"
#include "plugin/gpu/copy/launch_config.h"
#include "plugin/gpu/kernel.h"
#include "plugin/gpu/sync/flag.h"

/* Starts an empty copy, with rows that suit blocks of this mean length. */
void hw_gpu_copy_init(struct hw_gpu_copy *copy, uint64_t mean_length);
/* Only makes the rows suit it. */
void hw_gpu_copy_fit(struct hw_gpu_copy *copy, uint64_t mean_length);

static inline uint32_t hw_gpu_rows_in(const struct hw_gpu_copy *copy, uint64_t length)
{
    return (uint32_t)((length + hw_gpu_row_bytes(copy) - 1) / HW_GPU_THREAD_BYTES >>
                      copy->group_shift);
}

/* Appends a block of 1 to HW_GPU_MAX_ENTRY bytes to a list whose entries the host is writing. */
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

/* With the kernel. The way must allow one. */
int hw_gpu_launch(const struct hw_gpu_launch_config *config, const struct hw_gpu_copy *copy);
int hw_gpu_launch_short(const struct hw_gpu_launch_config *config,
                        const struct hw_gpu_short_copy *copy);
/* Launches a copy that hw_gpu_tiles_pack() has described. */
int hw_gpu_launch_short_tiles(const struct hw_gpu_launch_config *config,
                              const struct hw_gpu_short_tiles *args);
/*
 * One block, such as a description in pinned memory, with the kernel too: a copy engine may be busy
 * with the host's copies, or blocked by one behind a held stream.
 */
int hw_gpu_upload(const struct hw_gpu_launch_config *config, uint64_t to, uint64_t from,
                  uint64_t length);
/* With the driver's own copies. */
int hw_gpu_memcpy(const struct hw_gpu_launch_config *config, const struct hw_piece *pieces,
                  size_t count);
/* A few bytes, in one of the device's streams. It needs no free SM, unless a stream waits. */
int hw_gpu_copy_small(struct hw_gpu_flag *flag, struct hw_piece piece);
/* Has the flag follow work whose start gave `status`. After a failure none of it runs any more. */
int hw_gpu_finish_launch(struct hw_gpu_flag *flag, CUstream stream, int status);

#endif
