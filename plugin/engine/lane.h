/*
 * A lane is one way of moving bytes over a connection. It is direct (it reaches the peer's regions
 * by itself) or a pipe (a byte stream, through which core stages the transfer).
 *
 * Core calls every lane operation with the connection's lock held. None of them may wait for the
 * peer. Statuses are HAUL_* codes, and a negative one comes with hw_fail()'s message.
 */
#ifndef HW_LANE_H
#define HW_LANE_H

#include <stddef.h>
#include <sys/uio.h>

#include "plugin/engine/plan.h"

struct hw_conn;
struct hw_gpu_pack_op;
struct hw_lane;

/* Bits for hw_lane.pairs: the initiator's memory, then the target's. */
#define HW_PAIR(local, remote) (1u << (((local)-1) * 2 + ((remote)-1)))
#define HW_ALL_PAIRS 0xfu

#define HW_STAGING_SLOTS 2 /* a pipe's staging buffer holds this many payloads at once */

enum hw_lane_flags {
    /* Direct: applies hw_batch.signal. */
    HW_LANE_SIGNALS = 1 << 0,
    /* Direct: once the target has closed the connection, hardware refuses the initiator's keys. */
    HW_LANE_CLOSE_REVOKES = 1 << 1,
    /* Of the peer's host memory, it reaches only regions with HAUL_REGION_SHARED. */
    HW_LANE_NEEDS_SHARED = 1 << 2,
    /* Pipe: never breaks while the peer lives, so a signal and a notification may ride in it. */
    HW_LANE_LOSSLESS = 1 << 3,
    /* Pipe: the peer's CPU reads the very memory that reserve() gives. */
    HW_LANE_READ_IN_PLACE = 1 << 4,
    /*
     * Pipe: may break and start afresh; see hw_lane.restarts. Core then sends again what was not
     * answered. A signal and a notification may ride in it, and the target drops their repeats.
     */
    HW_LANE_RESTARTS = 1 << 5,
    /* As HW_LANE_NEEDS_SHARED, for HAUL_REGION_PINNED. With both flags, either kind will do. */
    HW_LANE_NEEDS_PINNED = 1 << 8,
    /* Pipe: its staging buffer is host memory. */
    HW_LANE_HOST_STAGING = 1 << 9,
    /* Direct: the target's CPU applies its signals, so those for GPU memory go over the link. */
    HW_LANE_RELAYS_SIGNALS = 1 << 10,
    /* All that it carries is encrypted and authenticated. */
    HW_LANE_SEALED = 1 << 6,
};

/* The right to reach one remote region over one direct lane. Core owns it. */
struct hw_key {
    struct hw_lane *lane;
    const struct hw_extent *region;
    void *priv;          /* the lane's own state for this key */
    bool needs_flush;    /* set by key_import(): after a write, the target must flush */
    bool movable;        /* set by core: the owner can replace the memory behind it */
    const char *refused; /* set by the lane: why the key has turned out to be useless; or NULL */
};

/* Bytes and descriptors for the peer's engine. Descriptors pass only if hw_conn.same_host. */
struct hw_msg {
    const void *data;
    size_t length;
    /* Sent: core duplicates them. Received: core closes those not set to -1; a lost one is -1. */
    int *fds;
    unsigned fd_count;
};

struct hw_signal {
    struct hw_key *key; /* the counter's region */
    uint64_t address;
    uint64_t value;
    bool add; /* else set */
};

/* A range of one transfer. It stays valid until hw_batch_done(), which is called exactly once. */
struct hw_batch {
    struct hw_cursor cursor;    /* `left` is its size; with a signal that may be 0, and no plan */
    uint64_t segments;          /* how many the cursor yields, if no `max` cuts them */
    void *const *mems;          /* mem_register()'s result for each of plan->local */
    struct hw_key *const *keys; /* one for each of plan->remote */
    const struct hw_signal *signal; /* to apply exactly once, after this batch is placed; or NULL */
    /*
     * Where the lane may keep what it derived from the plan, such as a list on the GPU, for later
     * posts. NULL at first. Core passes it to cache_free() before it closes any of `keys`.
     */
    void **cache;
    uint32_t sm_budget;
    bool write;
    bool urgent;    /* a lane that runs batches side by side should favour it */
    bool announced; /* a notification or a signal follows the transfer, so the target may wait */
    bool aborted;   /* set by core: finish soon, with HAUL_ECANCELED if bytes were skipped */
    /* Set by the lane with a failure: it refuses a region now, and has not applied the signal. */
    bool reroute;
    struct hw_batch *next; /* this and `priv` are the lane's while it has the batch */
    void *priv;
};

