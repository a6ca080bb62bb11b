/* The agent's own registered memory. */
#ifndef HW_STATE_REGION_H
#define HW_STATE_REGION_H

#include "plugin/base/arena.h"
#include "plugin/core/state/agent.h"
#include "plugin/core/wire/protocol.h"

struct hw_region {
    struct hw_object object; /* the program's handle, which holds one reference to `ref` */
    struct hw_region_ref ref;
    struct hw_agent *agent;
    atomic_bool revoked; /* no new access may start */
    atomic_uint pauses;  /* the same, for a while: a bit for HW_SUSPENDED and one for HW_REMAPPED */
    atomic_uint gpu_users; /* signals and reads of counters in it that the GPU has not finished */
    bool movable;          /* see hw_gpu_location */
    struct hw_region *next_watched;

    pthread_mutex_t lock;
    const struct hw_arena *arena; /* the allocation of mem_alloc() that it lies in, or NULL */
    uint64_t identity;            /* of the movable memory that peers or engines may hold; or 0 */
    unsigned suspending;          /* calls of region_suspend() that are under way */
    bool half_suspended;          /* the last one failed */
    bool watched;                 /* it is in hw_agent.remaps, which holds it */
    struct {
        atomic_bool registered;
        void *mem;
        char *refusal;
    } engines[HW_ENGINES];
    char name[]; /* the metadata follows it */
};

/* The extent must be that of one of the agent's own regions. */
static inline struct hw_region *hw_region_of(const struct hw_extent *extent)
{
    return HW_CONTAINER(extent, struct hw_region, ref.extent);
}

static inline bool hw_region_is_closed(const struct hw_region *region)
{
    return region->revoked || region->pauses;
}

/* Of a region that is closed. */
enum hw_revoke_cause hw_region_cause(const struct hw_region *region);
/* Such as "suspended", to go between "has" and a region in a message. */
const char *hw_cause_text(enum hw_revoke_cause cause);
/* Sets or clears one reason for a pause. It needs the region's lock. */
void hw_region_pause(struct hw_region *region, enum hw_revoke_cause cause, bool on);
/* Takes it from the engines, with its lock, once no transfer uses it. */
void hw_region_unregister(struct hw_region *region);
/*
 * Fails if a movable region is closed, is unmapped, or no longer has the memory that peers or
 * engines hold, and then pauses it until they have let go. With `exporting`, one is about to get
 * it.
 */
int hw_region_verify(struct hw_region *region, bool exporting);
/* Whether a NIC may hold its memory. */
bool hw_region_is_registered(const struct hw_region *region);

/*
 * Gives the result of an open engine's mem_register() for the region. The first call registers it,
 * which can take long, so without `may_wait` that call says HAUL_PENDING. Hold a session's lock: a
 * deregistration must pass it, so the result stays valid meanwhile.
 */
int hw_region_mem(struct hw_region *region, int engine, bool may_wait, void **mem);

#endif
