/* The kernels that pass over weights, run from their own source. */
#include "test/gpu/sim/sim.h"

#define HW_REACH(address) sim_reach(address)
#include "plugin/gpu/weights/block.h"

void sim_run_pass(uint32_t op, const struct hw_gpu_pass_args *args, uint64_t blocks)
{
    static uint32_t changes[HW_TILE];
    struct hw_block block;

    /* Backwards, since a GPU promises no order. */
    while (blocks--) {
        hw_block_start(&block, *args, blocks);
        if (op == HAUL_WEIGHTS_APPLY)
            hw_block_apply(&block);
        else if (op == HAUL_WEIGHTS_CLEAR)
            hw_block_clear(&block);
        else
            hw_block_scan(&block, op == HAUL_WEIGHTS_UPDATE, args->copy, changes);
    }
}