/* How kernels reach a remote region. */
struct hw_mapping {
    uint64_t shift; /* their address of it minus the peer's */
    bool same_gpu;
    uint8_t gpu[16]; /* the UUID of the GPU that holds it, or zeros */
};

struct hw_direct_ops {
    /*
     * Target: describes a region. The message's memory must last until the next call on the lane. A
     * failure refuses this lane for that region, and the initiator reports the message.
     */
    int (*key_export)(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                      struct hw_msg *out);
    /* Initiator: makes the key usable. After HAUL_PENDING it calls hw_key_done() later. */
    int (*key_import)(struct hw_key *key, const struct hw_msg *in);
    /* Optional. Called once for each key that key_import() did not fail, when no batch uses it. */
    void (*key_close)(struct hw_key *key);
    /* Optional. For kernels on that GPU, until the key is closed. HAUL_PENDING while it is mapped.
     */
    int (*key_map)(struct hw_key *key, int device, struct hw_mapping *mapping);
    /* Optional. Fails, with the reason, if the lane cannot use this region of the initiator's. */
    int (*check_local)(struct hw_lane *lane, const struct hw_extent *local, void *mem);
    /*
     * Takes a batch; at most `depth` are out at once. It may start the hardware, but copies no
     * bytes itself: that belongs in conn_progress(). Success in hw_batch_done() means placed. Any
     * status means that the batch touches no memory any more, on either side.
     */
    void (*post)(struct hw_lane *lane, struct hw_batch *batch);
    /* Optional. */
    void (*cache_free)(struct hw_lane *lane, void *cache);
    /* Optional, target: makes finished writes visible to the GPU. See hw_key.needs_flush. */
    int (*flush_writes)(struct hw_lane *lane);
};

/* A payload that a pipe moves straight from or to its own memory. The pipe advances it. */
struct hw_zcopy {
    struct iovec *pieces; /* those that are left */
    size_t count;
    uint64_t left; /* bytes */
    bool outgoing;
    bool streaming; /* incoming: part of far more than a cache holds, so best stored past it */
};

static inline void hw_zcopy_advance(struct hw_zcopy *zcopy, size_t bytes)
{
    zcopy->left -= bytes;
    for (; zcopy->count && bytes >= zcopy->pieces->iov_len; zcopy->pieces++, zcopy->count--)
        bytes -= zcopy->pieces->iov_len;
    if (bytes) {
        zcopy->pieces->iov_base = (char *)zcopy->pieces->iov_base + bytes;
        zcopy->pieces->iov_len -= bytes;
    }
}

/*
 * Two reliable, ordered byte streams, one each way. A pipe that cannot keep that up restarts, or
 * calls hw_conn_fail(). It must bound what it buffers, and should set its buffers up on first use.
 */
struct hw_pipe_ops {
    /* The next free span of the outgoing stream, or NULL if there is no room yet. */
    void *(*reserve)(struct hw_lane *lane, size_t *length);
    /* Sends the first `length` (> 0) bytes of it. Core fills the span if it has enough. */
    void (*commit)(struct hw_lane *lane, size_t length);
    /* The next unread span of the incoming stream, or NULL. */
    const void *(*peek)(struct hw_lane *lane, size_t *length);
    /* Drops its first `length` bytes. */
    void (*consume)(struct hw_lane *lane, size_t length);
    /* Optional. Core has no more to commit for now. With this, commit() may hold bytes back. */
    void (*flush)(struct hw_lane *lane);
    /*
     * Optional, for large blocks. The zero-copy operation's bytes are the next of the stream. Core
     * repeats the call until it says that all have moved, and meanwhile leaves the zero-copy
     * operation and that stream alone, so the pipe may use other threads. conn_close() and a
     * restart end all zero-copy operations.
     */
    bool (*zcopy_post)(struct hw_lane *lane, struct hw_zcopy *zcopy);
    /* With lend(): ends a zero-copy operation early. Afterwards the pipe touches none of its
     * memory. */
    void (*zcopy_cancel)(struct hw_lane *lane, struct hw_zcopy *zcopy);
};

