/* The active end of a check: its transfers to one target, and its requests. */
#ifndef INFO_WAY_H
#define INFO_WAY_H

#include "tools/info/target.h"

#define CONNECT_US 5000000
/* A block that every engine moves directly where it can, and one that it gathers first. */
#define LARGE_BLOCK ((uint64_t)64 << 10)
#define SMALL_BLOCK 256
#define MAX_TRANSFERS 16

struct way {
    struct target *own; /* this process's agent and memory */
    haul_peer_t peer;
    uint64_t remote; /* the address of the target's memory */
    uint32_t flags;  /* HAUL_XFER_* */
    uint64_t block;
    struct haul_xfer_info info; /* of the last write that was waited for */
    /*
     * Notes for the report. A failure sets `reason`; with it `silent` if the target has gone, or
     * `stuck` if a transfer of this process may still run.
     */
    struct facts found;
};

/* What one or several transfers move. */
struct range {
    uint32_t op;
    uint64_t local, remote; /* addresses */
    uint64_t bytes;
};

/* Notes the reason of a failure, unless there is one. Returns false. */
bool way_fail(struct way *way, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Returns whether a call of the library has succeeded, and else notes its error. */
bool way_call(struct way *way, int status);

/*
 * Finds the target at the order's `address`, or by its `blob` in hex. Returns whether that worked,
 * as do all calls below that return a bool.
 */
bool way_open(struct way *way, struct target *own, const struct facts *order);
/* Finds a region of the target's. */
bool way_look_up(struct way *way, const char *name, uint64_t *address);
/* Returns the range at that offset in the memory of both ends. */
struct range way_range(const struct way *way, uint32_t op, uint64_t offset, uint64_t bytes);
/* Prepares a transfer of the way's blocks, the last one first, so that none merge. */
bool way_prepare(struct way *way, struct range range, haul_xfer_t *xfer);
/* Waits for a posted transfer, but not for ever. */
bool way_wait(struct way *way, haul_xfer_t xfer, uint32_t op);
/* Moves the range, and waits for it. `post` may be NULL. */
bool way_move(struct way *way, struct range range, const struct haul_post_params *post);

/* Returns a request of target.h, whose answer is the next one that way_hear() takes. */
struct facts way_request(const char *action, uint64_t bytes, uint64_t seed);
/* Takes the answer if it comes within the timeout. Returns whether it has come. */
bool way_hear(struct way *way, int64_t timeout_us, struct facts *answer);
/* Waits for the answer, unless `answer` holds it. It fails if that has a `reason`. */
bool way_await(struct way *way, struct facts *answer);
/* Sends the request, frees it, and does way_await(). `answer` is emptied first, and may be NULL. */
bool way_ask(struct way *way, struct facts request, struct facts *answer);

#endif
