/*
 * The interface between core and an engine. Engines only move bytes: ordering, slicing, staging,
 * routing, revocation and deadlines are core's.
 *
 * A connection runs from an initiator, which posts transfers, to a target. Two agents that load
 * each other have two, so there is no race when both connect at once.
 *
 * Locking: core calls the conn_* and lane operations of one connection under one lock, and those of
 * different connections in parallel. The other operations come with no such lock, from any thread;
 * the engine guards what its connections share. progress() and arm() never overlap each other.
 */
#ifndef HW_ENGINE_H
#define HW_ENGINE_H

#include "haulway.h"
#include "plugin/base/facts.h"
#include "plugin/base/options.h"
#include "plugin/engine/lane.h"

#define HW_MAX_LANES 6
#define HW_SLEEP_FOREVER INT64_MAX

struct hw_agent;
struct nt_conn_request;
struct nt_link;

struct hw_engine {
    const struct hw_engine_ops *ops;
    struct hw_agent *agent; /* opaque */
    const struct hw_options *options;
    uint64_t agent_id;
    int64_t timeout_ns; /* core fails a connection whose batches do not move for this long */
    void *priv;         /* the engine's own state */
};

struct hw_conn {
    struct hw_engine *engine;
    bool initiator;
    bool same_host; /* the link is a Unix socket with shared memory */
    bool same_user; /* same_host, and the kernel says that the peer runs as our user */
    int peer_pid;   /* in our PID namespace; 0 if it has none there, or not same_host */
    uint64_t peer_id;
    struct hw_lane *lanes[HW_MAX_LANES]; /* owned by the engine; in one order on both ends */
    unsigned lane_count;
    /* Set by the initiator's engine: core replaces the connection when no transfer is under way. */
    bool outdated;
    void *priv;
};

/* Receives one counter from metrics(). `rail` is "" for a counter of the whole engine. */
typedef void (*hw_metric_fn)(const char *name, const char *rail, uint64_t value, void *arg);

struct hw_engine_ops {
    const char *name;
    uint8_t wire_id;                     /* names the engine on the wire; never changes */
    const struct hw_option_def *options; /* ends with an empty entry */
    const char *remedy;                  /* what to install or check when open() fails */
    bool same_host_only;
    /*
     * The engine opens only on fast hardware, such as an RDMA NIC. Core then warns if a peer lacks
     * it, and expects that finding a peer unreachable may take seconds.
     */
    bool has_hardware;
    /* Core opens the engine with the agent and registers each region at once, not on first use. */
    bool eager;

    /* Loads the engine's library, opens its devices and sets `engine->priv`. Returns a status. */
    int (*open)(struct hw_engine *engine);
    /* Frees what open() made. Core has freed all connections and deregistered all regions. */
    void (*close)(struct hw_engine *engine);
    /* Optional. Does work that belongs to no one connection. Returns true if it did any work. */
    bool (*progress)(struct hw_engine *engine);
    /*
     * Optional. Prepares for sleep, and returns for how many nanoseconds core may stop calling
     * progress(). The values are those of conn_arm().
     */
    int64_t (*arm)(struct hw_engine *engine);
    /* Optional. Reports the engine's devices and settings, for the public describe(). */
    void (*describe)(struct hw_engine *engine, const struct hw_facts *facts);
    /* Optional. Calls `fn` once for each of the engine's counters. */
    void (*metrics)(struct hw_engine *engine, hw_metric_fn fn, void *arg);

    /*
     * Optional. Registers a region and stores the engine's handle for it in `*mem`. After a failure
     * core keeps the region off the engine's direct lanes, and reports the error as the reason.
     */
    int (*mem_register)(struct hw_engine *engine, const struct hw_extent *region, void **mem);
    /*
     * Undoes mem_register(). Once it returns, the hardware refuses the keys that peers on other
     * hosts hold.
     */
    void (*mem_deregister)(struct hw_engine *engine, void *mem);

