/* The progress thread, which drives the loop while the program does not. */
#ifndef HW_PROGRESS_THREAD_H
#define HW_PROGRESS_THREAD_H

#include "plugin/core/state/agent.h"

int hw_progress_thread_start(struct hw_agent *agent);
void hw_progress_thread_stop(struct hw_agent *agent);
/* Call it when the program's last waiting thread has left its wait: the thread takes over again. */
void hw_progress_thread_unpark(struct hw_loop *loop);

#endif
