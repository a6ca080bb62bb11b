/*
 * Haulway: moves bytes between the memories of two processes, host or GPU, and tells the other
 * side when they have arrived.
 *
 * The library exports one function, haul_get_api(), which returns a table of all the others.
 *
 * Conventions
 *  - A call returns HAUL_OK, a negative HAUL_E* code, or, where its comment says so, HAUL_PENDING.
 *    After a negative code, last_error() has the cause.
 *  - A struct that starts with `size` can grow. Zero it and set `size` to its sizeof: a zero field
 *    always asks for the default. Unknown flags, and non-zero fields that the library does not
 *    know, are refused.
 *  - Handles are never 0. A stale one, or one of another kind, gives HAUL_ESTALE.
 *  - Every call may be made from any thread. No call keeps a pointer to its arguments, except for
 *    registered memory and callbacks.
 *  - A timeout is in microseconds: 0 polls once, HAUL_FOREVER waits without a limit.
 *    Any other negative one has passed already, and polls once.
 *  - Later releases may return other negative codes, and report other flags, kinds of memory and
 *    states of peers. struct haul_option, haul_block and haul_pages never change.
 *  - Agents do not survive fork(): in the child their handles are stale.
 */
#ifndef HAULWAY_H
#define HAULWAY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HAUL_ABI_VERSION 1
#define HAUL_LIBRARY "libhaulway.so.1" /* what to pass to dlopen() */
#define HAUL_FOREVER (-1)

#define HAUL_MAX_NAME 255            /* bytes in an agent's or a region's name */
#define HAUL_MAX_MESSAGE (16u << 20) /* bytes in a notification */
#define HAUL_MAX_METADATA (1u << 20) /* bytes in a region's metadata */
#define HAUL_MAX_BLOB (512u << 20)   /* bytes in a metadata blob */
#define HAUL_MAX_BLOCKS (1u << 28)   /* blocks in a transfer */
#define HAUL_MAX_GROUPS (1u << 16)   /* groups in a transfer */
#define HAUL_MAX_DIMS 4u             /* inner dimensions of a group */
#define HAUL_MAX_REGIONS (1u << 20)  /* regions of an agent */
#define HAUL_MAX_PEERS (1u << 16)    /* peers that an agent loads, and peers that visit it */
#define HAUL_MAX_LEASES (1u << 24)   /* leases of an agent at once */
#define HAUL_MAX_LAYERS (1u << 16)   /* layers of a cue */
#define HAUL_MAX_TEAM 1024u          /* peers of a team, its local spans, and each peer's */
#define HAUL_SM_UNLIMITED (0xffffffffu)

typedef uint64_t haul_agent_t;
typedef uint64_t haul_region_t;
typedef uint64_t haul_peer_t;
typedef uint64_t haul_xfer_t;
typedef uint64_t haul_cue_t;
typedef uint64_t haul_team_t;
typedef uint64_t haul_mark_t; /* a point in a CUDA stream; it lasts as long as its agent */

enum haul_status {
    HAUL_OK = 0,
    HAUL_PENDING = 1,     /* not yet: the transfer still runs, or the timeout passed */
    HAUL_EINVAL = -1,     /* a bad argument or option */
    HAUL_ESTALE = -2,     /* the handle is stale, or of another kind */
    HAUL_ERANGE = -3,     /* a range wraps, or lies in no region */
    HAUL_EBLOB = -4,      /* the blob is damaged, or is not Haulway's */
    HAUL_EVERSION = -5,   /* the blob or the peer has a format that this release does not know */
    HAUL_ERESOURCE = -6,  /* the system refused memory, a descriptor, a thread or an address */
    HAUL_ELIMIT = -7,     /* past a HAUL_MAX_* limit, or too many streams wait */
    HAUL_ESPACE = -8,     /* the caller's buffer is too small; the needed length was stored */
    HAUL_EBUSY = -9,      /* memory may still be touched; repeat the call */
    HAUL_EAGAIN = -10,    /* the peer has too many unread notifications; nothing was sent */
    HAUL_ESTATE = -11,    /* the call does not fit the object's state */
    HAUL_ENOTFOUND = -12, /* no region of that name or index */
    HAUL_ENOPATH = -13,   /* no engine can do this; the message has each one's reason */
    HAUL_EDENIED = -14,   /* wrong token or key, or a write to a read-only region */
    HAUL_ETIMEDOUT = -15, /* nobody answered, or nothing moved, before the deadline */
    HAUL_ELOST = -16,     /* the peer is dead, silent or unreachable */
    HAUL_EREVOKED = -17,  /* a region was withdrawn, or our access or lease has ended */
    HAUL_ECANCELED = -18, /* the transfer was cancelled */
    HAUL_EFENCE = -19,    /* a transfer ahead of this fenced one failed */
    HAUL_EIO = -20        /* the network or the GPU failed while the peer lives */
};

/* ---- Agents ---- */

