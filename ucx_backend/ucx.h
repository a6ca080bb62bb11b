/*
 * The UCX engine. It has a UCP context for each choice of devices that a peer has needed. Each
 * context has two workers: one for the connections that this agent opens, and one for those that it
 * accepts. UCX pairs endpoints by the order in which two workers create them, so with a single
 * worker, two agents that connect to each other at once would get their endpoints crossed.
 *
 * Lock order: the connection's lock (core's), a worker's lock, `memory_lock`. UCX's callbacks run
 * under the worker's lock, for any of its connections. They only record what happened and wake the
 * connection.
 */
#ifndef HW_UCX_H
#define HW_UCX_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "plugin/base/error.h"
#include "plugin/base/index.h"
#include "plugin/base/util.h"
#include "plugin/base/wire.h"
#include "plugin/engine/engine.h"
#include "ucx_backend/library.h"

#define UCX_MESSAGE_ID 1
/*
 * A chunk with its header fits four offloaded TCP packets at any usual MTU. Needing a fifth costs a
 * tenth of the speed.
 */
#define UCX_CHUNK_SIZE (240 * HW_KIB)
#define UCX_MIN_MESSAGE 256
#define UCX_SENDS 2 /* chunks that UCX may hold for one connection */
#define UCX_DEPTH 4 /* batches on the rma lane */

enum ucx_counter {
    UCX_MESSAGES_SENT,
    UCX_MESSAGES_RECEIVED,
    UCX_MESSAGES_DROPPED,
    UCX_RMA_OPERATIONS,
    UCX_RMA_FLUSHES,
    UCX_ENDPOINTS,
    UCX_ENDPOINT_ERRORS,
    UCX_WAKES_RECEIVED,
    UCX_COUNTERS,
};

/* The first byte of what the ends say over the link. */
enum ucx_kind { UCX_HELLO = 1, UCX_TRY_ME, UCX_REACHED, UCX_WAKE };

/* The header of each active message. */
struct ucx_header {
    uint64_t cookie; /* this and `slot` are the receiver's, from its hello */
    uint32_t slot;
    uint32_t reserved;
    uint64_t offset;   /* of the payload in the sender's stream */
    uint64_t consumed; /* how much of the opposite stream the sender has read */
};

/* A buffer of the staged lane. */
struct ucx_chunk {
    struct ucx_chunk *next;
    struct ucx_conn *sender;
    ucp_mem_h memh; /* NULL until a NIC has had to read it */
    size_t start;   /* a received chunk's unread bytes are data[start, end) */
    size_t end;
    struct ucx_header header;
    _Alignas(HW_CACHE_LINE) char data[UCX_CHUNK_SIZE];
};

/*
 * How many endpoints a worker has ever made to one peer. UCX keeps this count for the worker's
 * whole life, so we must too.
 */
struct ucx_ep_count {
    struct hw_index_node node; /* by the peer's id, and a hash of its worker's address */
    uint64_t endpoints;
};

struct ucx_worker {
    struct ucx_engine *ucx;
    struct ucx_context *context;
    pthread_mutex_t lock;
    ucp_worker_h handle;
    ucp_address_t *address;
    size_t address_length;
    struct nt_address listener; /* where UCX accepts TCP from other hosts; port 0 if nowhere */
    int fd;                     /* readable when UCX has work, once `armed` */
    bool armed;
    bool eventless;         /* one of its transports raises no event on `fd` */
    atomic_bool needs_poll; /* something happened since it was last polled */
    int64_t active_at;
    int64_t polled_at;
    uint64_t requests;     /* outstanding requests, except those of retired connections */
    struct hw_index conns; /* every connection that is not yet freed, by its slot */
    uint32_t next_slot;
    /*
     * Retired connections: core has freed them, but UCX still holds their buffers. The key is the
     * time at which hw_ucx_reap() must look again.
     */
    struct hw_index retired;
    struct hw_index ep_counts;
    struct ucx_chunk *spare; /* a list of unused chunks */
    unsigned spare_count;
};

struct ucx_devices {
    char list[2048];           /* as in UCX_NET_DEVICES */
    struct nt_address address; /* of the listed interface other than loopback; UCX reads it once */
};

struct ucx_context {
    struct ucx_engine *ucx;
    struct ucx_context *older;
    struct ucx_devices devices;
    ucp_context_h handle;
    struct ucx_worker *_Atomic workers[2]; /* by hw_conn.initiator; made on first use */
    uint64_t max_message;                  /* the longest payload that we can receive */
    char transports[900];
    bool has_rdma;        /* one of the transports runs on an RDMA port */
    atomic_bool uses_rma; /* one of its connections has had the rma lane */
};

