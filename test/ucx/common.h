/* What the UCX engine's tests share. */
#ifndef T_UCX_COMMON_H
#define T_UCX_COMMON_H

#include "test/support/support.h"

#define OVER_UCX "engine=ucx notify=tcp"

/* One of the engine's facts. It lasts until the case ends. */
const char *ucx_fact(haul_agent_t agent, const char *key);
/* Returns the value of one of the engine's metrics. */
uint64_t ucx_metric(haul_agent_t agent, const char *name);
/* The number after `key` in /proc/self/status. */
uint64_t process_status(const char *key);
/* Counts the entries of /proc/self/fd. */
unsigned open_descriptors(void);
/* Writes the first half of the buffer and reads the second, with the role "exchanger". */
void exchange(struct t_process *target, const struct t_link *link);

#endif
