/* How a test shares out its time. */
#ifndef INFO_BUDGET_H
#define INFO_BUDGET_H

#include "tools/common/tool.h"

#define DEFAULT_SECONDS 55
#define MIN_SECONDS 5
#define MAX_SECONDS 3600

/* The shares of the whole for the survey of a machine, and then for starting its endpoints. */
#define SURVEY_SHARE 0.25
#define START_SHARE 0.2
/* The share after which a process that has reported nothing counts as hung. */
#define HUNG_SHARE 0.2
/* Less, for a transfer or an answer: so the process that only waits is not taken for hung. */
#define ANSWER_SHARE 0.12
/* Less again, for what a target waits for before it answers. */
#define TARGET_SHARE 0.08

/* Of what is left after the start, the share for the checks within each host. */
#define HOST_SHARE 0.5
/* Kept back for the goodbye, the report and the end of the workers. */
#define LAST_SECONDS 2.0

/* The seconds within which the test ends. The server takes the value from its client. */
extern double test_seconds;

/* Returns the time at which that share of the test is over if it begins now, or `end` if earlier.
 */
static inline double deadline_of(double share, double end)
{
    double deadline = now() + share * test_seconds;

    return deadline < end ? deadline : end;
}

#endif
