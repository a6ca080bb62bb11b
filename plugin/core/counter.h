/* The 64-bit counters that signals change. */
#ifndef HW_COUNTER_H
#define HW_COUNTER_H

#include "plugin/core/region.h"

/* A counter of ours. */
struct hw_counter {
    struct hw_region *region;
    uint64_t address;
};

int hw_counter_open(struct hw_agent *agent, const void *address, struct hw_counter *counter);
void hw_counter_close(struct hw_counter *counter);
/* HAUL_EREVOKED once its region is deregistered. */
int hw_counter_read(const struct hw_counter *counter, uint64_t *value);
int hw_counter_wait(const struct hw_counter *counter, uint64_t value, int64_t timeout_ns);

/* With the session's lock: checks and applies a signal that the peer sent during `epoch`. */
int hw_counter_signal(struct hw_session *session, uint32_t epoch, uint64_t region_id,
                      uint64_t address, uint64_t value, bool add);

#endif