/* docs/options.md lists the keys. An option given here overrides HAULWAY_<KEY>. */
struct haul_option {
    const char *key;
    const char *value;
};

#define HAUL_AGENT_PEER_EVENTS 0x1u    /* deliver HAUL_EVENT_PEER_ARRIVED and _PEER_LOST */
#define HAUL_AGENT_FAILURE_EVENTS 0x2u /* deliver HAUL_EVENT_PEER_XFER_FAILED */

struct haul_agent_params {
    uint32_t size;
    uint32_t flags;   /* HAUL_AGENT_* */
    const char *name; /* a label: UTF-8 without control characters. NULL: "<host>:<pid>" */
    const struct haul_option *options;
    size_t option_count;
};

struct haul_agent_info {
    uint32_t size;
    uint32_t listen_port; /* where option `listen` accepts peer_connect(), or 0 */
    uint64_t id;          /* random; differs after every restart */
    char name[HAUL_MAX_NAME + 1];
};

/* ---- Memory ---- */

enum haul_memory { HAUL_MEMORY_HOST = 1, HAUL_MEMORY_CUDA = 2 };

#define HAUL_REGION_READ_ONLY 0x1u /* it gives no transfer or signal the right to write */
#define HAUL_REGION_PUBLISHED                                                                      \
    0x2u                          /* peers learn of it as of a named one, though it has no name    \
                                   */
#define HAUL_REGION_SHARED 0x100u /* reported, never passed: it lies in mem_alloc() memory */
#define HAUL_REGION_PINNED 0x200u /* likewise: it is host memory that its owner's GPU reaches */

struct haul_region_params {
    uint32_t size;
    uint32_t flags; /* HAUL_REGION_READ_ONLY, HAUL_REGION_PUBLISHED */
    void *address;
    uint64_t length;
    const char *name; /* publishes it for peer_lookup(); unique in the agent. May be NULL */
    uint32_t memory;  /* 0 finds it from the address; else that finding must match */
    uint32_t reserved;
    const void *metadata; /* any bytes, such as a tensor's shape, for peer_metadata() */
    size_t metadata_length;
};

struct haul_region_info {
    uint32_t size;
    uint32_t flags; /* HAUL_REGION_* */
    uint64_t address;
    uint64_t length;
    uint32_t memory; /* enum haul_memory */
    int32_t device;  /* the GPU's ordinal in its owner's process, or -1 */
    char name[HAUL_MAX_NAME + 1];
    uint64_t id; /* never 0, and never used for another region of its owner's */
    uint64_t metadata_length;
};

#define HAUL_BLOB_SELECT 0x1u /* reach only `regions`; with none, the connection alone */
#define HAUL_BLOB_BRIEF 0x2u  /* without names and addresses: for an agent that has loaded us */
#define HAUL_BLOB_RANGES 0x4u /* with SELECT: also later regions of the same address and length */

struct haul_blob_params {
    uint32_t size;
    uint32_t flags; /* HAUL_BLOB_* */
    const haul_region_t *regions;
    size_t region_count;
};

/* ---- Peers ---- */

enum haul_peer_state { HAUL_PEER_CONNECTING = 1, HAUL_PEER_CONNECTED = 2, HAUL_PEER_LOST = 3 };

#define HAUL_PEER_VISITOR 0x1u   /* it loaded us; we can notify and revoke it, not transfer to it */
#define HAUL_PEER_SAME_HOST 0x2u /* connected through shared memory */

struct haul_peer_info {
    uint32_t size;
    uint32_t flags; /* HAUL_PEER_VISITOR, HAUL_PEER_SAME_HOST */
    uint64_t id;
    uint32_t state; /* enum haul_peer_state */
    uint32_t region_count;
    char name[HAUL_MAX_NAME + 1];
    char reason[512]; /* why it is lost, or "" */
};

/* ---- Transfers ---- */

enum haul_op { HAUL_WRITE = 1, HAUL_READ = 2 }; /* local to remote; remote to local */

/* One block. Each side lies in one region; an empty one is skipped. This layout never changes. */
struct haul_block {
    uint64_t local;
    uint64_t remote;
    uint64_t length;
};

/* One side of a paged transfer: block (l, i) starts at bases[l] + pages[i] * stride. */
struct haul_pages {
    const uint64_t *bases; /* one for each layer; a layer's blocks lie within one region */
    const uint32_t *pages;
    uint64_t page_count; /* equal on both sides */
    uint64_t stride;     /* 0: block_length */
};

/* An inner dimension: `count` steps, of each side's stride in bytes. This layout never changes. */
struct haul_dim {
    uint64_t count;
    uint64_t local_stride;
    uint64_t remote_stride;
};

/*
 * Layers x pages x up to four inner dimensions, of rows with `block_length` bytes. On each side,
 * row (l, i, j, k, ...) starts at bases[l] + pages[i] * stride + j * stride_j + k * stride_k + ...
 * A group's `pages` may lie in GPU memory, or be NULL for 0, 1, 2 and so on. This layout never
 * changes.
 */
