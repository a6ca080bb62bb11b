/* What the UCX engine's tests share. */
#ifndef T_UCX_COMMON_H
#define T_UCX_COMMON_H

#include "test/support/support.h"

#define OVER_UCX "engine=ucx notify=tcp"

/* Writes the first half of the buffer and reads the second, with the role "exchanger". */
void exchange(struct t_process *target, const struct t_link *link);

#endif
