/* Moves data both ways, for the UCX engine's tests. */
#include "test/ucx/common.h"

void exchange(struct t_process *target, const struct t_link *link)
{
    size_t half = link->buf->size / 2;

    t_move(link, HAUL_WRITE, 0, 0, half);
    t_move(link, HAUL_READ, half, half, half);
    CHECK_BYTES(link->buf, half, half, T_TARGET_SEED, half);
    t_barrier(target);
    t_join(target);
}

/* The argument is the buffer's size, then the agent's options. */
T_ROLE(exchanger)
{
    char *options;
    size_t size = strtoull(t_argument, &options, 10);
    struct t_link link = t_link(t_other, size, T_ONE_WAY, options + 1);

    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, size / 2, T_INITIATOR_SEED, 0);
}