struct ucx_engine {
    struct hw_engine *core;
    struct ucx_context *_Atomic contexts; /* the newest first; they last as long as the engine */
    ucp_datatype_t packed;                /* the datatype of packed.c */
    pthread_mutex_t memory_lock;
    pthread_mutex_t start_lock; /* for making a context or a worker */
    uint64_t window;            /* the option ucx_window */
    bool gpu_rma;
    bool may_use_tcp[2]; /* by hw_conn.initiator */
    _Atomic uint64_t counters[UCX_COUNTERS];
};

/* A region in one context. */
struct ucx_registration {
    struct ucx_registration *older;
    struct ucx_context *context;
    ucp_mem_h memh;
    void *key; /* as ucp_rkey_pack() wrote it */
    size_t key_length;
};

struct ucx_mem {
    void *address;
    size_t length;
    ucs_memory_type_t type;
    struct ucx_registration *_Atomic registrations;
};

/* What UCX chose for an endpoint. */
struct ucx_transports {
    bool sockets;       /* messages go over TCP */
    bool eventless;     /* messages raise no event at the receiver, as on EFA */
    uint64_t local_mds; /* UCX's memory domains that the rma lane needs, as bits */
    uint64_t remote_mds;
    char refusal[200]; /* why the rma lane cannot be used, or "" */
};

/* The staged lane's two streams: the one that we send, then the one that we receive. */
struct ucx_pipe {
    struct ucx_chunk *filling; /* reserved by core, and not yet committed */
    struct ucx_chunk *sending[UCX_SENDS];
    uint64_t sent;
    uint64_t acknowledged; /* how much of `sent` the peer has consumed */
    uint64_t peer_window;
    uint64_t max_message;

    struct ucx_chunk *head; /* a list of chunks that core has yet to read */
    struct ucx_chunk *tail;
    struct ucx_early *early; /* messages that overtook others, by offset */
    uint64_t early_bytes;
    _Atomic uint64_t received;
    uint64_t consumed;
    uint64_t reported; /* what the peer knows of `consumed` */
    struct ucx_header report;
    bool reporting; /* UCX holds `report`, a message without payload */
};

/* The stages of a batch: issue its puts or gets, flush the puts, and read one byte back. */
enum ucx_stage { UCX_ISSUE, UCX_FLUSH, UCX_FINISH };

/* A batch on the rma lane. */
struct ucx_inflight {
    struct ucx_conn *conn;
    struct hw_batch *batch;
    enum ucx_stage stage;
    unsigned requests;
    struct hw_cursor cursor;
    struct hw_seg last; /* the last segment that was issued; empty if none was */
    char read_back;
};

/* The other end of a connection. */
struct ucx_peer {
    uint64_t cookie;
    uint32_t slot;
    void *address; /* of its worker; NULL until its hello has come */
    size_t address_length;
    bool probes; /* we have asked it to try our listener, and wait for the answer */
    int64_t woken_at;
};

/* A test connection to the peer's UCX listener. See probe.c. */
struct ucx_probe {
    int fd; /* -1 unless it is under way */
    struct nt_address to;
    int64_t deadline;
};

struct ucx_conn {
    struct hw_conn *core; /* NULL once core has freed it; UCX may still hold its buffers */
    struct ucx_worker *worker;
    struct hw_index_node in_worker;
    struct hw_index_node in_retired; /* with `retired` */
    ucp_ep_h ep;
    uint64_t cookie; /* with `slot`, what the peer's messages must carry */
    uint32_t slot;
    uint64_t serial; /* how many endpoints the target had made to the initiator before this one */
    struct ucx_peer peer;
    struct ucx_probe probe;
    unsigned requests;
    bool closed; /* core has closed it, and is not woken any more */
    bool retired;
    bool endpoint_failed;
    bool flushing;
    bool has_received;  /* a message has come, so the peer's wireup is done */
    int64_t held_until; /* once retired: when to stop waiting for that message */
    atomic_bool broken;
    bool reported; /* core has been told that it is broken */
    int status;    /* why it is broken; `error` has the text */
    char error[256];
    struct ucx_transports transports;
    struct hw_lane rma_lane;
    struct hw_lane staged_lane;
    struct ucx_pipe pipe;
    struct ucx_inflight inflight[UCX_DEPTH];
    unsigned first_inflight;
    unsigned inflight_count;
    bool moved; /* a put or get has completed since core last heard */
};

