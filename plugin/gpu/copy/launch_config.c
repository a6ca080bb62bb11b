/*
 * The default budget for each link. The figures for PCIe were measured on an H100 and an H200,
 * beside matrix products. With less in flight a copy slows down there, and with more the products
 * do: stores that wait for the link hold up those of other kernels.
 */
#include "plugin/gpu/copy/launch_config.h"

#include "plugin/gpu/gpu.h"

/* From this length on, copy engines fill a link, and the CPU keeps up with feeding them. */
#define ENGINE_BLOCK (32 * HW_KIB)
/* And from this one on, they also fill PCIe both ways at once, or the far faster NVLink. */
#define LARGE_ENGINE_BLOCK HW_MIB
/* An SM moves about 50 GB/s within a GPU and, by an estimate, half of that over NVLink. */
#define WIDE_BLOCKS 16

static bool goes_both_ways(const struct hw_gpu_way *way)
{
    int opposite = way->link == HW_GPU_TO_HOST ? HW_GPU_FROM_HOST : HW_GPU_TO_HOST;

    return hw_cuda.StreamQuery(way->device->streams[HW_GPU_STREAM_DIRECT + opposite]) ==
           CUDA_ERROR_NOT_READY;
}

static void fill_link(struct hw_gpu_way *way, const struct hw_gpu_demand *demand)
{
    uint64_t engine_block = ENGINE_BLOCK;

    if (way->link == HW_GPU_TO_PEER) {
        way->blocks = WIDE_BLOCKS;
        engine_block = LARGE_ENGINE_BLOCK;
    } else if (demand->for_peer) {
        way->blocks = WIDE_BLOCKS;
    } else if (goes_both_ways(way)) {
        way->blocks = 4;
        engine_block = LARGE_ENGINE_BLOCK;
    } else if (way->link == HW_GPU_FROM_HOST) {
        way->blocks = 3;
    } else {
        way->blocks = 2;
        way->threads = 768;
    }
    /* A copy engine knows no priorities, and a copy behind a stream that waits may block it. */
    way->engines =
        demand->block_length >= engine_block && !demand->urgent && !hw_gpu_any_stream_waits();
}

struct hw_gpu_way hw_gpu_way_for(struct hw_gpu_device *device, const struct hw_gpu_demand *demand)
{
    int first = demand->staged   ? HW_GPU_STREAM_STAGED
                : demand->urgent ? HW_GPU_STREAM_URGENT
                                 : HW_GPU_STREAM_DIRECT;
    struct hw_gpu_way way = {device, demand->link, device->streams[first + demand->link],
                             device->copy_kernel ? demand->sm_budget : 0};

    if (way.blocks == HW_SM_AUTO && way.link != HW_GPU_WITHIN)
        fill_link(&way, demand);
    way.engines |= !way.blocks;
    return way;
}
