/* Moves bytes to a haulway-info that serves, and back, on one engine or rail. */
#ifndef INFO_TRIAL_H
#define INFO_TRIAL_H

#include "tools/common/tool.h"

#define TRIAL_REGION "haulway-info"
#define TRIAL_BYTES ((size_t)32 << 20)
#define CONNECT_US 5000000

struct trial {
    const char *engine;
    const char *rail;                  /* or NULL, for all that the options allow */
    const struct haul_option *options; /* that override the user's; 5 at most */
    size_t option_count;

    char reason[1536]; /* why it failed, or "" */
    struct haul_xfer_info info;
    double round_trip_us;
    double write_gbps;
    double read_gbps;
    unsigned streams; /* the TCP engine's data connections that were opened */
};

/* Runs the trial against the server at that address, and fills in its results. */
void trial_run(struct trial *trial, const char *address);

/* The rate of the faster direction, or 0 if the trial failed. */
static inline double trial_gbps(const struct trial *trial)
{
    if (trial->reason[0])
        return 0;
    return trial->write_gbps > trial->read_gbps ? trial->write_gbps : trial->read_gbps;
}

#endif
