/*
 * The UCX engine. It has a context for each choice of devices that a peer has needed. A context
 * serves two workers: one for the connections that this agent opens, one for those that it accepts.
 * UCX pairs endpoints by the order in which two workers create them, so on a single worker two
 * agents that connect at once would get each other's crossed.
 *
 * Lock order: core's connection lock, a worker's lock, the lock for memory. UCX's callbacks run
 * with the worker's lock, for any of its connections: they only record, and wake the connection.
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

/* How many endpoints a worker has ever made to one peer. UCX never forgets that, so nor may we. */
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
    bool eventless;         /* it has had a connection whose messages leave `fd` quiet */
    atomic_bool needs_poll; /* something happened since it was last polled */
    int64_t active_at;
    int64_t polled_at;
    uint64_t requests;     /* that UCX has yet to complete, but for retired connections */
    struct hw_index conns; /* every connection that is not yet freed, by its slot */
    uint32_t next_slot;
    /* Those that core has freed and UCX still holds, by when each must be looked at again. */
    struct hw_index retired;
    struct hw_index ep_counts;
    struct ucx_chunk *spare; /* a list of unused chunks */
    unsigned spare_count;
};

struct ucx_devices {
    char list[2048];           /* as in UCX_NET_DEVICES */
    struct nt_address address; /* of the interface in it, loopback aside. UCX reads it only once */
};

struct ucx_context {
    struct ucx_engine *ucx;
    struct ucx_context *older;
    struct ucx_devices devices;
    ucp_context_h handle;
    struct ucx_worker *_Atomic workers[2]; /* by hw_conn.initiator; made on first use */
    uint64_t max_message;                  /* the longest payload that we can receive */
    char transports[900];
    bool has_rdma;        /* one of them runs on an RDMA port */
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
    bool eventless;     /* they wake nobody: EFA */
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

/*
 * A batch issues its puts or gets. Puts are then flushed, and at the finish one byte is read back.
 */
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

static inline void ucx_count(struct ucx_engine *ucx, enum ucx_counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&ucx->counters[counter], amount, memory_order_relaxed);
}

static inline void ucx_lock(struct ucx_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    hw_ucx_enter();
}

static inline void ucx_unlock(struct ucx_worker *worker)
{
    hw_ucx_leave();
    pthread_mutex_unlock(&worker->lock);
}

/* If the connection is retired, sets when hw_ucx_reap() next looks at it. Any news makes it 0. */
static inline void ucx_reap_at(struct ucx_conn *conn, int64_t time)
{
    if (!conn->retired)
        return;
    hw_index_remove(&conn->worker->retired, &conn->in_retired);
    hw_index_add(&conn->worker->retired, &conn->in_retired, (uint64_t)time, conn->slot);
}

#define UCX_FOR_EACH_CONTEXT(context, ucx)                                                         \
    for (struct ucx_context * (context) = (ucx)->contexts; (context); (context) = (context)->older)

/*
 * devices.c. Chooses the RDMA ports that are up, and with `tcp` an interface too. `own` is our end
 * of the link, or NULL. Without `tcp` it fails with HAUL_ENOPATH where the list would be empty.
 */
int hw_ucx_devices_choose(const struct hw_options *options, const struct nt_address *own, bool tcp,
                          struct ucx_devices *out);

/* context.c. Finds the context with these devices, or opens it. */
int hw_ucx_context_get(struct ucx_engine *ucx, const struct ucx_devices *devices,
                       struct ucx_context **out);
int hw_ucx_packed_create(ucp_datatype_t *type);

/* worker.c. These take the worker's lock themselves. */
int hw_ucx_worker_get(struct ucx_context *context, bool initiator, struct ucx_worker **out);
void hw_ucx_worker_destroy(struct ucx_worker *worker);
bool hw_ucx_worker_progress(struct ucx_worker *worker);
int64_t hw_ucx_worker_arm(struct ucx_worker *worker);

/* mem.c */
int hw_ucx_map(struct ucx_context *context, void *address, size_t length, ucs_memory_type_t type,
               ucp_mem_h *memh);
void hw_ucx_unmap(struct ucx_context *context, ucp_mem_h memh);
/* The region's registration in this context, or NULL. The second makes it if need be. */
const struct ucx_registration *hw_ucx_mem_find(struct ucx_mem *mem,
                                               const struct ucx_context *context);
int hw_ucx_mem_get(struct ucx_mem *mem, struct ucx_context *context,
                   const struct ucx_registration **out);