struct haul_group {
    uint64_t layer_count;
    uint64_t block_length;
    struct haul_pages local;
    struct haul_pages remote;
    uint64_t dim_count;
    struct haul_dim dims[HAUL_MAX_DIMS];
};

#define HAUL_XFER_ONE_SIDED 0x1u /* never stage: the target's CPU touches no data */
#define HAUL_XFER_NETWORK 0x2u   /* use a network engine, also for a peer on this host */
#define HAUL_XFER_SM_BUDGET 0x4u /* `sm_budget` overrides the agent's option */

/* Give `blocks`, the paged fields or `groups`. With none, it carries a signal or a notification. */
struct haul_xfer_params {
    uint32_t size;
    uint32_t flags;     /* HAUL_XFER_* */
    uint32_t op;        /* enum haul_op */
    uint32_t sm_budget; /* the copy kernel's thread blocks; 0: copy engines or the NIC only */
    const struct haul_block *blocks;
    uint64_t block_count;
    uint64_t layer_count;
    uint64_t block_length;
    struct haul_pages local;
    struct haul_pages remote;
    const struct haul_group *groups;
    uint64_t group_count;
    /*
     * Both or neither: for each layer, of one group after another, the id of the region that it
     * lies in. With NULL, regions are found by address.
     */
    const uint64_t *local_regions;
    const uint64_t *remote_regions;
};

#define HAUL_POST_NOTIFY 0x1u      /* deliver `message` after the data and the signal */
#define HAUL_POST_FENCE 0x2u       /* start after all earlier transfers to this peer are placed */
#define HAUL_POST_SIGNAL_ADD 0x4u  /* after the data, add `signal_value` to the peer's counter */
#define HAUL_POST_SIGNAL_SET 0x8u  /* after the data, store `signal_value` in it */
#define HAUL_POST_EVENT 0x10u      /* deliver HAUL_EVENT_XFER_DONE here when it ends */
#define HAUL_POST_URGENT 0x20u     /* pass the other transfers to this peer */
#define HAUL_POST_BACKGROUND 0x40u /* take what the other transfers to this peer leave */

struct haul_post_params {
    uint32_t size;
    uint32_t flags; /* HAUL_POST_* */
    const void *message;
    size_t message_length;
    uint64_t signal_address; /* 8 aligned bytes in one of the peer's regions */
    uint64_t signal_value;
    uint64_t user_data; /* comes back in the event */
    void *cuda_event;   /* a CUevent or cudaEvent_t: start once what it has recorded is done */
    uint64_t lease;     /* the id of a lease of the peer's, with which the transfer stops; or 0 */
    uint64_t signal_region; /* the id of the region that holds the counter; 0 finds it by address */
    const haul_mark_t *marks; /* start once their streams have reached all of these */
    size_t mark_count;
};

/* What protects a transfer's payload. Of several paths, OFF counts first and LOCAL last. */
enum haul_encryption {
    HAUL_ENCRYPTION_UNKNOWN = 0, /* no post has chosen a path yet */
    HAUL_ENCRYPTION_ON = 1,      /* it is encrypted and authenticated */
    HAUL_ENCRYPTION_OFF = 2,     /* it crosses a network as it is: RDMA, UCX, or encryption=off */
    HAUL_ENCRYPTION_LOCAL = 3    /* it stays in this host's memory */
};

struct haul_xfer_info {
    uint32_t size;
    int32_t status; /* as xfer_check() would return it */
    uint64_t bytes;
    uint64_t segments;    /* blocks after adjacent ones were merged */
    char path[128];       /* "engine/lane", joined by '+' if several; "" until a post chose it */
    char why[1024];       /* each faster path that was refused, with its reason; or "" */
    uint64_t duration_ns; /* from the last post to its end; 0 before the first has ended */
    uint32_t encryption;  /* enum haul_encryption */
    uint32_t reserved;
};

/*
 * Says that a transfer or a hold has ended. `reason` is the cause of a negative status, or "". It
 * runs on any thread, with the library's locks held: it must not block, or call the library.
 */
typedef void (*haul_done_fn)(int status, const char *reason, void *arg);

#define HAUL_HOLD_DEVICE 0x1u /* `device` is given */

/* Give `xfer`, or else a counter. */
struct haul_hold_params {
    uint32_t size;
    uint32_t flags; /* HAUL_HOLD_DEVICE */
    void *stream;
    int32_t device; /* the stream's GPU. Without it, a default stream is the current context's */
    uint32_t reserved;
    haul_xfer_t xfer;
    const void *counter;
    uint64_t value;
    int64_t timeout_us;
    haul_done_fn fn; /* called once, before the stream goes on, unless the hold is refused */
    void *arg;
};

/* ---- Leases ---- */

