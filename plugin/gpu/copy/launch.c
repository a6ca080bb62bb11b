/* Launches the copy kernels and the driver's copies. */
#include "plugin/gpu/copy/launch.h"

#include <string.h>

#include "plugin/base/util.h"
#include "plugin/gpu/memory/buffer.h"

/* Small thread blocks fit in between a model's; a budget is spent best on the largest. */
#define SMALL_BLOCK 256
#define MEMCPY_BATCH 256
/* The pages for one thread block of a sort. */
#define SORT_SHARE 2048

void hw_gpu_copy_init(struct hw_gpu_copy *copy, uint64_t mean_length)
{
    memset(copy, 0, sizeof(*copy));
    hw_gpu_copy_fit(copy, mean_length);
}

void hw_gpu_copy_fit(struct hw_gpu_copy *copy, uint64_t mean_length)
{
    copy->group_shift = 1;
    while (copy->group_shift < 4 && hw_gpu_row_bytes(copy) < mean_length)
        copy->group_shift++;
}

static uint32_t blocks_for(const struct hw_gpu_copy *copy, uint32_t threads)
{
    return (copy->row_count - 1) / (threads >> copy->group_shift) + 1;
}

/* The kernel's argument starts with `copy`. */
static int launch(CUfunction kernel, const struct hw_gpu_launch_config *config,
                  const struct hw_gpu_copy *copy)
{
    void *arguments[] = {(void *)copy};

    if (!copy->row_count)
        return HAUL_OK;

    uint32_t threads =
        blocks_for(copy, SMALL_BLOCK) > config->blocks ? HW_GPU_MAX_THREADS : SMALL_BLOCK;
    uint32_t blocks = (uint32_t)hw_min(blocks_for(copy, threads), config->blocks);

    return HW_CUDA(LaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, config->stream, arguments,
                   NULL);
}

static int launch_tiles(CUfunction kernel, const struct hw_gpu_launch_config *config,
                        const void *argument, const struct hw_gpu_tiles *tiles, uint32_t layers)
{
    void *arguments[] = {(void *)argument};

    return HW_CUDA(LaunchKernel, kernel, (tiles->layer_vectors - 1) / HW_GPU_TILE + 1, layers, 1,
                   HW_GPU_TILE_THREADS, 1, 1, 0, config->stream, arguments, NULL);
}

int hw_gpu_launch_short_tiles(const struct hw_gpu_launch_config *config,
                              const struct hw_gpu_short_tiles *args)
{
    _Static_assert(sizeof(*args) <= 4 * HW_KIB, "a driver before 12.1 takes no more");
    return launch_tiles(config->device->short_tile_kernel, config, args, &args->tiles,
                        args->layers);
}

int hw_gpu_launch(const struct hw_gpu_launch_config *config, const struct hw_gpu_copy *copy)
{
    if (copy->tiles.layer_vectors)
        return launch_tiles(config->device->tile_kernel, config, copy, &copy->tiles,
                            copy->entry_count);
    return launch(config->device->copy_kernel, config, copy);
}

int hw_gpu_launch_fetching(const struct hw_gpu_launch_config *config,
                           const struct hw_gpu_copy *copy)
{
    struct hw_gpu_tiles wider = {.layer_vectors =
                                     copy->tiles.layer_vectors + HW_GPU_FETCHERS * HW_GPU_TILE};

    return launch_tiles(config->device->fetching_kernel, config, copy, &wider, copy->entry_count);
}

int hw_gpu_launch_short(const struct hw_gpu_launch_config *config,
                        const struct hw_gpu_short_copy *copy)
{
    return launch(config->device->short_kernel, config, &copy->copy);
}

int hw_gpu_upload_pieces(const struct hw_gpu_launch_config *config, const struct hw_piece *pieces,
                         size_t count)
{
    struct hw_gpu_copy copy;

    hw_gpu_copy_init(&copy, pieces[count - 1].length);
    for (const struct hw_piece *piece = pieces; piece < pieces + count; piece++)
        for (uint64_t at = 0; at < piece->length; at += HW_GPU_MAX_ENTRY)
            hw_gpu_copy_add(&copy, copy.few, piece->to + at, piece->from + at,
                            hw_min(piece->length - at, HW_GPU_MAX_ENTRY));
    return hw_gpu_launch(config, &copy);
}