    /*
     * Starts a connection and sets `conn->priv`. The initiator must send a first message; on the
     * target, the call comes just before that message is delivered. Both ends call hw_conn_ready()
     * once their lanes are filled in. After a failure core does not call conn_close().
     */
    int (*conn_open)(struct hw_conn *conn);
    /*
     * Handles a message that the other end gave to hw_conn_send(). Each arrives once, in order.
     * Returning an error fails the connection.
     */
    int (*conn_message)(struct hw_conn *conn, const struct hw_msg *message);
    /*
     * Optional, target. A caller at the link's port has proved a ticket and named this connection.
     * The engine welcomes it and takes its socket and seals, or fails to refuse it.
     */
    int (*conn_accept)(struct hw_conn *conn, struct nt_conn_request *request);
    /* Does a bounded piece of work, some tens of microseconds. Returns true if it did any work. */
    bool (*conn_progress)(struct hw_conn *conn);
    /*
     * Prepares for sleep, and returns for how many nanoseconds core may stop calling
     * conn_progress(). That is 0 if work is ready. It is HW_SLEEP_FOREVER if all new work will be
     * announced by a watched descriptor, a message, hw_conn_kick() or hw_conn_wake(); new bytes and
     * new room in a pipe count as work. Core polls the pipes once more after this call.
     */
    int64_t (*conn_arm)(struct hw_conn *conn);
    /*
     * Optional. Releases buffers. Core calls it when nothing has moved for about a second and no
     * batch is in flight.
     */
    void (*conn_idle)(struct hw_conn *conn);
    /*
     * Stops all access to local memory, and on the target all access through this connection's
     * hardware. Core repeats the call while it returns HAUL_PENDING. It then finishes the batches
     * that are left, frees caches, closes keys and calls conn_free().
     */
    int (*conn_close)(struct hw_conn *conn);
    /* Frees the connection's lanes and `conn->priv`. */
    void (*conn_free)(struct hw_conn *conn);
};

/* ---- Services of core, for use within an operation on `conn`. None calls back into the engine. */

/*
 * Tells core that `conn->lanes` is filled in and transfers may start. The caller holds the
 * connection's lock.
 */
void hw_conn_ready(struct hw_conn *conn);

/*
 * Reports that the connection is broken, with `status` and hw_error() as the reason. Core soon
 * closes it on both ends, and a later post opens a new one. The caller holds the connection's lock.
 */
void hw_conn_fail(struct hw_conn *conn, int status);

/*
 * Queues a message of at most 1 MiB and 250 descriptors on the link, for the other end's
 * conn_message(). The caller holds the connection's lock. Returns a status.
 */
int hw_conn_send(struct hw_conn *conn, const struct hw_msg *message);

/*
 * Returns the link of the connection's session, for an engine that needs its addresses or dials its
 * port. The caller holds the connection's lock.
 */
const struct nt_link *hw_conn_link(struct hw_conn *conn);

/*
 * Returns true if the target has declined the engine of that name, and always false on the target.
 * When it first declines one, core opens the earlier engines that had failed once more. The caller
 * holds the connection's lock.
 */
bool hw_conn_peer_lacks(struct hw_conn *conn, const char *engine);

/*
 * Wakes the other end on the same host, so that its conn_progress() sees what was just stored in
 * shared memory. The caller holds the connection's lock.
 */
void hw_conn_kick(struct hw_conn *conn);

/*
 * Restarts the connection's timeout, because bytes have moved though no batch has finished. The
 * caller holds the connection's lock.
 */
void hw_conn_moved(struct hw_conn *conn);

/*
 * Target: looks up a region that the peer may access, and stores the engine's handle for it in
 * `*mem`. The caller holds the connection's lock. Returns the region, which is valid until the
 * current operation returns, or NULL.
 */
const struct hw_extent *hw_conn_region(struct hw_conn *conn, uint64_t id, void **mem);

/*
 * Target: checks a signal that arrived as a message, applies it to its counter and wakes the
 * waiters. The caller holds the connection's lock. Returns a status. After HAUL_PENDING nothing has
 * happened, so repeat the call in each conn_progress().
 */
int hw_conn_signal(struct hw_conn *conn, uint64_t region_id, uint64_t address, uint64_t value,
                   bool add);

/* ---- Services of core that any thread may call, with any of the engine's locks held. */

/* Has core call conn_progress() soon. It may be used until conn_free() returns. Thread-safe. */
void hw_conn_wake(struct hw_conn *conn);

/*
 * Adds `fd` to the progress loop. While it is readable the loop does not sleep, and calls
 * conn_progress() of `conn`, or the engine's progress() if `conn` is NULL. Thread-safe. Returns a
 * status.
 */
int hw_watch(struct hw_engine *engine, int fd, struct hw_conn *conn);

/*
 * Adds `fd` to the progress loop as hw_watch() does, for `events`: POLLIN, POLLOUT or both. A later
 * call for that descriptor replaces the events. Thread-safe. Returns a status.
 */
int hw_watch_for(struct hw_conn *conn, int fd, unsigned events);

/* Removes `fd` from the progress loop. Call it before closing the descriptor. Thread-safe. */
void hw_unwatch(struct hw_engine *engine, int fd);

#endif
