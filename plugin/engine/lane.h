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

#define HW_MAX_SLOTS 4 /* the most payloads that a pipe's staging buffer holds at once */

enum hw_lane_flags {
    /* Direct lane: it applies hw_batch.signal itself. */
    HW_LANE_SIGNALS = 1 << 0,
    /* Direct: once the target has closed the connection, hardware refuses the initiator's keys. */
    HW_LANE_CLOSE_REVOKES = 1 << 1,
    /* The lane reaches the peer's host memory only in regions with HAUL_REGION_SHARED. */
    HW_LANE_NEEDS_SHARED = 1 << 2,
    /* Pipe: it never breaks while the peer lives, so it can carry signals and notifications. */
    HW_LANE_LOSSLESS = 1 << 3,
    /* Pipe: the peer's CPU reads the memory from reserve() in place, without a copy between. */
    HW_LANE_READ_IN_PLACE = 1 << 4,
    /*
     * Pipe: it may break and start again empty; see hw_lane.restarts. Core then resends the
     * requests that had no answer. It can carry signals and notifications, and the target drops
     * duplicates.
     */
    HW_LANE_RESTARTS = 1 << 5,
    /*
     * The lane reaches the peer's host memory only in regions with HAUL_REGION_PINNED. With
     * HW_LANE_NEEDS_SHARED as well, either kind of region will do.
     */
    HW_LANE_NEEDS_PINNED = 1 << 8,
    /* Pipe: its staging buffer is host memory. */
    HW_LANE_HOST_STAGING = 1 << 9,
    /* Direct: the target's CPU applies its signals, so those for GPU memory go over the link. */
    HW_LANE_RELAYS_SIGNALS = 1 << 10,
    /* All that it carries is encrypted and authenticated. */
    HW_LANE_SEALED = 1 << 6,
};

/* What one direct lane needs to reach one remote region, like an rkey. Core owns the struct. */
struct hw_key {
    struct hw_lane *lane;
    const struct hw_extent *region;
    void *priv;          /* the lane's own state for this key */
    bool needs_flush;    /* set by key_import(): after a write, the target must flush */
    bool movable;        /* set by core: the owner can replace the memory behind it */
    bool early;          /* set by core: it was asked for before any transfer needed it */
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

/* An update of a counter in the peer's memory, which follows a write. */
struct hw_signal {
    struct hw_key *key; /* the counter's region */
    uint64_t address;
    uint64_t value;
    bool add; /* else set */
};

/* A range of one transfer. It stays valid until hw_batch_done(), which is called exactly once. */
struct hw_batch {
    /* `left` is its size; a batch that is only a signal has 0, and no plan */
    struct hw_cursor cursor;
    uint64_t segments;              /* how many the cursor yields, if no `max` cuts them */
    void *const *mems;              /* mem_register()'s result for each of plan->local */
    struct hw_key *const *keys;     /* one for each of plan->remote */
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
    /*
     * The lane sets it with a failure to have core try another lane: it cannot use one of the
     * regions after all, and has not applied the signal.
     */
    bool reroute;
    struct hw_batch *next; /* this and `priv` are the lane's while it has the batch */
    void *priv;
};

/* Where kernels on one of our GPUs find a remote region. */
struct hw_mapping {
    uint64_t shift; /* added to the peer's address, it gives the kernels' */
    bool same_gpu;
    uint8_t gpu[16]; /* the UUID of the GPU that holds it, or zeros */
};

struct hw_direct_ops {
    /*
     * Target: encodes a key for a region, whose handle from mem_register() is `mem`. The memory of
     * `*out` must last until the next call on the lane. A failure refuses this lane for that
     * region, and the initiator reports the error as the reason.
     */
    int (*key_export)(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                      struct hw_msg *out);
    /*
     * Initiator: decodes what key_export() sent, and sets `key->priv`. If it returns HAUL_PENDING,
     * the lane calls hw_key_done() later.
     */
    int (*key_import)(struct hw_key *key, const struct hw_msg *in);
    /*
     * Optional. Frees `key->priv`. Core calls it once for each key whose key_import() did not fail,
     * when no batch uses the key.
     */
    void (*key_close)(struct hw_key *key);
    /*
     * Optional. Maps the key's region for kernels on GPU `device`, until the key is closed. Returns
     * HAUL_PENDING while the mapping is being made.
     */
    int (*key_map)(struct hw_key *key, int device, struct hw_mapping *mapping);
    /*
     * Optional. Returns HAUL_OK if the lane can use this region of the initiator's, else an error
     * with the reason.
     */
    int (*check_local)(struct hw_lane *lane, const struct hw_extent *local, void *mem);
    /*
     * Takes a batch; at most hw_lane.depth are in flight. It may start the hardware, but leaves
     * copying by the CPU to conn_progress(). The lane ends the batch with hw_batch_done().
     */
    void (*post)(struct hw_lane *lane, struct hw_batch *batch);
    /* Optional. Frees what the lane has stored in hw_batch.cache. */
    void (*cache_free)(struct hw_lane *lane, void *cache);
    /*
     * Optional, target. Makes completed writes visible to the GPU; see hw_key.needs_flush. Returns
     * a status.
     */
    int (*flush_writes)(struct hw_lane *lane);
};

/* A payload that a pipe moves straight from or to its own memory. The pipe advances it. */
struct hw_zcopy {
    struct iovec *pieces; /* the pieces that have yet to move */
    size_t count;
    uint64_t left; /* bytes */
    bool outgoing;
    bool streaming; /* incoming: the transfer is far larger than a cache, so bypass the cache */
};

/* Drops the first `bytes` of the payload, which the pipe has moved. */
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
    /*
     * Returns the next free span of the outgoing stream and stores its length, or returns NULL if
     * there is no room yet.
     */
    void *(*reserve)(struct hw_lane *lane, size_t *length);
    /*
     * Sends the first `length` (> 0) bytes of the reserved span. Core fills the whole span if it
     * has that many bytes.
     */
    void (*commit)(struct hw_lane *lane, size_t length);
    /*
     * Returns the next unread span of the incoming stream and stores its length, or returns NULL.
     */
    const void *(*peek)(struct hw_lane *lane, size_t *length);
    /* Drops the first `length` bytes of the span that peek() returned. */
    void (*consume)(struct hw_lane *lane, size_t length);
    /*
     * Optional. Sends what commit() has held back, because core has no more for now. Without
     * flush(), commit() must hold nothing back.
     */
    void (*flush)(struct hw_lane *lane);
    /*
     * Optional, for large blocks. Moves the payload as the next bytes of its stream, and returns
     * true once all of it has moved. Until then core repeats the call and touches neither the
     * payload nor that stream, so the pipe may use other threads. conn_close() and a restart end
     * all zero-copy operations.
     */
    bool (*zcopy_post)(struct hw_lane *lane, struct hw_zcopy *zcopy);
    /*
     * Required with zcopy_post(). Ends the operation early. Afterwards the pipe touches none of its
     * memory.
     */
    void (*zcopy_cancel)(struct hw_lane *lane, struct hw_zcopy *zcopy);
};