struct haul_lease_params {
    uint32_t size;
    uint32_t flags;      /* none yet */
    uint64_t id;         /* 0: the library chooses one that the agent has never used */
    int64_t duration_us; /* above 0, or HAUL_FOREVER */
    uint64_t user_data;  /* comes back in the event */
};

/* ---- Transfers that streams, graphs and kernels start ---- */

struct haul_cue_params {
    uint32_t size;
    uint32_t flags;       /* none yet */
    int32_t *status;      /* in GPU or pinned memory: gets the outcome of each cue_hold() */
    int64_t timeout_us;   /* the longest wait for one layer; 0: the option `timeout` */
    uint32_t layer_count; /* 0 or 1: transfers move whole */
    uint32_t reserved;
};

/* A range within one region. This layout never changes. */
struct haul_span {
    uint64_t address;
    uint64_t length;
};

#define HAUL_TEAM_HOST 0x100u /* CPU threads write the commands: it needs no GPU */

struct haul_team_params {
    uint32_t size;
    uint32_t flags; /* HAUL_TEAM_HOST, and HAUL_XFER_* for what goes through the queue */
    const haul_peer_t *peers;
    size_t peer_count;
    const struct haul_span *locals; /* what puts read: memory of one GPU, or pinned memory */
    size_t local_count;
    const struct haul_span *remotes; /* `remote_count` of each peer in turn; some may be empty */
    size_t remote_count;
    int64_t timeout_us;      /* the longest wait of a kernel's call; 0: the option `timeout` */
    uint32_t queue_depth;    /* commands for each peer, a power of two; 0: 4096 */
    uint32_t sm_budget;      /* as in haul_xfer_params */
    const uint64_t *regions; /* the id of each span's region, `locals` first; or NULL */
};

#define HAUL_TEAM_DIRECT 0x1u /* kernels store into the span themselves */

/* One span of one peer. */
struct haul_team_info {
    uint32_t size;
    uint32_t flags; /* HAUL_TEAM_DIRECT */
    int32_t status; /* the peer's: HAUL_OK, or what it has failed with */
    char path[128]; /* of a queued put; as in haul_xfer_info, like `why` */
    char why[1024];
    char reason[512]; /* the cause of a negative status, or "" */
};

struct haul_device_team; /* see haulway_device.cuh */

/* ---- Weights ---- */

enum haul_weights_op {
    HAUL_WEIGHTS_UPDATE =
        1, /* casts the tensor into the copy, and writes what changed to the delta */
    HAUL_WEIGHTS_APPLY = 2,  /* makes the delta's changes in the tensor */
    HAUL_WEIGHTS_DIGEST = 3, /* only reads the tensor */
    HAUL_WEIGHTS_CLEAR = 4   /* zeroes the tensor */
};

enum haul_float { HAUL_FLOAT16 = 1, HAUL_BFLOAT16 = 2, HAUL_FLOAT32 = 3, HAUL_FLOAT64 = 4 };

/* Elements of a tensor, and their places in a publisher's copy. This layout never changes. */
struct haul_box {
    uint64_t tensor;       /* the address of the first element */
    uint64_t offset;       /* of that element in the copy, in bytes */
    uint64_t delta;        /* an address that is a multiple of 4 */
    uint64_t delta_length; /* the room there for UPDATE, or its bytes for APPLY; 0: no delta */
    uint32_t element_size; /* in the copy */
    uint16_t from;         /* for a cast, the tensor's enum haul_float; else 0 */
    uint16_t to;           /* and the copy's: HAUL_FLOAT16 or HAUL_BFLOAT16 */
};

/* This layout never changes. */
struct haul_box_result {
    uint64_t digest;       /* of UPDATE and DIGEST. Those of a box's parts add up to its own */
    uint64_t delta_length; /* of UPDATE: 0 if nothing changed; above the room if it did not fit */
};

struct haul_weights_params {
    uint32_t size;
    uint32_t flags; /* none yet */
    uint32_t op;    /* enum haul_weights_op */
    int32_t device; /* the GPU that has the tensors, the copy and the deltas; -1: host memory */
    void *stream;   /* of that GPU: the pass follows the work that is queued there */
    void *copy;     /* only UPDATE touches it */
    const struct haul_box *boxes;
    size_t box_count;
    /* `dim_count` for each box, the outermost first. The tensor is local, and the copy remote. */
    const struct haul_dim *dims;
    size_t dim_count;
    struct haul_box_result *results; /* one for each box */
};

/* ---- Events ---- */

/* Later releases add kinds only behind a flag or a call that asks for them. */
enum haul_event_type {
    HAUL_EVENT_NOTIFICATION = 1,     /* `message` came from `peer` */
    HAUL_EVENT_XFER_DONE = 2,        /* our `xfer` ended with `status` */
    HAUL_EVENT_PEER_ARRIVED = 3,     /* a connection to or from `peer` is up */
    HAUL_EVENT_PEER_LOST = 4,        /* it ended: `status` is HAUL_OK if the peer left in order */
    HAUL_EVENT_PEER_XFER_FAILED = 5, /* the peer's transfer that carried `message` failed */
    HAUL_EVENT_STREAM_FAILED = 6,    /* a stream was released though its condition did not hold */
    HAUL_EVENT_LEASE_ENDED = 7       /* `lease` expired (HAUL_ETIMEDOUT), or is no longer busy */
};

