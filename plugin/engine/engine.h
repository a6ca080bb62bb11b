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
    struct hw_lane *lanes[HW_MAX_LANES]; /* the engine's; the same order on both ends */
    unsigned lane_count;
    /* Set by the initiator's engine: core replaces the connection when no transfer is under way. */
    bool outdated;
    void *priv;
};

/* Reports one counter. `rail` may be "". */
typedef void (*hw_metric_fn)(const char *name, const char *rail, uint64_t value, void *arg);

struct hw_engine_ops {
    const char *name;
    uint8_t wire_id;                     /* names the engine on the wire; never changes */
    const struct hw_option_def *options; /* ends with an empty entry */
    const char *remedy;                  /* what to install or check when open() fails */
    bool same_host_only;
    /*
     * It opens only on fast hardware. So even a peer that lacks it is worth a warning, and finding
     * that it cannot reach a peer may take seconds.
     */
    bool has_hardware;
    /* Open with the agent and register regions as they come, in place of on first use. */
    bool eager;

    int (*open)(struct hw_engine *engine);
    /* All connections and regions are gone. */
    void (*close)(struct hw_engine *engine);
    /* Optional. Work that belongs to no one connection. True if it did any. */
    bool (*progress)(struct hw_engine *engine);
    /* Optional. Says for how long core may stop calling progress(), as conn_arm() does. */
    int64_t (*arm)(struct hw_engine *engine);
    /* Optional. */
    void (*describe)(struct hw_engine *engine, const struct hw_facts *facts);
    void (*metrics)(struct hw_engine *engine, hw_metric_fn fn, void *arg);

    /* Optional. A failure keeps the region off the engine's direct lanes, with that reason. */
    int (*mem_register)(struct hw_engine *engine, const struct hw_extent *region, void **mem);
    /* Afterwards the hardware refuses the keys that peers on other hosts hold. */
    void (*mem_deregister)(struct hw_engine *engine, void *mem);

    /*
     * On the initiator it must send a message. On the target it runs just before that message is
     * delivered. Both ends call hw_conn_ready() once their lanes are filled in. After a failure
     * core does not call conn_close().
     */
    int (*conn_open)(struct hw_conn *conn);
    /* What the other end gave hw_conn_send(), once and in order. A failure fails the connection. */
    int (*conn_message)(struct hw_conn *conn, const struct hw_msg *message);
    /*
     * Optional, target. A caller at the link's port has proved a ticket and named this connection.
     * The engine welcomes it and takes its socket and seals, or fails to refuse it.
     */
    int (*conn_accept)(struct hw_conn *conn, struct nt_conn_request *request);
    /* Does a bounded piece of work, some tens of microseconds. True if it did any. */
    bool (*conn_progress)(struct hw_conn *conn);
    /*
     * Core wants to stop calling conn_progress(). Returns for how many nanoseconds it may: 0 if
     * work is ready, HW_SLEEP_FOREVER if a watched descriptor, a message, a kick or hw_conn_wake()
     * will announce all new work. That covers a pipe's new bytes and new room; core polls the pipes
     * once more after this call.
     */
    int64_t (*conn_arm)(struct hw_conn *conn);
    /* Optional. Nothing has moved for a second or so and no batch is out: give buffers back. */
    void (*conn_idle)(struct hw_conn *conn);
    /*
     * Stops all access to local memory, and on the target all access through this connection's
     * hardware. HAUL_PENDING is called again until HAUL_OK. Core finishes the batches left over,
     * then closes caches and keys, then calls conn_free().
     */
    int (*conn_close)(struct hw_conn *conn);
    void (*conn_free)(struct hw_conn *conn);
};

/* ---- Services of core, for use within an operation on `conn`. None calls back into the engine. */

void hw_conn_ready(struct hw_conn *conn);
/* Core closes the connection soon, on both ends, with hw_fail()'s message. A later post reopens. */
void hw_conn_fail(struct hw_conn *conn, int status);
/*
 * Sends a message over the link to the other end's conn_message(): at most 1 MiB and 250
 * descriptors.
 */
int hw_conn_send(struct hw_conn *conn, const struct hw_msg *message);
/* The link that the connection runs beside, for an engine that dials its port. */
const struct nt_link *hw_conn_link(struct hw_conn *conn);
/*
 * Returns true if the target has declined the engine of that name, and always false on the target.
 * When it first declines one, core opens the earlier engines that had failed once more.
 */
bool hw_conn_peer_lacks(struct hw_conn *conn, const char *engine);
/* Same host: after a store to shared memory, gets the other end's conn_progress() called. */
void hw_conn_kick(struct hw_conn *conn);
/* Something moved, though no batch has finished: restarts the connection's deadline. */
void hw_conn_moved(struct hw_conn *conn);
/* Target: a region that the peer may access, valid until the operation returns; or NULL. */
const struct hw_extent *hw_conn_region(struct hw_conn *conn, uint64_t id, void **mem);
/*
 * Target: checks and applies a signal that came as a message, and wakes those who wait for it.
 * After HAUL_PENDING nothing has happened: call it again in each conn_progress().
 */
int hw_conn_signal(struct hw_conn *conn, uint64_t region_id, uint64_t address, uint64_t value,
                   bool add);

/* ---- Services of core that any thread may call, with any of the engine's locks held. */

/* Gets conn_progress() called soon. Valid until conn_free() returns. */
void hw_conn_wake(struct hw_conn *conn);
/*
 * While `fd` is readable, nobody sleeps, and conn_progress() of `conn` is called; with a NULL
 * `conn`, progress(). Unwatch it before closing it.
 */
int hw_watch(struct hw_engine *engine, int fd, struct hw_conn *conn);
/* The same for `events`, which are POLLIN, POLLOUT or both. A later call replaces them. */
int hw_watch_for(struct hw_conn *conn, int fd, unsigned events);
void hw_unwatch(struct hw_engine *engine, int fd);

#endif