/* Adds `amount` to one of the engine's metrics. Thread-safe. */
static inline void ucx_count(struct ucx_engine *ucx, enum ucx_counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&ucx->counters[counter], amount, memory_order_relaxed);
}

/* Takes the worker's lock, and marks the thread as inside UCX (see hw_ucx_enter()). */
static inline void ucx_lock(struct ucx_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    hw_ucx_enter();
}

/* Undoes ucx_lock(). */
static inline void ucx_unlock(struct ucx_worker *worker)
{
    hw_ucx_leave();
    pthread_mutex_unlock(&worker->lock);
}

/*
 * Sets when hw_ucx_reap() next looks at a retired connection; 0 means at once. It does nothing to
 * any other connection. The caller holds the worker's lock.
 */
static inline void ucx_reap_at(struct ucx_conn *conn, int64_t time)
{
    if (!conn->retired)
        return;
    hw_index_remove(&conn->worker->retired, &conn->in_retired);
    hw_index_add(&conn->worker->retired, &conn->in_retired, (uint64_t)time, conn->slot);
}

#define UCX_FOR_EACH_CONTEXT(context, ucx)                                                         \
    for (struct ucx_context * (context) = (ucx)->contexts; (context); (context) = (context)->older)

/* ---- devices.c ---- */

/*
 * Lists the devices that UCX gets for one peer: the RDMA ports that are up, and with `tcp` one
 * interface. `own` is the address of our end of the link, or NULL. Needs no lock. Returns a status;
 * without `tcp`, that is HAUL_ENOPATH if the list would be empty.
 */
int hw_ucx_devices_choose(const struct hw_options *options, const struct nt_address *own, bool tcp,
                          struct ucx_devices *out);

/* ---- context.c ---- */

/* Finds the context that has these devices, or opens it. Takes `start_lock`. Returns a status. */
int hw_ucx_context_get(struct ucx_engine *ucx, const struct ucx_devices *devices,
                       struct ucx_context **out);

/* ---- packed.c ---- */

/*
 * Creates the generic datatype through which UCX copies a chunk into its own buffer. Needs no lock.
 * Returns a status.
 */
int hw_ucx_packed_create(ucp_datatype_t *type);

/* ---- worker.c ---- */

/*
 * Finds the context's worker for outgoing (`initiator`) or incoming connections, or creates it.
 * Takes `start_lock`. Returns a status.
 */
int hw_ucx_worker_get(struct ucx_context *context, bool initiator, struct ucx_worker **out);

/*
 * Closes the worker's endpoints, and frees it with its retired connections. Takes the worker's
 * lock.
 */
void hw_ucx_worker_destroy(struct ucx_worker *worker);

/*
 * Calls ucp_worker_progress() and frees finished connections; a quiet worker skips most calls.
 * Takes the worker's lock. Returns true if it did any work.
 */
bool hw_ucx_worker_progress(struct ucx_worker *worker);

/*
 * Arms the worker's event descriptor. Takes the worker's lock. Returns for how many nanoseconds the
 * caller may sleep, which is 0 if there is work.
 */
int64_t hw_ucx_worker_arm(struct ucx_worker *worker);

/* ---- mem.c ---- */

/* Registers a range with ucp_mem_map(). Takes `memory_lock`. Returns a status. */
int hw_ucx_map(struct ucx_context *context, void *address, size_t length, ucs_memory_type_t type,
               ucp_mem_h *memh);

/* Undoes hw_ucx_map(). Takes `memory_lock`. */
void hw_ucx_unmap(struct ucx_context *context, ucp_mem_h memh);

/* Returns the region's registration in this context, or NULL if it has none yet. Needs no lock. */
const struct ucx_registration *hw_ucx_mem_find(struct ucx_mem *mem,
                                               const struct ucx_context *context);

/*
 * Finds the region's registration in this context, or registers it and packs its rkey. It may take
 * `memory_lock`. Returns a status.
 */
int hw_ucx_mem_get(struct ucx_mem *mem, struct ucx_context *context,
                   const struct ucx_registration **out);

/*
 * Implements mem_register(): registers the region in each context that has used the rma lane. It
 * may take `memory_lock`. Returns a status.
 */
int hw_ucx_mem_register(struct hw_engine *engine, const struct hw_extent *region, void **out);

/*
 * Implements mem_deregister(): unmaps the region in every context, and frees it. Takes
 * `memory_lock`.
 */
