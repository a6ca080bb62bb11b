/*
 * Chooses how many of a lane's pipes carry large transfers. There are three reasons for more:
 *
 *   - The engine asks for some, to keep its threads and NICs busy.
 *   - A socket's window has a limit, so a long path needs a pipe for each part of what it holds.
 *   - A network may limit each flow. That cannot be seen, so now and then twice or half as many are
 *     tried. More are kept if they are clearly faster, and fewer if they are about as fast.
 *
 * The caller holds the session's lock.
 */
#ifndef HW_INITIATOR_PIPE_COUNT_H
#define HW_INITIATOR_PIPE_COUNT_H

#include "plugin/core/initiator/window.h"

/* The caller sets `least` and `most`, and the rest starts as zeros. */
struct hw_pipe_count {
    unsigned least;
    unsigned most;
    int64_t busy_ns;          /* for how long large batches have been in flight */
    int64_t answered_at;      /* when the last of them was answered */
    uint64_t lone_pipe_bytes; /* the most that one pipe alone has carried in a round trip */

    /* The measurement that is under way. */
    struct {
        unsigned pipes; /* that are in use */
        unsigned batches;
        uint64_t bytes;
        int64_t ns;
        bool warmed_up; /* false for the first after a change, which is thrown away */
    } sample;

    unsigned floor; /* what the first two reasons ask for; no trial goes below it */
    unsigned kept;  /* the number that has won the trials so far, or 0 */
    double kept_rate;
    unsigned kept_pipes; /* how many were in use for `kept_rate` */
    unsigned trial;      /* the number that is being tried, or 0 */
    bool tries_fewer;
    unsigned pause;   /* samples until the next trial */
    unsigned backoff; /* the length of the last pause */
};

/* Returns how many pipes should be in use now. */
unsigned hw_pipe_count_wanted(const struct hw_pipe_count *count, const struct hw_window *window);

/* Learns from a large batch that the target has carried out, while `pipes` pipes were in use. */
void hw_pipe_count_measure(struct hw_pipe_count *count, const struct hw_window *window,
                           const struct hw_window_stamp *stamp, uint64_t bytes, unsigned pipes,
                           int64_t now);

#endif
