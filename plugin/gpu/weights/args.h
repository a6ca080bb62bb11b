/* The kernels that pass over weights, and their argument. C and CUDA both compile this. */
#ifndef HW_GPU_WEIGHTS_ARGS_H
#define HW_GPU_WEIGHTS_ARGS_H

#include <stdint.h>

#define HW_GPU_UPDATE_KERNEL "haulway_weights_update"
#define HW_GPU_APPLY_KERNEL "haulway_weights_apply"
#define HW_GPU_DIGEST_KERNEL "haulway_weights_digest"
#define HW_GPU_CLEAR_KERNEL "haulway_weights_clear"

/* One for each key of a group, and a warp for each tile of a run. There is a block for each run. */
#define HW_GPU_PASS_THREADS 256u

/* Addresses on the GPU of what struct hw_pass has. */
struct hw_gpu_pass_args {
    uint64_t boxes;
    uint64_t box_count;
    uint64_t results;
    uint64_t copy;
};

#endif
