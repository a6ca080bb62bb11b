/*
 * An agent: its regions, its sessions with peers, and the loop that drives them.
 *
 * A thread takes core's locks from the top down, and at most one of each line:
 *
 *   hw_agent.destroy_lock
 *   hw_team.lock
 *   hw_events.callback_lock, hw_agent.register_lock, hw_agent.describe_lock
 *   hw_loop.pass_lock
 *   hw_session.lock, hw_counter_waiters.lock, hw_delayed.lock, hw_cue.lock
 *   hw_peer_table.lock
 *   hw_leases.lock
 *   hw_region.lock
 *   hw_engine_slot.lock
 *   hw_watchdog.lock
 *   hw_region_table.lock, hw_events.lock, hw_secrets.lock
 *
 * The locks of a link, of the engines and of plugin/base come after all of these.
 */
#ifndef HW_STATE_AGENT_H
#define HW_STATE_AGENT_H

#include "plugin/base/handle.h"
#include "plugin/base/parallel.h"
#include "plugin/core/state/counter.h"
#include "plugin/core/state/delayed.h"
#include "plugin/core/state/lease.h"
#include "plugin/core/state/loop_state.h"
#include "plugin/core/state/peer_table.h"
#include "plugin/core/state/secrets.h"
#include "plugin/core/state/settings.h"
#include "plugin/core/state/watchdog.h"
#include "plugin/core/wire/region_table.h"

/* The movable regions whose memory a peer or a NIC holds; see region.h. */
struct hw_remaps {
    struct hw_poller poller;
    _Atomic(struct hw_region *) watched; /* a lock-free stack, with a reference to each */
    atomic_uint count;                   /* of them, also while the poller has taken them off */
};

struct hw_agent {
    struct hw_object object;
    uint32_t flags; /* HAUL_AGENT_* */
    struct hw_config config;
    struct nt_self self;
    struct nt_advert advert;
    struct hw_secrets secrets;
    uint16_t listen_port;
    atomic_bool closing;       /* agent_destroy() has begun */
    atomic_int dropping_peers; /* the sessions whose `dropped` is set, ended ones too */
    /* Rises whenever a region closes. While it stands still, a post need not check its own. */
    _Atomic uint64_t closings;
    atomic_bool silent_signals; /* a NIC may change counters without waking anyone */
    struct hw_engine_slot engines[HW_ENGINES];
    pthread_mutex_t describe_lock; /* keeps the engines open while they are described */

    pthread_mutex_t register_lock; /* keeps ids in order and names unique */
    uint64_t last_region_id;
    struct hw_region_table regions;
    atomic_uint deregistering;  /* regions that have left the table, but not yet the engines */
    atomic_uint closed_regions; /* that are neither active nor completely deregistered */
    struct hw_remaps remaps;
    /* See initiator/premap.h. */
    atomic_int premap_gpu; /* 1 + the GPU of its regions; 0 without any, or negative for several */
    atomic_uint premap_peers;

    pthread_mutex_t destroy_lock;
    struct nt_listener *listener; /* under the loop's pass lock */
    struct hw_peer_table peer_table;
    struct hw_leases leases;
    struct hw_events events;
    struct hw_revocations revocations;
    struct hw_counter_waiters counter_waiters;
    struct hw_delayed delayed;
    struct hw_watchdog watchdog;
    struct hw_parallel page_threads;
    struct hw_metrics_file *metrics_file; /* NULL unless the option metrics_dir is set */
    struct hw_loop loop;
};

/* Returns HAUL_OK, or HAUL_ESTATE once the agent's destruction has begun. It needs no lock. */
int hw_agent_check_open(const struct hw_agent *agent);

/*
 * Converts the program's timeout for a wait on the GPU, which must be finite. 0 gives the option
 * `timeout`. Returns HAUL_OK, or HAUL_EINVAL if it is negative or longer than a day.
 */
int hw_agent_gpu_timeout(const struct hw_agent *agent, int64_t timeout_us, int64_t *timeout_ns);

/*
 * Writes a blob of this agent that lists `refs`. `flags` are HAUL_BLOB_*, and `buffer` and `length`
 * are as in blob_export(). Takes the secrets' lock. Returns HAUL_OK or an error.
 */
int hw_agent_write_blob(struct hw_agent *agent, uint32_t flags, struct hw_region_ref *const *refs,
                        uint32_t count, void *buffer, size_t *length);

/*
 * Checks the name of an agent or a region. `what` says which, for the message. Returns HAUL_OK or
 * an error.
 */
int hw_check_name(const char *what, const char *name);

#endif