void hw_ucx_mem_deregister(struct hw_engine *engine, void *priv);

/* ---- probe.c ---- */

/*
 * Starts a non-blocking test connection to `to`, in place of any earlier one. The caller holds the
 * connection's lock. Returns a status.
 */
int hw_ucx_probe_start(struct ucx_conn *conn, const struct nt_address *to);

/*
 * Checks the test connection. The caller holds the connection's lock. Returns HAUL_PENDING while it
 * is under way, HAUL_OK if it was accepted, and HAUL_ENOPATH if it failed or timed out.
 */
int hw_ucx_probe_step(struct ucx_conn *conn);

/* Closes the test connection, if there is one. The caller holds the connection's lock. */
void hw_ucx_probe_stop(struct ucx_conn *conn);

/* ---- hello.c ---- */

/*
 * Sends our worker's address, the connection's cookie and our limits over the link. The caller
 * holds the connection's lock. Returns a status.
 */
int hw_ucx_hello_send(struct ucx_conn *conn);

/*
 * Handles a message from the peer's engine, and creates the endpoint once the handshake allows it.
 * The caller holds the connection's lock. It may take the worker's lock. Returns a status.
 */
int hw_ucx_hello_take(struct ucx_conn *conn, struct hw_reader *in);

/*
 * Continues a handshake that waits for our test connection. The caller holds the connection's lock.
 * Returns HAUL_PENDING if that has not ended, else a status.
 */
int hw_ucx_hello_step(struct ucx_conn *conn);

/* ---- wake.c ---- */

/*
 * Wakes the peer over the link after a send, if the transport raises no events. It does so at most
 * once a millisecond. The caller holds the connection's lock, but not the worker's.
 */
void hw_ucx_wake_peer(struct ucx_conn *conn);

/* Handles the peer's UCX_WAKE: has the worker polled soon. Takes the worker's lock. */
void hw_ucx_on_wake(struct ucx_worker *worker);

/* ---- conn.c ---- */

/*
 * Implements conn_open(): chooses the devices and the worker, and on the initiator sends the hello.
 * The caller holds the connection's lock. Returns a status.
 */
int hw_ucx_conn_open(struct hw_conn *core);

/*
 * Implements conn_message(): continues the handshake. The caller holds the connection's lock.
 * Returns a status.
 */
int hw_ucx_conn_message(struct hw_conn *core, const struct hw_msg *message);

/*
 * Implements conn_progress(): finishes opening, advances the rma lane, and reports a broken
 * connection to core. The caller holds the connection's lock. Returns true if it did any work.
 */
bool hw_ucx_conn_progress(struct hw_conn *core);

/*
 * Implements conn_arm(). The caller holds the connection's lock. Returns 0 if work is ready, the
 * time left of a test connection, or HW_SLEEP_FOREVER.
 */
int64_t hw_ucx_conn_arm(struct hw_conn *core);

/*
 * Implements conn_idle(): frees the worker's unused chunks. The caller holds the connection's lock.
 * Takes the worker's lock.
 */
void hw_ucx_conn_idle(struct hw_conn *core);

/*
 * Implements conn_close(): force-closes the endpoint if puts or gets are in flight. The caller
 * holds the connection's lock. Returns HAUL_PENDING while UCX may touch the user's memory.
 */
int hw_ucx_conn_close(struct hw_conn *core);

/*
 * Implements conn_free(): retires the connection, which hw_ucx_reap() frees once UCX is done with
 * it. The caller holds the connection's lock. Takes the worker's lock.
 */
void hw_ucx_conn_free(struct hw_conn *core);

/* ---- transports.c ---- */

/*
 * Finds out which transports UCX chose for an endpoint, and whether the rma lane can use them. The
 * caller holds the worker's lock. Returns a status.
 */
int hw_ucx_transports_find(ucp_ep_h ep, struct ucx_transports *transports);

/*
 * Fills in `transports` from `text`, the output of ucp_ep_print_info(). `protocols` says that UCX
 * picks a protocol for each message size (UCX_PROTO_ENABLE). Needs no lock.
 */
void hw_ucx_transports_parse(const char *text, bool protocols, struct ucx_transports *transports);

/* ---- endpoint.c ---- */

/*
 * Gives the connection a number that no other of its worker has, and adds it to the worker's index.
 * The caller holds the worker's lock.
 */
void hw_ucx_slot_take(struct ucx_conn *conn);

