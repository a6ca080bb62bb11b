/* The engine and its rails. A rail is one port of a NIC. */
#ifndef HV_RAIL_H
#define HV_RAIL_H

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "plugin/base/error.h"
#include "plugin/base/util.h"
#include "plugin/base/wire.h"
#include "plugin/base/workqueue.h"
#include "plugin/topo/topo.h"
#include "verbs_backend/device/api.h"
#include "verbs_backend/options.h"

#define HV_MAX_RAILS 32 /* a set of rails is a uint32_t */
#define HV_MAX_SGE 6    /* keeps a work request within two cache lines */
#define HV_MAX_GROUP 16
#define HV_MIN_MESSAGE (512 * HW_KIB) /* a port must carry messages this long */
#define HV_REASON_SIZE 256
#define HV_SOFTWARE_VENDOR 0xffffff /* what Soft-RoCE reports */
/* From this many queue pairs on, an agent creates only those that a transfer cannot do without. */
#define HV_QP_SOFT_LIMIT 1024

/*
 * The kinds of GID, in order of preference. The values are on the wire. InfiniBand's GIDs count as
 * link-local.
 */
enum hv_family { HV_IPV4, HV_IPV6, HV_LINK_LOCAL, HV_FAMILIES };

/* How a port is reached. */
struct hv_address {
    bool ethernet;
    uint8_t families;               /* a bit for each valid entry of `gids` */
    uint8_t position;               /* among its host's ports, by PCI address */
    uint8_t gid_index[HV_FAMILIES]; /* own ports only */
    union ibv_gid gids[HV_FAMILIES];
};

/* What a port was like when it was last read. */
struct hv_port {
    struct ibv_port_attr attr;
    struct hv_address address;
};

enum hv_counter {
    HV_WORK_REQUESTS,
    HV_DOORBELLS,
    HV_COMPLETIONS,
    HV_BYTES,
    HV_ERRORS,
    HV_RETRIES,
    HV_COUNTERS
};

/* A queue pair, and its slot in a shared completion queue (see qp/cq.h). */
struct hv_queues {
    struct ibv_qp *qp;
    struct hv_cq *cq;
    unsigned cq_slot;
    uint32_t max_inline;
};

/* Only the port monitor's thread changes it, once the engine is open. */
enum hv_rail_state {
    HV_RAIL_CLOSED,   /* its device has failed, and does not open yet */
    HV_RAIL_INACTIVE, /* open, but down or slow: no memory is registered with it */
    HV_RAIL_LIVE,
    HV_RAIL_FAILED, /* its device has failed; its queue pairs are being destroyed */
};

struct hv_rail {
    struct hv_engine *engine;
    unsigned index;
    uint8_t port;
    uint8_t position;
    char device_name[IBV_SYSFS_NAME_MAX];
    char name[IBV_SYSFS_NAME_MAX + 8];
    struct hw_place place;

    /*
     * The open device. It does not change while the rail has a queue pair, or under `device_lock`.
     */
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *comp_channel;
    struct ibv_device_attr device;
    unsigned max_sge; /* for writes and reads alike */

    pthread_mutex_t lock; /* for this group */
    _Atomic enum hv_rail_state state;
    unsigned generation; /* how often it has become live; keys last for one generation */
    struct hv_port seen;
    char unused[HV_REASON_SIZE]; /* why it is not live */
    struct hw_workqueue workers; /* for slow calls on queue pairs; see qp/worker.c */
    unsigned connecting;         /* workers that may be waiting for a peer's address to resolve */
    LIST_HEAD(, hv_qp) qps;
    LIST_HEAD(, hv_cq) cqs;

    pthread_mutex_t spares_lock; /* held over slow calls; spares.c explains the rest */
    struct hv_queues spares[HV_MAX_GROUP];
    unsigned spare_count;
    unsigned group; /* how many spare queue pairs the last refill created */

    _Alignas(HW_CACHE_LINE) _Atomic uint64_t counters[HV_COUNTERS];
};

/* A setting from one of our options or a UCX_* variable, and which one. -1 stands for auto. */
struct hv_setting {
    int value;
    char source[48];
};

struct hv_engine {
    struct hw_engine *core;
    struct hv_rail *rails[HV_MAX_RAILS];
    unsigned rail_count;
    char sysfs[IBV_SYSFS_PATH_MAX];
    char devices_source[48];
    bool named; /* the devices were asked for by name, so none is left out as down or slow */
    struct hv_setting gid_index, traffic_class, service_level, pkey;
    uint8_t ack_timeout;
    int qps; /* -1 for auto */
    enum hv_signal_mode signal_mode;
    uint64_t max_mr;
    uint64_t ring_size;
    int64_t listened_at; /* when progress() last found the completion channels empty, or 0 */

    atomic_uint qp_count;
    atomic_uint activations; /* how often a rail has become live since the start */
    atomic_bool has_partial; /* some memory lacks a live rail, or has failed in use */
    _Atomic uint32_t
        /*
         * The rails to try first: those near the latest GPU region, else near the largest region.
         */
        preferred_rails;

    /*
     * Held shared while memory is registered or a port is described, and exclusively while a rail's
     * device is opened or closed or the rail becomes live. Calls on queue pairs do not take it.
     */
    pthread_rwlock_t device_lock;
    pthread_mutex_t lock; /* for this group */
    LIST_HEAD(, hv_mem) mems;
    LIST_HEAD(, hv_conn) conns;
    TAILQ_HEAD(, hv_buffer) buffers;
    uint64_t preferred_weight;
    uint64_t far_gpus; /* a bit for each GPU that the log has called far from every NIC */

