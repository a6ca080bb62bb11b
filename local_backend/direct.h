/* A direct lane whose bytes the initiator's CPUs copy: it takes one batch at a time, in slices. */
#ifndef LOCAL_DIRECT_H
#define LOCAL_DIRECT_H

#include "local_backend/copy_threads.h"

/*
 * A lane embeds this struct, zeroed. The functions below find it from `lane`, so they can be used
 * directly in hw_direct_ops and local_lane_ops.
 */
struct local_direct {
    struct hw_lane lane;
    /* Optional. Runs before a batch's first slice. Returning an error ends the batch. */
    int (*begin)(struct local_direct *direct);
    /*
     * Optional. Runs after a batch has failed, with hw_error() set. Returns the status to report.
     */
    int (*failed)(struct local_direct *direct, int status);
    struct local_job job;  /* copies `head` */
    struct hw_batch *head; /* the batch that is being copied */
    double segment_ns;     /* with one thread */
    double byte_ns;
    bool started;  /* `job` is set up for `head` */
    bool threaded; /* `job` was submitted to the copy threads */
};

/*
 * Fills in the lane's depth and batch limits, and scales its costs. The caller has set the costs
 * for one thread, and each copy thread adds `gain` times that speed. The caller holds the
 * connection's lock.
 */
void local_direct_init(struct local_direct *direct, double gain);

/*
 * Implements hw_direct_ops.post(): stores the batch for local_direct_progress(). The caller holds
 * the connection's lock.
 */
void local_direct_post(struct hw_lane *lane, struct hw_batch *batch);

/*
 * Copies one slice of the batch, and ends the batch after the last. The caller holds the
 * connection's lock. Returns false if there is no batch, or only the copy threads have work left.
 */
bool local_direct_progress(struct hw_lane *lane);

/*
 * Returns 0 while this thread has slices to copy, else HW_SLEEP_FOREVER: the copy threads wake the
 * connection when they finish. The caller holds the connection's lock.
 */
int64_t local_direct_arm(struct hw_lane *lane);

/*
 * Drops the slices that have not started. The caller holds the connection's lock. Returns
 * HAUL_PENDING while a copy thread still runs one.
 */
int local_direct_close(struct hw_lane *lane);

#endif
