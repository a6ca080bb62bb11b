/* The operations that simulated streams queue and run. */
#ifndef SIM_STREAM_H
#define SIM_STREAM_H

#include <sys/queue.h>

#include "plugin/gpu/cue_words.h"
#include "plugin/gpu/weights/args.h"
#include "test/gpu/sim/sim.h"

enum kind {
    MEMCPY,
    COPY_KERNEL,
    SHORT_KERNEL,
    TILE_KERNEL,
    SHORT_TILE_KERNEL,
    FETCHING_KERNEL,
    SORT_KERNEL,
    UPDATE_KERNEL, /* these four are in the order of enum haul_weights_op */
    APPLY_KERNEL,
    DIGEST_KERNEL,
    CLEAR_KERNEL,
    COUNTER_KERNEL,
    CUE_KERNEL,
    WRITE_VALUE,
    WRITE_WIDE_VALUE,
    SPIN_KERNEL,
    INFO_KERNEL,
    WAIT_VALUE,
    WAIT_EVENT
};

/* Done when the stream has finished that many operations. */
struct CUevent_st {
    CUstream stream;
    uint64_t ticket;
};

struct operation {
    enum kind kind;
    uint64_t to;
    uint64_t from;
    uint64_t value;
    struct CUevent_st event;
    union {
        struct hw_gpu_short_copy args;
        struct hw_gpu_short_tiles packed;
        struct hw_gpu_sort_args sort;
    };
    struct hw_gpu_counter_args counter;
    struct hw_gpu_cue_args cue;
    struct hw_gpu_pass_args pass;
    STAILQ_ENTRY(operation) link;
};

/* Appends a copy of the operation to the stream. */
CUresult sim_enqueue(CUstream stream, struct operation model);
/* Runs the operation if it is a kernel that never waits. */
void sim_run_kernel(struct operation *op);
/* Lets a cue's kernel run for a moment. Returns false while it waits. */
bool sim_try_cue(struct operation *op);

#endif