int hw_gpu_upload(const struct hw_gpu_launch_config *config, uint64_t to, uint64_t from,
                  uint64_t length)
{
    return hw_gpu_upload_pieces(config, &(struct hw_piece){to, from, length}, 1);
}

int hw_gpu_launch_sort(const struct hw_gpu_launch_config *config, struct hw_gpu_sort_args args)
{
    uint32_t blocks = (uint32_t)hw_min((args.count - 1) / SORT_SHARE + 1, config->blocks);
    void *arguments[] = {&args};
    int status = HAUL_OK;

    for (args.places = 0; !status && args.places < 2; args.places++)
        status = HW_CUDA(LaunchKernel, config->device->sort_kernel, blocks, 1, 1,
                         HW_GPU_SORT_THREADS, 1, 1, 0, config->stream, arguments, NULL);
    return status;
}

int hw_gpu_copy_small(struct hw_gpu_flag *flag, struct hw_piece piece)
{
    struct hw_gpu_device *device = flag->device;
    struct hw_gpu_launch_config config = {device, .stream = device->streams[HW_GPU_STREAM_READ],
                                          .blocks = 1};
    struct hw_gpu_scope scope;
    int status = hw_gpu_enter(device, &scope);

    if (status)
        return status;
    if (device->copy_kernel && hw_gpu_any_stream_waits())
        status = hw_gpu_upload(&config, piece.to, piece.from, piece.length);
    else
        status = HW_CUDA(MemcpyAsync, piece.to, piece.from, piece.length, config.stream);
    status = hw_gpu_finish_launch(flag, config.stream, status);
    hw_gpu_exit(&scope);
    return status;
}

static int memcpy_some(CUstream stream, const struct hw_piece *pieces, size_t count)
{
    int status = HAUL_OK;

#if CUDA_VERSION >= 12080
    if (hw_cuda.MemcpyBatchAsync) {
        CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                                         .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
        CUdeviceptr to[MEMCPY_BATCH];
        CUdeviceptr from[MEMCPY_BATCH];
        size_t lengths[MEMCPY_BATCH];
        size_t first = 0;
        size_t failed;

        for (size_t i = 0; i < count; i++) {
            to[i] = pieces[i].to;
            from[i] = pieces[i].from;
            lengths[i] = pieces[i].length;
        }
        if (!hw_cuda.MemcpyBatchAsync(to, from, lengths, count, &attributes, &first, 1, &failed,
                                      stream))
            return HAUL_OK;
    }
#endif
    for (size_t i = 0; !status && i < count; i++)
        status = HW_CUDA(MemcpyAsync, pieces[i].to, pieces[i].from, pieces[i].length, stream);
    return status;
}

/* The driver refuses a copy that leaves one piece of pinned memory for the next. */
static uint64_t longest_memcpy(const struct hw_gpu_launch_config *config,
                               const struct hw_piece *piece)
{
    if (config->direction != HW_GPU_TO_HOST && config->direction != HW_GPU_FROM_HOST)
        return piece->length;
    return hw_min(piece->length,
                  HW_GPU_PIN_PIECE -
                      (config->direction == HW_GPU_TO_HOST ? piece->to : piece->from) %
                          HW_GPU_PIN_PIECE);
}

int hw_gpu_memcpy(const struct hw_gpu_launch_config *config, const struct hw_piece *pieces,
                  size_t count)
{
    struct hw_piece batch[MEMCPY_BATCH];
    size_t used = 0;
    int status = HAUL_OK;

    for (size_t i = 0; i < count; i++) {
        for (struct hw_piece rest = pieces[i]; !status && rest.length;) {
            uint64_t length = longest_memcpy(config, &rest);

            batch[used++] = (struct hw_piece){rest.to, rest.from, length};
            rest = (struct hw_piece){rest.to + length, rest.from + length, rest.length - length};
            if (used == MEMCPY_BATCH) {
                status = memcpy_some(config->stream, batch, used);
                used = 0;
            }
        }
    }
    return status || !used ? status : memcpy_some(config->stream, batch, used);
}

int hw_gpu_finish_launch(struct hw_gpu_flag *flag, CUstream stream, int status)
{
    if (!status)
        status = hw_gpu_flag_record(flag, stream);
    if (status) {
        hw_cuda.StreamSynchronize(stream);
        return status;
    }
    flag->is_work = true;
    flag->device->unfinished++;
    return HAUL_OK;
}
