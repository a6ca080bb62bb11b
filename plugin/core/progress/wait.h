/* How the program's threads poll and wait. */
#ifndef HW_PROGRESS_WAIT_H
#define HW_PROGRESS_WAIT_H

#include "plugin/core/state/session.h"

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
/* Drives progress once, under the same rule. `focus` may be NULL. */
void hw_poll(struct hw_agent *agent, struct hw_session *focus);

#endif
