/*
 * Eight agents, with four threads each, move data at random while they are frozen, cut off, killed
 * and restarted. One lies behind a relay that flips, repeats and delays bytes, and cuts
 * connections.
 *
 * Each thread owns one slot in every agent's pool, and keeps a model of what it holds. Each thread
 * also lends a scratch region that it keeps replacing, and that all the others use. A call may fail
 * only if its peer was killed, or its scratch region withdrawn. And each thread keeps opening and
 * ending a lease on a room in its own pool, which all the others use under that lease.
 *
 * HAUL_TEST_SEED picks the choices, though not their timing. HAUL_TEST_CHAOS_SECONDS is the length:
 * 30, or 10 under a sanitizer. HAUL_TEST_CHAOS_PAUSE is the microseconds that a thread rests after
 * each action.
 */
#ifndef CHAOS_H
#define CHAOS_H

#include <stdatomic.h>

#include "test/faults/rig/side.h"

#define MEMBERS 8
#define THREADS 4
#define CUT_MEMBER (MEMBERS - 2)     /* the one that is cut off now and then */
#define RELAYED_MEMBER (MEMBERS - 3) /* the one whose clients' bytes are damaged on the way */
/* Two for each thread, since a killed one's writes may still land when its heir starts. */
#define SLOTS (MEMBERS * THREADS * 2)
#define SLOT_SIZE (256 * KIB)
#define STRIPE_SIZE (4 * KIB)
#define SCRATCH_SIZE (SLOTS * STRIPE_SIZE)

struct pool {
    unsigned char slots[SLOTS][SLOT_SIZE];
    uint64_t counters[SLOTS];
    unsigned char rooms[THREADS][SCRATCH_SIZE];
};

/* A blob, and the address of what it describes. */
struct advert {
    uint64_t life;
    uint64_t address;
    uint64_t length;
    unsigned char blob[2 * KIB];
};

struct notice {
    _Atomic uint64_t version; /* odd while it changes */
    struct advert advert;
};

enum tally { WRITES, READS, CANCELS, MESSAGES, REGISTRATIONS, LEASES, REVOKED, LOST, TALLIES };

/* Memory that all the processes share, beside the library. */
struct shm {
    struct member_state {
        _Atomic uint64_t life; /* grows just before its process is ended */
        struct notice pool;
        struct notice scratch[THREADS];
        _Atomic uint64_t leases[THREADS]; /* the last that each thread has opened */
        _Atomic uint64_t checked[SLOTS];  /* the serial of the last notification for each slot */
    } members[MEMBERS];
    _Atomic uint64_t tallies[TALLIES];
    _Atomic uint64_t serial;
    int64_t pause;
    unsigned cut_port;       /* on which CUT_MEMBER listens */
    char relay_options[128]; /* of RELAYED_MEMBER */
    bool has_ucx;
};

struct note {
    uint64_t slot;
    uint64_t life;
    uint64_t serial; /* 0 in a standalone one */
    uint64_t number; /* of a standalone one; else what the slot's counter must be */
    uint64_t hash;   /* of the slot */
};

/* What a thread knows of its slot in one peer. */
struct model {
    struct advert advert;
    haul_peer_t peer;
    bool known;
    uint64_t counter;
    uint64_t messages;
    uint64_t cancelled; /* a serial that must never be checked */
    unsigned char bytes[SLOT_SIZE];
};

struct actor {
    haul_agent_t agent;
    unsigned member, thread, slot;
    uint64_t life;
    uint64_t random;
    bool shared;
    unsigned char *buffer; /* SLOT_SIZE registered bytes */
    unsigned char *scratch, *retired;
    haul_region_t scratch_region;
    unsigned char *room;
    uint64_t lease; /* on the room, or 0 */
    struct model models[MEMBERS];
};

extern struct shm *shm;

/* Publishes a region's blob and address, for notice_read() in other members. */
void notice_post(struct notice *notice, haul_agent_t agent, haul_region_t region, uint64_t life,
                 const void *address);
/* False if it was changing. */
bool notice_read(const struct notice *notice, struct advert *advert);
/* Returns a hash of one slot's bytes. */
uint64_t slot_hash(const void *slot);

/* False where one process may not take another's descriptors, as in some containers. */
bool can_cut(void);
/* Resets the connections that a frozen member has accepted on that port, and counts them. */
unsigned cut_connections(pid_t member, unsigned port);

/* Returns new memory: from mem_alloc() if `shared`, else from mmap(). */
void *memory_get(bool shared, size_t size);
/* Frees what memory_get() returned. */
void memory_put(bool shared, void *memory, size_t size);
/* Registers the memory, and returns its region. */
haul_region_t memory_register(haul_agent_t agent, void *memory, size_t size);

/* Returns a random number below `count`. */
static inline uint64_t pick(struct actor *actor, uint64_t count)
{
    return t_random(&actor->random) % count;
}

/* Returns whether every byte has that value. `bytes` and `length` are multiples of 8. */
bool holds_only(const void *bytes, size_t length, int value);
/* Sets every byte of a scratch region or a room, and returns `bytes`. */
void *fill_lent(void *bytes, int value);

/* Whether that peer was ended, which excuses any failure. */
bool is_gone(const struct actor *actor, unsigned member);
/* True for HAUL_OK. Any other status must have that excuse. */
bool went_well(const struct actor *actor, unsigned member, int status);
/* Releases a transfer, and repeats that while it is busy. */
void release(haul_xfer_t xfer);

/* Writes random blocks to that member, and sometimes cancels the write. */
void act_write(struct actor *actor, unsigned member);
/* Reads random blocks from that member, and sometimes cancels the read. */
void act_read(struct actor *actor, unsigned member);
/* Sends that member a burst of numbered notifications. */
void act_notify(struct actor *actor, unsigned member);
/* Accesses a scratch region of that member, which may be deregistered meanwhile. */
void act_use_scratch(struct actor *actor, unsigned member);
/* Deregisters the actor's scratch region, and publishes a new one. */
void act_replace_scratch(struct actor *actor, unsigned member);
/* Writes or reads under a lease of that member, which may end meanwhile. */
void act_use_lease(struct actor *actor, unsigned member);
/* Ends the actor's lease, and mostly opens the next. */
void act_turn_lease(struct actor *actor, unsigned member);
/* Deregisters and frees the actor's scratch memory. */
void scratch_end(struct actor *actor);

#endif
