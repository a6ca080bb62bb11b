/* How the program's threads poll and wait. */
#ifndef HW_PROGRESS_WAIT_H
#define HW_PROGRESS_WAIT_H

#include "plugin/core/state/session.h"

/*
 * Drives progress, and sleeps, until the condition holds. Returns false if the timeout passed
 * first. The caller holds none of the locks from the pass lock down; state/agent.h lists them.
 */
struct hw_wait {
    bool (*done)(void *arg); /* the condition; it is called often */
    void *arg;
    int64_t timeout_ns;
    struct hw_session *focus; /* the one session that the condition depends on, or NULL */
    int64_t poll_interval_ns; /* the longest sleep, if `done` can change without hw_wake() */
};

/*
 * Drives progress, and sleeps, until the condition holds. False if the timeout passed first. Hold
 * none of the locks from the pass lock down; state/agent.h lists them.
 */
bool hw_wait(struct hw_agent *agent, const struct hw_wait *wait);

/*
 * Drives progress once, and never sleeps. `focus` is the one session that matters to the caller, or
 * NULL. The caller holds none of the locks from the pass lock down.
 */
void hw_poll(struct hw_agent *agent, struct hw_session *focus);

#endif