/* Made by the library; later releases append fields. */
struct haul_event {
    uint32_t size;
    uint32_t type;    /* enum haul_event_type */
    haul_peer_t peer; /* our handle if that agent was loaded and not lost, else a visitor's */
    const char *peer_name;
    const void *message; /* followed by a zero byte that message_length does not count */
    size_t message_length;
    haul_xfer_t xfer;
    uint64_t user_data; /* the post's or lease's; for a stream's wait on a counter, its address */
    const char *reason; /* the cause of a negative status, or "" */
    int32_t status;
    uint32_t reserved;
    uint64_t peer_id; /* as in haul_peer_info; it outlasts a visitor's handle */
    uint64_t lease;
};

/* The event is valid until the function returns. */
typedef void (*haul_event_fn)(const struct haul_event *event, void *arg);

/* ---- Diagnostics ---- */

enum haul_log_level { HAUL_LOG_ERROR = 1, HAUL_LOG_WARN, HAUL_LOG_INFO, HAUL_LOG_DEBUG };

/* Runs on any thread, with the library's locks held: it must not call the library. */
typedef void (*haul_log_fn)(int level, const char *line, void *arg);

/*
 * One line of a description, such as ("engine", "verbs", "remedy", "install libibverbs1").
 * It must not call describe() or agent_destroy().
 */
typedef void (*haul_fact_fn)(const char *section, const char *item, const char *key,
                             const char *value, void *arg);

struct haul_metric {
    uint32_t size;
    uint32_t reserved;
    const char *name;   /* such as "bytes" */
    const char *engine; /* the labels; each is "" where it does not apply */
    const char *rail;
    const char *peer;
    uint64_t value;       /* grows for as long as what it counts exists */
    const char *priority; /* in the histograms: "urgent", "normal" or "background"; else "" */
    uint64_t bound_ns;    /* "latency_bucket" counts the transfers that took at most this long */
};

typedef void (*haul_metric_fn)(const struct haul_metric *metric, void *arg);

/* ---- The table. Later releases only append: compare `size` before using a newer call. ---- */

struct haul_api {
    uint32_t size;
    uint32_t version;    /* the one asked for */
    const char *release; /* such as "1.0.0" */

    /* The cause of this thread's last negative status. Valid until its next call. */
    const char *(*last_error)(void);
    /* Such as "HAUL_EBUSY". */
    const char *(*status_name)(int status);
    /* Sends the process's log lines to `fn` in place of stderr; NULL undoes that. */
    int (*log_callback)(haul_log_fn fn, void *arg);

    /* `params` may be NULL. */
    int (*agent_create)(const struct haul_agent_params *params, haul_agent_t *agent);
    /*
     * Sends queued notifications, stops all transfers, revokes all regions and makes every handle
     * of the agent stale. HAUL_EBUSY while a transfer or a notification is under way, and
     * HAUL_ELOST once if a peer fell silent before it had all notifications. After either the agent
     * takes no new work, and the call is repeated.
     */
    int (*agent_destroy)(haul_agent_t agent);
    int (*agent_info)(haul_agent_t agent, struct haul_agent_info *info);
    /* One pass of the progress loop. Needed only with the option progress_thread=off. */
    int (*agent_progress)(haul_agent_t agent);

    /* Zeroed host memory that peers on this host map and copy directly. `numa_node` may be -1. */
    int (*mem_alloc)(uint64_t length, int numa_node, void **address);
    /* HAUL_EBUSY while a region lies in it. */
    int (*mem_free)(void *address);

    /*
     * The memory must stay mapped until it is deregistered. Regions may overlap: a block or counter
     * then belongs to the newest one that holds it and allows the access. Host memory with a page
     * that is mapped read-only gets HAUL_REGION_READ_ONLY.
     */
    int (*region_register)(haul_agent_t agent, const struct haul_region_params *params,
                           haul_region_t *region);
    /*
     * Fails the transfers that use the region, ours and the peers'. After HAUL_OK nothing touches
     * the memory. After HAUL_EBUSY no new access starts, and the call is repeated.
     */
    int (*region_deregister)(haul_region_t region);
    int (*region_info)(haul_region_t region, struct haul_region_info *info);

    /*
     * Writes the agent's metadata; with NULL `params`, all regions. `*length` is the buffer's size
     * going in and the blob's coming out. With a NULL buffer it stores the length and succeeds.
     * A blob is a secret. A whole one reaches all of the agent's regions, also later ones. One with
     * HAUL_BLOB_SELECT reaches those that it lists, and several add up.
     */
    int (*blob_export)(haul_agent_t agent, const struct haul_blob_params *params, void *buffer,
                       size_t *length);
    /* Checks a blob and reports its contents, without the token. */
    int (*blob_describe)(const void *blob, size_t length, haul_fact_fn fn, void *arg);

