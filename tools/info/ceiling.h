/* The rate of the hardware under a check, against which its speed is set. */
#ifndef INFO_CEILING_H
#define INFO_CEILING_H

#include "tools/info/plan.h"

struct ceiling {
    double gbps; /* each way; 0 if it is unknown */
    char name[64];
    bool is_in_reach; /* no CPU copies the bytes and the rate is real, so a healthy path nears it */
};

/* Returns the slowest link on the path that the check has taken. */
struct ceiling ceiling_of(const struct check *check);
/* Notes as `peer_nics` the RDMA ports that the library prefers for the target's GPU. */
void ceiling_note_peer_nics(struct check *check);

#endif