/*
 * Creates the connection's endpoint to the peer's worker. The caller holds the worker's lock.
 * Returns a status, which is HAUL_ENOPATH if UCX cannot reach the peer.
 */
int hw_ucx_endpoint_open(struct ucx_conn *conn);

/*
 * Closes the endpoint, if there is one. With `force` it does so at once, and drops what is in
 * flight. Without, it starts a flush, and closes only if that has nothing to wait for. The caller
 * holds the worker's lock.
 */
void hw_ucx_endpoint_close(struct ucx_conn *conn, bool force);

/*
 * Wakes a thread that sleeps on the worker, so that it polls and arms again. Call it after giving
 * UCX new work. The caller holds the worker's lock.
 */
void hw_ucx_worker_signal(struct ucx_worker *worker);

/*
 * Marks the connection as broken, with `status` and hw_error() as the reason. Only the first
 * failure counts. The caller holds the worker's lock.
 */
void hw_ucx_conn_set_error(struct ucx_conn *conn, int status);

/*
 * Takes the result of a ucp_*_nbx() call: counts a request, or breaks the connection on an error.
 * The caller holds the worker's lock. Returns true if the request's callback is still to come.
 */
bool hw_ucx_request_started(struct ucx_conn *conn, ucs_status_ptr_t request);

/*
 * Frees a completed request, and wakes the connection or breaks it. Each callback that
 * hw_ucx_request_started() announced must call it. The caller holds the worker's lock.
 */
void hw_ucx_request_finished(struct ucx_conn *conn, void *request, ucs_status_t status);

/* ---- reap.c ---- */

/*
 * Hands a connection that core has freed over to hw_ucx_reap(). The caller holds the worker's lock.
 */
void hw_ucx_retire(struct ucx_conn *conn);

/*
 * Flushes and closes the endpoints of retired connections, and frees those that UCX is done with.
 * The caller holds the worker's lock.
 */
void hw_ucx_reap(struct ucx_worker *worker);

/* Frees a connection that has no endpoint, and its chunks. The caller holds the worker's lock. */
void hw_ucx_conn_destroy(struct ucx_conn *conn);

/* ---- chunk.c ---- */

/*
 * Takes an empty chunk from the worker's pool, or maps a new one. The caller holds the worker's
 * lock. Returns NULL without memory.
 */
struct ucx_chunk *hw_ucx_chunk_get(struct ucx_worker *worker);

/*
 * Returns a chunk to the pool, or unmaps it if the pool is full. Ignores NULL. The caller holds the
 * worker's lock.
 */
void hw_ucx_chunk_put(struct ucx_worker *worker, struct ucx_chunk *chunk);

/* Unmaps all chunks in the pool. The caller holds the worker's lock. */
void hw_ucx_chunk_trim(struct ucx_worker *worker);

/* ---- pipe.c and receive.c ---- */

/* The operations of the lane "staged". */
extern const struct hw_pipe_ops hw_ucx_pipe_ops;

/*
 * Tells the peer how much of its stream we have consumed, once a quarter of the window is
 * unreported. With `first` it always sends, which makes UCX do its wireup. The caller holds the
 * worker's lock.
 */
void hw_ucx_pipe_report(struct ucx_conn *conn, bool first);

/*
 * The active message handler, whose `arg` is the worker. It copies the payload into its
 * connection's stream, and drops a message that is for no live connection. UCX calls it under the
 * worker's lock. Always returns UCS_OK.
 */
ucs_status_t hw_ucx_receive(void *arg, const void *raw_header, size_t header_length, void *data,
                            size_t length, const ucp_am_recv_param_t *param);

/*
 * Discards everything that the connection has received and core has not read. The caller holds the
 * worker's lock.
 */
void hw_ucx_receive_clear(struct ucx_conn *conn);

/* ---- rma.c ---- */

/* The operations of the lane "rma". */
extern const struct hw_direct_ops hw_ucx_rma_ops;

/*
 * Issues more puts and gets, and ends the batches that are complete. The caller holds the
 * connection's lock. Takes the worker's lock. Returns true if it did any work.
 */
bool hw_ucx_rma_progress(struct ucx_conn *conn);

/* Returns true if hw_ucx_rma_progress() has something to do. The caller holds the worker's lock. */
bool hw_ucx_rma_ready(struct ucx_conn *conn);

/*
 * Returns true while a put or a get may still touch the user's memory. The caller holds the
 * worker's lock.
 */
bool hw_ucx_rma_busy(struct ucx_conn *conn);

#endif