/*
 * A pipe's staging buffer, which has HW_STAGING_SLOTS slots of equal size. Core gathers a payload
 * into a slot at one end and scatters it from that slot at the other, so only requests go through
 * the pipe's streams. Either both ends map the same memory, or each has its own and carry() moves
 * the bytes between the two. The lane may free the buffer in conn_idle().
 */
struct hw_staging_ops {
    /*
     * Stores the address of a slot as this end's GPU `device` sees it, or the CPU if that is -1.
     * Only the initiator is told `peer_device`. At the target, a write's bytes are visible after
     * this call. Returns HAUL_PENDING while the buffer is being set up.
     */
    int (*get)(struct hw_lane *lane, unsigned slot, int device, int peer_device, uint64_t *address);
    /*
     * Initiator; NULL where both ends map the same memory. Writes the first `bytes` of the slot to
     * the target's slot, or reads them from it. Core repeats it while it returns HAUL_PENDING.
     */
    int (*carry)(struct hw_lane *lane, unsigned slot, uint64_t bytes, bool write);
    /* Initiator; only with carry(). Core no longer needs a slot for which it has called get(). */
    void (*put)(struct hw_lane *lane, unsigned slot);
    /*
     * Only with HW_LANE_HOST_STAGING, for an end whose `device` is -1. Starts the CPU on the gather
     * or scatter that a GPU would otherwise do.
     */
    int (*copy_start)(struct hw_lane *lane, unsigned slot, struct hw_gpu_pack_op *op);
    /* Advances the copy that copy_start() began. Returns HAUL_PENDING until it has finished. */
    int (*copy_poll)(struct hw_lane *lane, unsigned slot);
};

/* Filled in by the engine before hw_conn_ready(). Core never looks at names. */
struct hw_lane {
    const char *name; /* the path is "<engine>/<name>" */
    struct hw_conn *conn;
    const struct hw_direct_ops *direct; /* one of these two */
    const struct hw_pipe_ops *pipe;
    const struct hw_staging_ops *staging; /* pipe: its staging buffer, or NULL */
    const char *refused; /* why it cannot work with this peer, or NULL; may be set at any time */
    unsigned pairs;      /* HW_PAIR bits */
    unsigned flags;      /* enum hw_lane_flags */
    unsigned depth;      /* direct: how many batches it takes at once */
    uint64_t max_batch_bytes;    /* direct */
    uint64_t max_batch_segments; /* direct */
    uint64_t staging_size;       /* pipe: the bytes of its staging buffer, or 0 */
    /*
     * Pipe: another just like it, which is not in hw_conn.lanes. Core deals batches out to all. The
     * engine may append to the chain outside the pipe's operations, and never shortens it.
     */
    struct hw_lane *sibling;
    /* On the initiator's first pipe: how many pipes large transfers should use at least and at
     * most. */
    unsigned min_pipes;
    unsigned max_pipes;
    /*
     * There too, set by core: how many of the chain it wants now. It gives no batch to later ones.
     * The engine may store 0 in conn_idle().
     */
    unsigned pipes_wanted;
    int64_t round_trip_ns; /* the engine's first guess, or 0; core stores what it measures */
    bool standby;          /* a sibling that takes no new batches now; may change at any time */
    bool wanted; /* core sets it on the initiator: the pipe has work, or would if not on standby */
    /*
     * The engine raises it, outside the pipe's operations, when both streams begin anew and empty.
     * The initiator's does so only once the target's has.
     */
    uint32_t restarts;
    /* Optional. The likely cause of the last restart, for the error if restarts never end. */
    const char *restart_cause;
    /*
     * The time that a transfer takes: once, for each segment and for each byte. Core takes the
     * cheapest lane. A pipe's figures include the gather and the scatter.
     */
    double fixed_ns;
    double segment_ns;
    double read_extra_ns; /* what a segment of a read takes beyond that of a write */
    double byte_ns;
    double host_extra_ns; /* once more, if the peer's memory is host memory */
};

/*
 * Services of core, to be called from within an operation on the lane's connection. None of them
 * calls back into the engine. After a negative status they take hw_fail()'s message. A batch's
 * HAUL_ELOST gives the peer up for lost.
 */
void hw_batch_done(struct hw_batch *batch, int status);
void hw_key_done(struct hw_key *key, int status);

#endif