    /*
     * Learns a peer and its regions, and starts to connect; it does not wait. Every blob of one
     * agent gives the same handle and adds its regions. Loading one for a lost peer reconnects it.
     * Loads are not counted. An agent may load its own blob.
     */
    int (*peer_load)(haul_agent_t agent, const void *blob, size_t length, haul_peer_t *peer);
    /* Forgets the regions that this blob of the peer describes. Prepared blocks keep theirs. */
    int (*peer_unload)(haul_peer_t peer, const void *blob, size_t length);
    /*
     * Loads the agent that listens on "host:port", retrying until the timeout: HAUL_ETIMEDOUT.
     * Both agents must have the same option `key`, or none.
     */
    int (*peer_connect)(haul_agent_t agent, const char *address, int64_t timeout_us,
                        haul_peer_t *peer);
    /* Finds a published region, waiting for it to appear until the timeout: HAUL_ENOTFOUND. */
    int (*peer_lookup)(haul_peer_t peer, const char *name, int64_t timeout_us,
                       struct haul_region_info *info);
    /* The peer's known regions, oldest first. HAUL_ENOTFOUND past the last. */
    int (*peer_region)(haul_peer_t peer, size_t index, struct haul_region_info *info);
    int (*peer_info)(haul_peer_t peer, struct haul_peer_info *info);
    /*
     * Sends queued notifications, cancels the peer's transfers and disconnects. The transfers'
     * handles must still be released. HAUL_EBUSY and HAUL_ELOST as for agent_destroy().
     */
    int (*peer_remove)(haul_peer_t peer);
    /*
     * Fails that agent's transfers to and from our memory, running or future, until
     * peer_restore(). After HAUL_OK none of its accesses lands. HAUL_EBUSY as for
     * region_deregister(). Its notifications still arrive. `peer_id` is from an event or from
     * peer_info(), and is no handle: a revocation outlasts handles and connections.
     */
    int (*peer_revoke)(haul_agent_t agent, uint64_t peer_id);
    int (*peer_restore)(haul_agent_t agent, uint64_t peer_id);

    /* Checks every block and copies the description. Moves nothing. */
    int (*xfer_prepare)(haul_peer_t peer, const struct haul_xfer_params *params, haul_xfer_t *xfer);
    /*
     * Starts a transfer that is not running, and never waits. `params` may be NULL. Returns as
     * xfer_check() does. Bad `params`, a lack of memory, HAUL_ESTATE and HAUL_EAGAIN refuse the
     * post: nothing starts, no event follows, and xfer_check() says what it said before. A transfer
     * that failed may be posted again, also after its lost peer was reconnected. With
     * HAUL_POST_EVENT a negative code is always a refusal: a failure comes as the event.
     */
    int (*xfer_post)(haul_xfer_t xfer, const struct haul_post_params *params);
    /*
     * HAUL_OK: every byte is placed, the signal is applied and the notification is on its way.
     * HAUL_PENDING: it runs. Negative: it failed and has stopped, and the destination blocks hold
     * anything. HAUL_ESTATE: it was never posted.
     */
    int (*xfer_check)(haul_xfer_t xfer);
    /* Waits, and returns as xfer_check() does. HAUL_PENDING when the timeout passes; the transfer
     * goes on. */
    int (*xfer_wait)(haul_xfer_t xfer, int64_t timeout_us);
    /*
     * After HAUL_OK the transfer touches no memory, and xfer_check() says whether it was cancelled
     * or had finished. HAUL_EBUSY if it did not stop within the option busy_timeout: repeat.
     */
    int (*xfer_cancel)(haul_xfer_t xfer);
    /* Cancels, then frees the handle. After HAUL_EBUSY the handle is still valid. */
    int (*xfer_release)(haul_xfer_t xfer);
    int (*xfer_info)(haul_xfer_t xfer, struct haul_xfer_info *info);

    /* Queues a standalone notification, and never waits. One thread's keep their order. */
    int (*notify)(haul_peer_t peer, const void *message, size_t length);

    /* Takes the oldest event, to be given to event_free(). HAUL_PENDING if none came in time. */
    int (*event_next)(haul_agent_t agent, int64_t timeout_us, const struct haul_event **event);
    void (*event_free)(const struct haul_event *event);
    /*
     * A descriptor that is readable while event_next() has an event. Do not read or close it.
     * Needs the progress thread.
     */
    int (*event_fd)(haul_agent_t agent, int *fd);
    /*
     * Hands all events to `fn`, in order, on a thread of the library's. `fn` may make any call but
     * agent_destroy() and event_callback(). NULL stops that, and returns after the last call ended.
     */
    int (*event_callback)(haul_agent_t agent, haul_event_fn fn, void *arg);

