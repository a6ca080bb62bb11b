/*
 * The agent's own registered memory.
 *
 * A program may unmap virtual GPU memory and map other memory in its place without telling us. A
 * peer's mapping and a NIC's registration then still reach the old memory, and keep it alive. So
 * the loop watches each such movable region that it has exported. When the memory has changed, the
 * region is revoked and opened again, as if the program had suspended and resumed it.
 *
 * That frees the old memory, but comes too late for a transfer. So each transfer asks the owner
 * while its data moves, and ends only with the answer: see initiator/remap_check.h.
 */
#ifndef HW_STATE_REGION_H
#define HW_STATE_REGION_H

#include "plugin/base/arena.h"
#include "plugin/core/state/agent.h"
#include "plugin/core/wire/protocol.h"

/*
 * In each state but ACTIVE the region is closed: no new access may start. In the three that end in
 * -ING it is also draining: a revocation has yet to stop the earlier accesses, and then takes the
 * region from the engines and moves it on.
 *
 *   ACTIVE             -> REMAPPING     -> ACTIVE                the loop, for replaced memory
 *   ACTIVE, REMAPPING  -> SUSPENDING    -> SUSPENDED -> ACTIVE   region_suspend(), region_resume()
 *   any of the above   -> DEREGISTERING -> DEREGISTERED          region_deregister()
 */
enum hw_region_state {
    HW_REGION_ACTIVE,
    HW_REGION_REMAPPING,
    HW_REGION_SUSPENDING,
    HW_REGION_SUSPENDED,
    HW_REGION_DEREGISTERING,
    HW_REGION_DEREGISTERED,
};

struct hw_region {
    struct hw_object object; /* the program's handle, which holds one reference to `ref` */
    struct hw_region_ref ref;
    struct hw_agent *agent;
    _Atomic enum hw_region_state state; /* changed only by hw_region_set_state() */
    _Atomic uint32_t generation;        /* counts the changes of `state` */
    atomic_uint gpu_users; /* signals and reads of counters in it that the GPU has not finished */
    bool movable;          /* see hw_gpu_location */
    struct hw_region *next_watched;
    struct hw_revocation revocation; /* the one that is deferred to the loop for replaced memory */

    pthread_mutex_t lock;
    const struct hw_arena *arena; /* the allocation of mem_alloc() that it lies in, or NULL */
    uint64_t identity;            /* of the movable memory that peers or engines may hold; or 0 */
    bool watched;                 /* it is in hw_agent.remaps, which holds a reference */
    struct {
        atomic_bool registered;
        void *mem;
        char *refusal;
    } engines[HW_ENGINES];
    char name[]; /* the metadata follows it */
};

/* Returns the region of an extent, which must be one of the agent's own. */
static inline struct hw_region *hw_region_of(const struct hw_extent *extent)
{
    return HW_CONTAINER(extent, struct hw_region, ref.extent);
}

/* Returns whether new accesses must be refused. It needs no lock. */
static inline bool hw_region_is_closed(const struct hw_region *region)
{
    return region->state != HW_REGION_ACTIVE;
}

/* Returns whether a revocation has yet to complete. It needs no lock. */
static inline bool hw_region_is_draining(const struct hw_region *region)
{
    enum hw_region_state state = region->state;

    return state == HW_REGION_REMAPPING || state == HW_REGION_SUSPENDING ||
           state == HW_REGION_DEREGISTERING;
}

/* Returns whether the region is closed for good: its deregistration has begun. It needs no lock. */
static inline bool hw_region_is_deregistered(const struct hw_region *region)
{
    return region->state >= HW_REGION_DEREGISTERING;
}

/* Returns why a closed region is closed, as peers are told. It needs no lock. */
enum hw_revoke_cause hw_region_cause(const struct hw_region *region);

/* Returns words such as "suspended", to go between "has" and a region in a message. */
const char *hw_cause_text(enum hw_revoke_cause cause);

/*
 * Changes the region's state, with all that follows from it: a region leaves the agent's table when
 * it becomes DEREGISTERING, and leaves the engines whenever it stops draining. The caller holds the
 * region's lock.
 */
void hw_region_set_state(struct hw_region *region, enum hw_region_state state);

/*
 * Moves a draining region on, after a try that found every session clear. `generation` is the
 * region's at the start of that try. Returns false, and does nothing, if the state has changed
 * since. Takes the region's lock.
 */
bool hw_region_complete_revocation(struct hw_region *region, uint32_t generation);

/*
 * Fails with HAUL_EREVOKED if a movable region is closed, is unmapped, or no longer has the memory
 * that peers or engines hold. In the last two cases it revokes what they hold. Pass `exporting` if
 * one of them is about to get the memory. Takes the region's lock.
 */
int hw_region_verify(struct hw_region *region, bool exporting);

/* Returns whether any engine has registered the region, so that a NIC may hold its memory. */
bool hw_region_is_registered(const struct hw_region *region);

/*
 * Stores the result of an open engine's mem_register() for the region. The first call registers it,
 * which can take long, so without `may_wait` that call returns HAUL_PENDING. The caller holds a
 * session's lock: a revocation must take it too, so the result stays valid meanwhile.
 */
int hw_region_mem(struct hw_region *region, int engine, bool may_wait, void **mem);

/* The hw_poll_fn that looks whether the watched regions' memory was replaced. Returns false. */
bool hw_remaps_poll(struct hw_agent *agent, int64_t now, int64_t *due);

/* Drops the references to the watched regions, once the loop has stopped. */
void hw_remaps_stop(struct hw_agent *agent);

#endif
