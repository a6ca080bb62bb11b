/* The kernels that pass over weights. They are part of kernel.cu's module. */
#include "plugin/gpu/weights/block.h"

/*
 * Updates the copy from the tensors, and records the changes as a delta. Four blocks share an SM:
 * while one waits for room in the delta, the others keep loads in flight.
 */
extern "C" __global__ void __launch_bounds__(HW_GPU_PASS_THREADS, 4)
    haulway_weights_update(const hw_gpu_pass_args args)
{
    __shared__ hw_block block;
    __shared__ uint32_t changes[HW_TILE];

    hw_block_start(&block, args, blockIdx.x);
    hw_block_scan(&block, true, args.copy, changes);
}

/* Computes the digest alone, and changes no weights. */
extern "C" __global__ void __launch_bounds__(HW_GPU_PASS_THREADS, 4)
    haulway_weights_digest(const hw_gpu_pass_args args)
{
    __shared__ hw_block block;

    hw_block_start(&block, args, blockIdx.x);
    hw_block_scan(&block, false, 0, nullptr);
}

/* Applies a delta. */
extern "C" __global__ void __launch_bounds__(HW_GPU_PASS_THREADS)
    haulway_weights_apply(const hw_gpu_pass_args args)
{
    __shared__ hw_block block;

    hw_block_start(&block, args, blockIdx.x);
    hw_block_apply(&block);
}

/* Zeroes the tensors. */
extern "C" __global__ void __launch_bounds__(HW_GPU_PASS_THREADS)
    haulway_weights_clear(const hw_gpu_pass_args args)
{
    __shared__ hw_block block;

    hw_block_start(&block, args, blockIdx.x);
    hw_block_clear(&block);
}
