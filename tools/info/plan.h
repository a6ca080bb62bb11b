/* The endpoints and the checks of a test. A check is one row of the report. */
#ifndef INFO_PLAN_H
#define INFO_PLAN_H

#include "tools/info/endpoint.h"

enum stage { STAGE_CONNECT, STAGE_VERIFY, STAGE_SPEED, STAGE_COUNT };

struct check {
    /* What to test. */
    const char *section;
    char item[128];
    struct endpoint *from, *to;     /* NULL in a check whose result was known beforehand */
    const struct facts *near, *far; /* the machines of those two */
    uint32_t flags;                 /* HAUL_XFER_* */
    const char *direct;             /* the path that the hardware should give it, or NULL */
    const char *interface;          /* one that TCP must use, or NULL */
    const char *remedy;             /* for a failure that has none of its own */
    bool is_optional; /* programs do without it: if it does not connect, it is skipped */

    /* How far it has got. */
    unsigned number;
    enum stage stage; /* the next, or the one that runs */
    bool runs;
    bool is_over;
    double deadline; /* for its initiator's next report */
    const struct check
        *twin;          /* it has the same ends and path, so its findings count for this one */
    struct facts found; /* notes, with the keys that the man page lists */
    struct check *next;
};

/* It starts as zeros. */
struct plan {
    struct endpoint *endpoints;
    struct check *checks;
    unsigned check_count;
};

#define FOR_EACH_CHECK(at, plan, name)                                                             \
    for (struct check * (at) = (plan)->checks; (at); (at) = (at)->next)                            \
        if (same((at)->section, name))

/* Adds an endpoint like the model. It has no process yet. */
struct endpoint *plan_endpoint(struct plan *plan, struct endpoint model, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Returns this machine's endpoint on that GPU, which host_plan() has added. */
struct endpoint *plan_gpu(const struct plan *plan, int gpu);
/* Starts the endpoints that are new and this machine's, all at once, and waits for them. */
void plan_start(const struct plan *plan, double deadline);
/* Adds a check like the model. The format gives its item. */
struct check *plan_check(struct plan *plan, struct check model, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Ends a check with that result: "failed", "skipped" or "not reached". `remedy` may be NULL. */
void check_end(struct check *check, const char *result, const char *remedy, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* Returns whether both ends of the check are on one GPU. */
bool check_is_within_a_gpu(const struct check *check);
/* Returns a fact about an endpoint's GPU, or "". */
const char *gpu_fact(const struct facts *machine, const struct endpoint *endpoint, const char *key);
/* Kills the endpoints' processes, and frees everything. */
void plan_close(struct plan *plan);

#endif
