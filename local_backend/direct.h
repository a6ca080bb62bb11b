/* A direct lane whose bytes the initiator's CPUs copy: it takes one batch at a time, in slices. */
#ifndef LOCAL_DIRECT_H
#define LOCAL_DIRECT_H

#include "local_backend/copy_threads.h"

/*
 * A lane embeds this struct, zeroed. The functions below find it from `lane`, so they can stand in
 * hw_direct_ops and local_lane_ops as they are.
 */
struct local_direct {
    struct hw_lane lane;
    /* Optional. Before a batch's first slice; a failure ends the batch. */
    int (*begin)(struct local_direct *direct);
    /* Optional. After a batch has failed, with its error set. Returns the status to report. */
    int (*failed)(struct local_direct *direct, int status);
    struct local_job job;  /* copies `head` */
    struct hw_batch *head; /* the batch that is being copied */
    double segment_ns;     /* with one thread */
    double byte_ns;
    bool started;  /* `job` is set up for `head` */
    bool threaded; /* and the copy threads have it */
};

/*
 * Fills in the rest of the lane. The caller has set its costs for one thread, and each copy thread
 * adds `gain` times that speed.
 */
void local_direct_init(struct local_direct *direct, double gain);

void local_direct_post(struct hw_lane *lane, struct hw_batch *batch);
bool local_direct_progress(struct hw_lane *lane);
int64_t local_direct_arm(struct hw_lane *lane);
int local_direct_close(struct hw_lane *lane);

#endif
