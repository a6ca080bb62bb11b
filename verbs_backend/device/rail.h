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
/* From this many queue pairs on, an agent makes only those without which a transfer suffers. */
#define HV_QP_SOFT_LIMIT 1024

/* The best first. The values are on the wire. InfiniBand's GIDs count as link-local. */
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

/* A queue pair, with its CQ slot at a completion queue. */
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

    /* These stay as they are while the rail has a queue pair, and under the engine's `device_lock`.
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
    unsigned group; /* how many spares were made last time */

    _Alignas(HW_CACHE_LINE) _Atomic uint64_t counters[HV_COUNTERS];
};

/* A value from one of our options, or from what the site told UCX. -1 stands for auto. */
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
        preferred_rails; /* the rails near the latest GPU region, else the largest region */

    /* Shared while a device is called, except for a queue pair; exclusive to open or close it. */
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

static inline void hv_count(struct hv_rail *rail, enum hv_counter counter, uint64_t amount)
{
    atomic_fetch_add_explicit(&rail->counters[counter], amount, memory_order_relaxed);
}

static inline bool hv_has(uint32_t set, unsigned index)
{
    return set >> index & 1;
}

static inline bool hv_has_many_qps(const struct hv_engine *engine)
{
    return atomic_load_explicit(&engine->qp_count, memory_order_relaxed) >= HV_QP_SOFT_LIMIT;
}

/* settings.c */
void hv_settings_read(struct hv_engine *engine);
/* UCX's list of devices, or NULL. */
const char *hv_ucx_net_devices(void);
struct hv_setting hv_traffic_class(const struct hv_rail *rail, bool ethernet);

/* address.c */
/* Reads the port's state and chooses its GIDs. It also updates `rail->seen`. */
int hv_rail_query(struct hv_rail *rail, struct hv_port *port);
struct hv_port hv_rail_seen(struct hv_rail *rail);
/* Chooses the partition key, and finds its place in the port's table. */
int hv_rail_pkey(const struct hv_rail *rail, const struct hv_port *port, uint16_t *index,
                 uint16_t *pkey);
double hv_port_gbit(const struct ibv_port_attr *attr);
void hv_address_put(struct hw_writer *out, const struct hv_address *address);
void hv_address_get(struct hw_reader *in, struct hv_address *address);
/* The best family that both have, or -1. */
int hv_address_family(const struct hv_address *a, const struct hv_address *b);
/* How many of the 128 leading bits their GIDs of that family share. */
unsigned hv_address_prefix(const struct hv_address *a, const struct hv_address *b, int family);

/* rail.c */
/* Opens the rail's device, which leaves the rail inactive. */
int hv_rail_open(struct hv_rail *rail, struct ibv_device *device);
void hv_rail_close(struct hv_rail *rail);
/* Fails, and notes the reason, if the port as it was last seen should stay inactive. */
int hv_rail_check(struct hv_rail *rail, double fastest_gbit);
uint32_t hv_rails_live(const struct hv_engine *engine);
/* Those of the rails in `among` that are nearest to `place`. */
uint32_t hv_rails_near(const struct hv_engine *engine, const struct hw_place *place,
                       uint32_t among);

/* discover.c */
int hv_rails_open(struct hv_engine *engine);
void hv_rails_close(struct hv_engine *engine);

/* port_monitor.c */
int hv_port_monitor_start(struct hv_engine *engine);
void hv_port_monitor_stop(struct hv_engine *engine);

/* report.c */
void hv_describe(struct hw_engine *core, const struct hw_facts *facts);
void hv_metrics(struct hw_engine *core, hw_metric_fn fn, void *arg);

#endif
