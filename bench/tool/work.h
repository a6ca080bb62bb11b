/* The initiator's transfer of one shape to one target, and the modes that measure it. */
#ifndef BENCH_WORK_H
#define BENCH_WORK_H

#include "bench/tool/end.h"
#include "bench/tool/measure.h"

#define PAGED_LAYERS 32

struct work {
    struct end *end;
    struct layout remote;
    struct haul_block *blocks;
    uint64_t local_bases[PAGED_LAYERS], remote_bases[PAGED_LAYERS];
    struct haul_group group;
    struct haul_xfer_params params;
    struct haul_post_params post;
    haul_xfer_t xfer; /* prepared, and posted once */
    struct haul_xfer_info info;
};

/* Samples in seconds. For a transfer that is prepared anew, a round includes the preparation. */
struct timings {
    struct samples prepare, post, round;
};

/* Starts a job at both ends. */
void job_open(struct end *end, struct shape shape);
/* Ends the job at both ends. */
void job_close(struct end *end);

/* Opens the job too, and runs one round to warm up. */
void work_open(struct work *work, struct end *end, struct shape shape);
/* Releases the transfer, and ends the job. */
void work_close(struct work *work);

/* Prepares one more transfer like work->xfer. The caller releases it. */
haul_xfer_t work_prepare(const struct work *work);
/* Post, completion and answer. Returns the time at which the post returned. */
double work_round(const struct work *work, haul_xfer_t xfer);
/* Runs one lap of rounds that post work->xfer again. */
void work_repost_lap(const struct work *work, double share, struct timings *timings);
/* Runs one lap of rounds that each prepare a new transfer. */
void work_oneshot_lap(const struct work *work, double share, struct timings *timings);

/* Changes every byte of the source's blocks. */
void work_refill(const struct work *work);
/* Calls work_refill(), runs one more round, and counts the destination's bad bytes. */
uint64_t work_checked_round(const struct work *work);
/* Ends an ORDER_ECHO, and returns the bad bytes if that order asked for the check. */
uint64_t work_end_echo(const struct work *work, bool check);

/* Reports the figures, with the path that the work's transfer took. */
void work_report(const struct work *work, const char *baseline, uint64_t bad_bytes,
                 const struct figure *figures, size_t count);

/*
 * Measures and reports a transfer of one shape. Like every mode, it takes one end for each target,
 * and returns the number of bad bytes.
 */
uint64_t mode_transfer(struct end *ends, struct shape shape);
/* Measures the time and memory that preparing takes for each block. */
uint64_t mode_prepare(struct end *ends, struct shape shape);
/* Measures notifications per second. */
uint64_t mode_notify_rate(struct end *ends, struct shape shape);
/* Measures the round trip of notifications while a transfer runs. */
uint64_t mode_notify_latency(struct end *ends, struct shape shape);
/* Measures several threads with a peer each, against one. */
uint64_t mode_scale(struct end *ends, struct shape shape);
/* Runs the trials of growth.h. */
uint64_t mode_growth(struct end *ends, struct shape shape);
/* Measures the latency of an urgent write behind other transfers. */
uint64_t mode_priority(struct end *ends, struct shape shape);
/* Measures what leases cost, and how long revoking one takes. */
uint64_t mode_lease(struct end *ends, struct shape shape);

#endif