int hw_ucx_mem_register(struct hw_engine *engine, const struct hw_extent *region, void **out);
void hw_ucx_mem_deregister(struct hw_engine *engine, void *priv);

/* probe.c. The step returns HAUL_PENDING until the address has accepted, or has failed to. */
int hw_ucx_probe_start(struct ucx_conn *conn, const struct nt_address *to);
int hw_ucx_probe_step(struct ucx_conn *conn);
void hw_ucx_probe_stop(struct ucx_conn *conn);

/* hello.c */
int hw_ucx_hello_send(struct ucx_conn *conn);
int hw_ucx_hello_take(struct ucx_conn *conn, struct hw_reader *in);
/* Goes on while a probe is under way. HAUL_PENDING if nothing has changed. */
int hw_ucx_hello_step(struct ucx_conn *conn);

/* wake.c. Call the first after sending, without the worker's lock. */
void hw_ucx_wake_peer(struct ucx_conn *conn);
void hw_ucx_on_wake(struct ucx_worker *worker);

/* conn.c */
int hw_ucx_conn_open(struct hw_conn *core);
int hw_ucx_conn_message(struct hw_conn *core, const struct hw_msg *message);
bool hw_ucx_conn_progress(struct hw_conn *core);
int64_t hw_ucx_conn_arm(struct hw_conn *core);
void hw_ucx_conn_idle(struct hw_conn *core);
int hw_ucx_conn_close(struct hw_conn *core);
void hw_ucx_conn_free(struct hw_conn *core);

/* transports.c */
int hw_ucx_transports_find(ucp_ep_h ep, struct ucx_transports *transports);
/* `text` is what ucp_ep_print_info() wrote. `protocols`: UCX picks a protocol for each size. */
void hw_ucx_transports_parse(const char *text, bool protocols, struct ucx_transports *transports);

/* The functions below need the worker's lock. */

/* endpoint.c */
/* Gives it a slot that no other connection of its worker has. */
void hw_ucx_slot_take(struct ucx_conn *conn);
int hw_ucx_endpoint_open(struct ucx_conn *conn);
/*
 * Starts a flush, and closes only if none is needed. With `force` it closes at once, and drops what
 * is under way.
 */
void hw_ucx_endpoint_close(struct ucx_conn *conn, bool force);
/* Call it after giving UCX new work: whoever sleeps on the worker wakes and arms it again. */
void hw_ucx_worker_signal(struct ucx_worker *worker);
/* Marks the connection as broken, with hw_error() as the reason. Only the first failure counts. */
void hw_ucx_conn_set_error(struct ucx_conn *conn, int status);
/* Accounts for what a call to UCX returned. True if its callback is still to come. */
bool hw_ucx_request_started(struct ucx_conn *conn, ucs_status_ptr_t request);
/* Each callback that hw_ucx_request_started() has announced calls this. */
void hw_ucx_request_finished(struct ucx_conn *conn, void *request, ucs_status_t status);

/* reap.c */
/* Takes over a connection that core has freed. */
void hw_ucx_retire(struct ucx_conn *conn);
/* Frees the connections that UCX is done with. */
void hw_ucx_reap(struct ucx_worker *worker);
void hw_ucx_conn_destroy(struct ucx_conn *conn);

/* chunk.c */
struct ucx_chunk *hw_ucx_chunk_get(struct ucx_worker *worker);
void hw_ucx_chunk_put(struct ucx_worker *worker, struct ucx_chunk *chunk);
void hw_ucx_chunk_trim(struct ucx_worker *worker);

/* pipe.c and receive.c */
extern const struct hw_pipe_ops hw_ucx_pipe_ops;
/* Tells the peer how much was consumed, if that is due or this is the `first` message. */
void hw_ucx_pipe_report(struct ucx_conn *conn, bool first);
ucs_status_t hw_ucx_receive(void *arg, const void *raw_header, size_t header_length, void *data,
                            size_t length, const ucp_am_recv_param_t *param);
void hw_ucx_receive_clear(struct ucx_conn *conn);

/* rma.c */
extern const struct hw_direct_ops hw_ucx_rma_ops;
/* Takes the lock itself, and drops it to finish batches. */
bool hw_ucx_rma_progress(struct ucx_conn *conn);
/* Whether hw_ucx_rma_progress() has something to do. */
bool hw_ucx_rma_ready(struct ucx_conn *conn);
/* Whether UCX may still touch the user's memory. */
bool hw_ucx_rma_busy(struct ucx_conn *conn);

#endif
