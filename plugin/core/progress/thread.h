/* The progress thread, which drives the loop while the program does not. */
#ifndef HW_PROGRESS_THREAD_H
#define HW_PROGRESS_THREAD_H

#include "plugin/core/state/agent.h"

/* Starts the agent's progress thread. Returns HAUL_OK or HAUL_ERESOURCE. */
int hw_progress_thread_start(struct hw_agent *agent);

/*
 * Ends and joins the progress thread, if there is one. The caller holds none of the locks that a
 * pass takes.
 */
void hw_progress_thread_stop(struct hw_agent *agent);

/*
 * Has the progress thread take over again, when the program's last waiting thread has left its
 * wait. It needs no lock.
 */
void hw_progress_thread_unpark(struct hw_loop *loop);

#endif