    pthread_t port_monitor;
    int wake_fd; /* an eventfd that wakes the port monitor */
    atomic_bool stopping;
};

/* Adds `amount` to one of the rail's metrics. Thread-safe. */
static inline void hv_count(struct hv_rail *rail, enum hv_counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&rail->counters[counter], amount, memory_order_relaxed);
}

/* Returns true if bit `index` of a set of rails, or another mask, is set. */
static inline bool hv_has(uint32_t set, unsigned index)
{
    return set >> index & 1;
}

/* Returns true if the agent has reached HV_QP_SOFT_LIMIT. Thread-safe. */
static inline bool hv_has_many_qps(const struct hv_engine *engine)
{
    return atomic_load_explicit(&engine->qp_count, memory_order_relaxed) >= HV_QP_SOFT_LIMIT;
}

/* ---- settings.c ---- */

/*
 * Reads the GID index, traffic class, service level and partition key from the options, or else
 * from UCX's variables. Called once, while the engine opens.
 */
void hv_settings_read(struct hv_engine *engine);

/* Returns the value of UCX_NET_DEVICES, or NULL. */
const char *hv_ucx_net_devices(void);

/*
 * Returns the traffic class for a rail: the configured one, else on RoCE the port's global class or
 * UCX's default, else 0. Needs no lock.
 */
struct hv_setting hv_traffic_class(const struct hv_rail *rail, bool ethernet);

/* ---- address.c ---- */

/*
 * Reads the port's state from the device and chooses its GIDs. Stores them in `*port` and in
 * `rail->seen`. Takes the rail's lock. Returns a status.
 */
int hv_rail_query(struct hv_rail *rail, struct hv_port *port);

/* Returns the port as hv_rail_query() last read it. Takes the rail's lock. */
struct hv_port hv_rail_seen(struct hv_rail *rail);

/*
 * Chooses the partition key, and stores it with its index in the port's table. Needs no lock.
 * Returns HAUL_OK, or HAUL_ENOPATH if the port has no key that fits.
 */
int hv_rail_pkey(const struct hv_rail *rail, const struct hv_port *port, uint16_t *index,
                 uint16_t *pkey);

/* Returns a port's speed in Gbit/s. */
double hv_port_gbit(const struct ibv_port_attr *attr);

/* Encodes a port's link layer and GIDs for the peer. */
void hv_address_put(struct hw_writer *out, const struct hv_address *address);

/* Decodes what hv_address_put() wrote. The caller checks `in->bad`. */
void hv_address_get(struct hw_reader *in, struct hv_address *address);

/* Returns the preferred hv_family in which both ports have a GID, or -1. */
int hv_address_family(const struct hv_address *a, const struct hv_address *b);

/* Returns how many leading bits, up to 128, the two ports' GIDs of that family share. */
unsigned hv_address_prefix(const struct hv_address *a, const struct hv_address *b, int family);

/* ---- rail.c ---- */

/*
 * Opens the rail's device, with a protection domain and a completion channel, and leaves the rail
 * inactive. The engine is still opening, or the caller holds `device_lock` exclusively. Returns a
 * status.
 */
int hv_rail_open(struct hv_rail *rail, struct ibv_device *device);

/*
 * Closes whatever hv_rail_open() opened. The rail has no queue pair and no registered memory. The
 * engine is opening or closing, or the caller holds `device_lock` exclusively.
 */
void hv_rail_close(struct hv_rail *rail);

/*
 * Checks whether the port, as last seen, is fit for use beside a NIC of `fastest_gbit`. Takes the
 * rail's lock. Returns HAUL_OK, or an error whose reason it also stores in `rail->unused`.
 */
int hv_rail_check(struct hv_rail *rail, double fastest_gbit);

/* Returns the set of rails that are live. Needs no lock. */
uint32_t hv_rails_live(const struct hv_engine *engine);

/* Returns the subset of the rails in `among` that is nearest to `place`. Needs no lock. */
uint32_t hv_rails_near(const struct hv_engine *engine, const struct hw_place *place,
                       uint32_t among);

/* ---- discover.c ---- */

/*
 * Finds the machine's RDMA ports, and opens a rail for each that the options choose. Called once,
 * while the engine opens. Returns a status, which is HAUL_ENOPATH if none can ever be used.
 */
int hv_rails_open(struct hv_engine *engine);

/* Closes and frees all rails. The port monitor must not be running. */
void hv_rails_close(struct hv_engine *engine);

/* ---- port_monitor.c ---- */

/* Starts the port monitor's thread, once the rails are open. Returns a status. */
int hv_port_monitor_start(struct hv_engine *engine);

/* Stops the port monitor's thread, and waits for it. The caller holds no lock. */
void hv_port_monitor_stop(struct hv_engine *engine);

/* ---- report.c ---- */

/* Implements describe(): reports each rail's state and settings. Takes `device_lock` shared. */
void hv_describe(struct hw_engine *core, const struct hw_facts *facts);

/* Implements metrics(): reports each rail's counters. Needs no lock. */
void hv_metrics(struct hw_engine *core, hw_metric_fn fn, void *arg);

#endif
