/* What the verbs cases share: the guest's rails, the engine's counters, and checked transfers. */
#ifndef V_RIG_H
#define V_RIG_H

#include "test/support/support.h"

#define V_RDMA "disable=verbs/staged,verbs/gpu-ring"
#define V_STAGED "disable=verbs/rdma,verbs/gpu-ring"

/* Skips the case outside the guest. */
void v_need_guest(void);
/* Does v_need_guest() for a pair that disturbs the rails, and heals them before and after it. */
void v_own_rails(void);
/* Runs test/verbs/guest/rails with these words. Only the first process does anything. */
void v_rails(const char *format, ...) T_PRINTF(1, 2);
/* Takes a rail down or up within microseconds. */
void v_set_rail(unsigned rail, bool up);
/* The options, and those that give this side the guest's first `rails` rails. */
const char *v_on_rails(unsigned rails, const char *options);

/* One of the engine's counters, of the rail whose name ends in `rail`; "" sums all. */
uint64_t v_metric(haul_agent_t agent, const char *name, const char *rail);

/* What describe() says of a NIC under that key, or "". */
const char *v_fact(haul_agent_t agent, const char *nic, const char *key);

/* Covers the first `count * size` bytes of both buffers, with no two neighbours in a row. */
haul_xfer_t v_scatter(const struct t_link *link, uint32_t op, size_t count, size_t size);
/*
 * Both sides call it. Moves a new pattern with `xfer`, which covers the first `length` bytes, and
 * checks it as soon as the notification or the completion says that it is there. `meanwhile`, if
 * any, runs in the initiator after the post.
 */
void v_round(const struct t_link *link, haul_xfer_t xfer, uint32_t op, size_t length,
             void (*meanwhile)(const struct t_link *));
/* Repeats rounds of writes until the rail has carried more of the initiator's bytes. */
void v_until_used(const struct t_link *link, haul_xfer_t xfer, size_t length, const char *rail);

#endif