    /* A counter is 8 aligned bytes in one of the agent's regions, host or GPU. */
    int (*counter_read)(haul_agent_t agent, const void *counter, uint64_t *value);
    /* Waits until the counter is at least `value`. HAUL_PENDING when the timeout passes. */
    int (*counter_wait)(haul_agent_t agent, const void *counter, uint64_t value,
                        int64_t timeout_us);

    /*
     * Later work on `stream`, a CUstream or cudaStream_t, waits for the posted transfer, or for the
     * counter to reach `value`. The caller does not. If the transfer fails or the timeout passes,
     * HAUL_EVENT_STREAM_FAILED is queued and then the stream is released.
     */
    int (*stream_wait_xfer)(haul_xfer_t xfer, void *stream);
    int (*stream_wait_counter)(haul_agent_t agent, void *stream, const void *counter,
                               uint64_t value, int64_t timeout_us);

    /* Reports options, engines, NICs, GPUs and NUMA nodes. With agent 0, the options alone. */
    int (*describe)(haul_agent_t agent, haul_fact_fn fn, void *arg);
    /* Reports the counters of each engine, rail and peer, and each priority's latencies. */
    int (*metrics)(haul_agent_t agent, haul_metric_fn fn, void *arg);
    /* Writes the metrics as Prometheus text, ended by a zero byte. `length` works as in
     * blob_export(). */
    int (*metrics_text)(haul_agent_t agent, char *buffer, size_t *length);

    /*
     * A lease lets the owner of memory stop one request's transfers: those whose posts name its id.
     * When it expires they fail, and HAUL_EVENT_LEASE_ENDED says that none touches memory any more.
     * HAUL_ESTATE if a lease with the chosen id has not ended. `id` may be NULL if one is chosen.
     */
    int (*lease_open)(haul_agent_t agent, const struct haul_lease_params *params, uint64_t *id);
    /* Makes it last at least this long from now. HAUL_EREVOKED if it is not open any more. */
    int (*lease_extend)(haul_agent_t agent, uint64_t id, int64_t duration_us);
    /*
     * Fails the lease's transfers, running or future. After HAUL_OK, which an id that is not open
     * gets too, none touches memory. HAUL_EBUSY if one may still do so after the timeout: repeat
     * the call, or wait for HAUL_EVENT_LEASE_ENDED, which follows in either case.
     */
    int (*lease_revoke)(haul_agent_t agent, uint64_t id, int64_t timeout_us);

    /*
     * Stops all access as region_deregister() does, and has peers and NICs let go of the memory, so
     * that it can be unmapped and is then free. The handle, blobs and prepared transfers stay good.
     * After HAUL_EBUSY no new access starts, and the call is repeated.
     */
    int (*region_suspend)(haul_region_t region);
    /* Allows access again. Memory of the same kind must be mapped at the region's address. */
    int (*region_resume)(haul_region_t region);

    /*
     * A cue lets a stream, or a graph that is captured from one, release a transfer and wait for
     * it, layer by layer. Each request is a round, which the host begins before the graph's replay.
     */
    int (*cue_open)(haul_agent_t agent, const struct haul_cue_params *params, haul_cue_t *cue);
    /*
     * Begins a round for later work on `stream`, and posts the transfer as xfer_post() does. Each
     * layer moves once it is released. HAUL_POST_SIGNAL_ADD then adds its value for each layer.
     */
    int (*cue_post)(haul_cue_t cue, void *stream, haul_xfer_t xfer,
                    const struct haul_post_params *params);
    /*
     * Begins a round in which a peer writes: n layers have arrived when the counter is at least
     * `base` + n. The round fails if `peer`, which may be 0, is lost.
     */
    int (*cue_expect)(haul_cue_t cue, void *stream, haul_peer_t peer, const void *counter,
                      uint64_t base);
    /* The stream releases the first `layers` after its earlier work. It may be capturing. */
    int (*cue_release)(haul_cue_t cue, void *stream, uint32_t layers);
    /*
     * Later work on the stream, which may be capturing, waits until the first `layers` have arrived
     * or the round has failed. The cue's status then says which.
     */
    int (*cue_hold)(haul_cue_t cue, void *stream, uint32_t layers);
    /* Waits for all rounds, and returns the last one's status. HAUL_PENDING after the timeout. */
    int (*cue_wait)(haul_cue_t cue, int64_t timeout_us);
    /* Fails the rounds that have not ended. HAUL_EBUSY as for xfer_cancel(). */
    int (*cue_cancel)(haul_cue_t cue);
    /* Cancels, then frees the handle. No graph that uses the cue may be launched afterwards. */
    int (*cue_close)(haul_cue_t cue);

