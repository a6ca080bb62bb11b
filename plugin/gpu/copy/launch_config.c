/*
 * The default SM budget for each direction. The figures for PCIe were measured on an H100 and an
 * H200, beside matrix multiplications. With fewer bytes in flight the copy slows down, and with
 * more the multiplications do: stores that wait for PCIe hold up those of other kernels.
 */
#include "plugin/gpu/copy/launch_config.h"

#include "plugin/gpu/gpu.h"

/* From this length on, copy engines fill the far faster NVLink. */
#define LARGE_ENGINE_BLOCK HW_MIB
/* An SM moves about 50 GB/s within a GPU and, by an estimate, half of that over NVLink. */
#define WIDE_BLOCKS 16

static void set_default_budget(struct hw_gpu_launch_config *config,
                               const struct hw_gpu_copy_attrs *attrs)
{
    uint64_t engine_block = HW_GPU_ENGINE_BLOCK;

    if (config->direction == HW_GPU_TO_PEER) {
        config->blocks = WIDE_BLOCKS;
        engine_block = LARGE_ENGINE_BLOCK;
    } else if (attrs->for_peer) {
        config->blocks = WIDE_BLOCKS;
        engine_block = HW_GPU_MIN_ENGINE_BLOCK;
    } else if (config->direction == HW_GPU_FROM_HOST) {
        config->blocks = 4;
    } else {
        config->blocks = 2;
    }
    /* A copy engine knows no priorities, and a copy behind a stream that waits may block it. */
    config->engines =
        attrs->block_length >= engine_block && !attrs->urgent && !hw_gpu_any_stream_waits();
}

struct hw_gpu_launch_config hw_gpu_launch_config_for(struct hw_gpu_device *device,
                                                     const struct hw_gpu_copy_attrs *attrs)
{
    int first = attrs->staged   ? HW_GPU_STREAM_STAGED
                : attrs->urgent ? HW_GPU_STREAM_URGENT
                                : HW_GPU_STREAM_DIRECT;
    struct hw_gpu_launch_config config = {device, attrs->direction,
                                          device->streams[first + attrs->direction],
                                          device->copy_kernel ? attrs->sm_budget : 0};

    if (config.blocks == HW_SM_AUTO && config.direction != HW_GPU_WITHIN)
        set_default_budget(&config, attrs);
    config.engines |= !config.blocks;
    return config;
}
