/*
 * A side is an agent with a registered buffer and a counter, in this process or in one of its own.
 * A case drives both kinds alike, by asking them to take steps, so either end can be the victim.
 */
#ifndef RIG_SIDE_H
#define RIG_SIDE_H

#include "test/support/support.h"

#define SIDE_SIZE (2 * MIB)
#define MS INT64_C(1000)
#define SECOND (1000 * MS)

struct side;

/* A step runs where the side lives. It checks what it can there, and returns what it cannot. */
typedef int64_t step_fn(struct side *me, int64_t arg);
#define STEP(name) int64_t name(struct side *me, int64_t arg)

struct side_setup {
    const char *name;
    const char *options; /* as for t_agent() */
    uint32_t flags;      /* HAUL_AGENT_* */
    size_t size;         /* SIDE_SIZE unless given */
    step_fn *before;     /* runs before the buffer and the agent exist */
    int64_t before_arg;
    const char *const *wrapper; /* as for t_spawn_with() */
    bool own_host;              /* in a network namespace of its own: see net.h */
};

/* What one side must know of another, beside its blob. */
struct side_card {
    uint64_t address;
    uint64_t counter;
    uint64_t seed; /* its buffer's first contents; no two sides have the same */
};

struct side {
    struct t_process *process; /* NULL where the side lives */
    unsigned host;             /* with `own_host` */
    struct side_card card;
    struct t_blob blob;
    /* The rest is valid only where it lives. */
    haul_agent_t agent;
    haul_region_t region;
    struct t_buf *buf;
    struct t_buf *counter;
    haul_peer_t peer; /* the last one loaded */
    struct side_card far;
    haul_xfer_t xfer; /* the last one prepared */
};

/* Both take the fields of a side_setup, and last for the case. */
#define SIDE_HERE(...) side_here(&(struct side_setup){__VA_ARGS__})
#define SIDE_APART(...) side_apart(&(struct side_setup){__VA_ARGS__})

/* Makes a side in this process. */
struct side *side_here(const struct side_setup *setup);
/* Makes a side in a process of its own. */
struct side *side_apart(const struct side_setup *setup);
/* `side` loads the blob of `other`, which need not be alive. */
void side_load(struct side *side, const struct side *other);
/* Lets its process end in order, which is when a sanitizer looks for leaks. */
void side_end(struct side *side);

/* Takes a step and returns its result. */
#define ASK(side, step, arg) (T_HERE(), side_ask(side, step, arg))
/* Has the side take a step, and returns its result. */
int64_t side_ask(struct side *side, step_fn *step, int64_t arg);
/* Starts a step in a side apart, which works while the case goes on. */
void side_order(struct side *side, step_fn *step, int64_t arg);
/* Waits for the step of side_order(), and returns its result. */
int64_t side_answer(struct side *side);

/* Names a function for another process of this program, which has it at another address. */
uint64_t function_pack(void (*function)(void));
void (*function_unpack(uint64_t packed))(void);

/* Formats text that lasts for the case. */
const char *text_of(const char *format, ...) T_PRINTF(1, 2);

#endif