    /*
     * A team is some peers and spans that kernels reach through haulway_device.cuh. This waits
     * until each span has its path, and is mapped if it can be.
     */
    int (*team_open)(haul_agent_t agent, const struct haul_team_params *params, haul_team_t *team);
    /* Gives what kernels take as an argument. Pass HAUL_TEAM_LAYOUT. */
    int (*team_handle)(haul_team_t team, uint32_t layout, struct haul_device_team *handle);
    /* From now on a thread of the library's polls the team's queues, and so takes a core. */
    int (*team_arm)(haul_team_t team);
    /* That thread sleeps once all commands have ended. HAUL_PENDING if the timeout passes first. */
    int (*team_disarm)(haul_team_t team, int64_t timeout_us);
    int (*team_info)(haul_team_t team, uint32_t peer, uint32_t span, struct haul_team_info *info);
    /*
     * Fails the calls of kernels that still run, drops their commands and frees the handle. No
     * kernel may be launched with it afterwards. After HAUL_EBUSY the call is repeated.
     */
    int (*team_close)(haul_team_t team);

    /*
     * Waits until the peer's published regions are known as they were when the call began, which
     * takes a round trip. `*request` is 0 at first: after HAUL_PENDING, pass it again to go on
     * waiting for the same answer.
     */
    int (*peer_sync)(haul_peer_t peer, uint64_t *request, int64_t timeout_us);
    /*
     * Copies the metadata of the peer's region with this id. `length` works as in blob_export().
     * HAUL_ENOTFOUND if no such region is known.
     */
    int (*peer_metadata)(haul_peer_t peer, uint64_t region_id, void *buffer, size_t *length);

    /*
     * Frees the handle, and lets a running transfer go on. If it fails, or has failed unseen, that
     * is logged, and fenced transfers fail until the program has learnt of one HAUL_EFENCE.
     */
    int (*xfer_detach)(haul_xfer_t xfer);
    /*
     * With HAUL_PENDING, calls `fn` once when the running transfer ends. Otherwise it returns as
     * xfer_check() does. Needs the progress thread.
     */
    int (*xfer_watch)(haul_xfer_t xfer, haul_done_fn fn, void *arg);
    /*
     * Calls `fn` once, when a signal may have arrived or the agent is destroyed. Read the counters
     * after this call, after that one, and every `*poll_us`: not every change is noticed.
     */
    int (*counter_watch)(haul_agent_t agent, haul_done_fn fn, void *arg, int64_t *poll_us);
    /* Takes back an event of this agent's event_next(), which is then the oldest again. */
    int (*event_requeue)(haul_agent_t agent, const struct haul_event *event);

    /* stream_wait_xfer() or stream_wait_counter(), with the stream's GPU and a callback. */
    int (*stream_hold)(haul_agent_t agent, const struct haul_hold_params *params);
    /*
     * Marks the end of the work that is queued on a stream of that GPU, and never waits. The mark
     * is 0, which counts as reached, if the stream is idle or is capturing a graph.
     */
    int (*stream_mark)(haul_agent_t agent, int device, void *stream, haul_mark_t *mark);
    /*
     * Waits until the stream has reached the mark. HAUL_PENDING when the timeout passes.
     * HAUL_EFENCE if a hold ahead of the mark failed; a post with that mark fails likewise.
     */
    int (*mark_wait)(haul_agent_t agent, haul_mark_t mark, int64_t timeout_us);
    /* notify(), once the marks are reached. Later standalone notifications queue behind it. */
    int (*notify_after)(haul_peer_t peer, const void *message, size_t length,
                        const haul_mark_t *marks, size_t mark_count);

    /*
     * Makes every blob that the agent has exported useless, and disconnects the peers that loaded
     * one. After HAUL_OK none of their accesses lands. HAUL_EBUSY as for peer_revoke().
     */
    int (*blobs_revoke)(haul_agent_t agent);

    /*
     * A mailbox gets the notifications whose first 8 bytes are its address, which is random. They
     * are no events of the agent, so a library can share an agent with a program that takes those.
     * Needs the progress thread.
     */
    int (*mailbox_open)(haul_agent_t agent, uint64_t *address);
    /* As event_next(), for a mailbox. HAUL_ESTALE once it is closed. */
    int (*mailbox_next)(haul_agent_t agent, uint64_t address, int64_t timeout_us,
                        const struct haul_event **event);
    /* Ends the waits for it, and drops its notifications, also later ones. */
    int (*mailbox_close)(haul_agent_t agent, uint64_t address);

    /* Makes one pass over boxes of weights, and returns when it is done. They need no region. */
    int (*weights_pass)(const struct haul_weights_params *params);
    /* Memory of that GPU, with any contents, which peers on this host can map. */
    int (*gpu_alloc)(int device, uint64_t length, void **address);
    /* Deregister it first. This waits for the GPU's kernels, as cudaFree() does. */
    int (*gpu_free)(void *address);
};

/* Pass HAUL_ABI_VERSION. NULL if the library is too old for it. The table is constant. */
const struct haul_api *haul_get_api(uint32_t version);

/* The type of dlsym(library, "haul_get_api"). */
typedef const struct haul_api *(*haul_get_api_fn)(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