/*
 * A pipe's staging buffer, which is divided into slots of equal size. Core gathers a payload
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
     * Only with `copiers`. Starts the CPU on a gather or scatter whose buffer is host memory: a
     * slot with HW_LANE_HOST_STAGING, or else one of core's. `slot` is below HW_MAX_SLOTS.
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
    unsigned slots;              /* pipe: how many its staging buffer has, or 0 */
    unsigned copiers;            /* pipe: how many threads copy for copy_start(), or 0 */
    uint64_t slot_size;          /* pipe: the bytes of each */
    /*
     * Pipe: the next in a chain of equal pipes, of which only the first is in hw_conn.lanes. Core
     * spreads batches over them. The engine may append to the chain outside the pipe's operations,
     * and never shortens it.
     */
    struct hw_lane *sibling;
    /*
     * In the initiator's first pipe: the least and the most pipes that large transfers should use.
     */
    unsigned min_pipes;
    unsigned max_pipes;
    /*
     * In the initiator's first pipe: how many pipes of the chain core wants now. Core sets it, and
     * gives no batch to later pipes. The engine may store 0 in conn_idle().
     */
    unsigned pipes_wanted;
    int64_t round_trip_ns; /* the engine's first guess, or 0; core stores what it measures */
    bool standby;          /* a sibling that takes no new batches now; may change at any time */
    bool wanted; /* core sets it on the initiator: the pipe has work, or would if not on standby */
    /*
     * Counts the times that both streams began again empty. The engine increments it outside the
     * pipe's operations, and on the initiator only after the target has.
     */
    uint32_t restarts;
    /* Optional. The likely cause of the last restart, for the error if restarts never end. */
    const char *restart_cause;
    /*
     * Core sets it on the initiator: when the pipe first restarted with no answer since, or 0. A
     * restart that comes more than the option `timeout` later fails the connection.
     */
    int64_t breaking_since;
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
 * Ends a batch that post() took. HAUL_OK means that all its bytes are in the destination memory.
 * With any status, the batch must touch no memory any more on either side. An error takes
 * hw_error() as its reason, and HAUL_ELOST marks the peer as lost. The caller holds the
 * connection's lock. It does not call back into the engine.
 */
void hw_batch_done(struct hw_batch *batch, int status);

/*
 * Ends a key_import() that returned HAUL_PENDING. An error takes hw_error() as its reason. The
 * caller holds the connection's lock. It does not call back into the engine.
 */
void hw_key_done(struct hw_key *key, int status);

#endif
