/*
 * Simulated NICs and GPUs, for what Soft-RoCE cannot do. Nothing here shows that a real device
 * works. The NICs define libibverbs's functions: the program `sim` links them with the library's
 * objects, and other programs load them as libibverbs.so.1.
 *
 * The NIC is as late as the rules allow. A write completes at once, but lands only when a read, an
 * atomic or immediate data follows it on its queue pair to the same kind of memory, and then the
 * newest lands first. A read or an atomic whose key has relaxed ordering passes it. A GPU that
 * needs a flush sees nothing before it.
 */
#ifndef V_SIM_H
#define V_SIM_H

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/queue.h>

#pragma GCC visibility push(default)
#include "verbs_backend/device/api.h"
#pragma GCC visibility pop
#include "test/verbs/sim/sysfs.h"

#define SIM_HOSTS 2
#define SIM_NICS (SIM_HOSTS * V_DEVICES) /* host 1's follow host 0's */
#define SIM_FOREIGN 99                   /* an interface of another network namespace */
#define SIM_VENDOR_ERROR 0x51

struct sim_nic {
    char name[8]; /* "" if the host lacks it */
    _Atomic bool down;
    _Atomic bool broken; /* it does not open */
    bool slow;           /* 25 Gbit/s, and not 400 */
    bool refuses_memory; /* of a MiB or more */
    bool misses_gpu;     /* it registers GPU memory, and then cannot reach it */
    int plane;           /* it reaches only the NICs of its plane */
    uint16_t pkeys[4];
    /* With any, it is RoCE, and each address has a GID of version 1 and then one of version 2. */
    const char *addresses[3];
    unsigned foreign; /* a bit for each address that is another network namespace's */
};

struct sim {
    /* Set before the agents that they concern are made. */
    const char *sysfs;
    int host; /* whose NICs the next agent finds */
    struct sim_nic nics[SIM_NICS];
    enum ibv_atomic_cap atomics;
    uint32_t dmabuf_nics; /* a bit for each NIC that takes a dma-buf */
    bool peermem;
    bool gpu_needs_flush;
    bool real_gpu;          /* CUDA is not simulated */
    bool reads_pass_writes; /* breaks RDMA's ordering, to show that the tests notice */
    bool loses_silently; /* what is sent to another plane never completes, not even with an error */
    _Atomic int64_t resolve_us;   /* if not 0, joining another plane fails after this long */
    _Atomic int64_t pin_us;       /* how long registering a MiB or more takes */
    _Atomic bool instant;         /* requests of 4 KiB and more complete without moving a byte */
    _Atomic uint64_t bad_address; /* the local key of a registration that starts here is useless */

    /* Read after the transfers have ended. */
    _Atomic unsigned dmabuf_exports;
    _Atomic unsigned dmabuf_registrations;
    _Atomic unsigned peermem_registrations;
    _Atomic unsigned relaxed_registrations;
    _Atomic unsigned atomic_requests;
    _Atomic unsigned inline_requests;
    _Atomic unsigned requests;
    _Atomic unsigned joined;      /* queue pairs */
    _Atomic unsigned destroyed;   /* queue pairs */
    _Atomic unsigned slow_calls;  /* made by threads other than the engine's own */
    _Atomic unsigned resolving;   /* joins that are waiting now */
    _Atomic unsigned pinning;     /* registrations that are taking `pin_us` now */
    _Atomic bool pinned_together; /* two of them did at once */
    _Atomic int first_pinned;     /* one more than the NIC of the first of them */
    _Atomic int qps;              /* that exist now */
    _Atomic int64_t queue_bytes;  /* that mlx5 would hold for these and the completion queues */
    _Atomic int64_t gpu_buffer_bytes;
    _Atomic uint64_t host_bytes;   /* that NICs and kernels moved from or to host memory */
    _Atomic uint64_t kernel_bytes; /* that kernels moved within a GPU */
    _Atomic uint64_t bytes[SIM_NICS][SIM_NICS]; /* by the requester's NIC, then the other */
    struct ibv_ah_attr last_path;
    uint16_t last_pkey_index;
    unsigned first_used;      /* of the queue pairs that its context made, which was used first */
    cpu_set_t cpus[SIM_NICS]; /* of the thread that made the NIC's queues */
};

extern struct sim sim;

/* Forgets the last case's settings and counts. Both hosts get 8 InfiniBand NICs of one plane. */
void sim_start(enum v_layout layout);
/* From now on the buffer is that GPU's. */
void sim_on_gpu(const struct t_buf *buf, int gpu);
/* From now on the buffer is on that NUMA node. */
void sim_on_node(const struct t_buf *buf, int node);
/* Raises an event wherever this process has the NIC open. A fatal one ends those contexts. */
void sim_event(int nic, enum ibv_event_type type);

/* ---- Between the simulator's files, which hold its lock. ---- */

/* libibverbs.so.1 cannot call the harness. */
#define SIM_CHECK(condition) ((condition) ? (void)0 : sim_fail(__FILE__, __LINE__, #condition))

#define SIM_QPS 16384
#define SIM_CQS 4096
#define SIM_MRS 32768
#define SIM_CQ_SIZE 8192

/* Where some bytes lie. */
struct sim_place {
    pid_t pid;
    int gpu; /* or -1 */
    uint64_t address;
};

struct sim_write {
    struct sim_place to;
    size_t length;
    SLIST_ENTRY(sim_write) entry;
    uint8_t data[];
};

SLIST_HEAD(sim_writes, sim_write);

struct sim_context {
    struct ibv_context ibv;
    struct ibv_device device;
    int nic;
    int events; /* the other end of its async_fd */
    unsigned made;
    bool used;
    LIST_ENTRY(sim_context) entry;
};

struct sim_channel {
    struct ibv_comp_channel ibv;
    int events; /* the other end of its descriptor */
};

/* The next three lie in the fabric. Their pointers hold only in the process `pid`. */
struct sim_mr {
    struct ibv_mr ibv;
    unsigned access;
    int gpu;
    uint64_t shift; /* from its addresses to where the bytes lie in its process */
};

struct sim_cq {
    struct ibv_cq ibv;
    int events; /* its channel's */
    unsigned head, tail;
    unsigned unacknowledged;
    bool armed;
    unsigned raised; /* events that nobody has taken */
    struct sim_entry {
        uint64_t id;
        uint32_t immediate;
        uint32_t qp;       /* its number */
        uint16_t requests; /* of the send queue, which polling the entry frees */
        uint8_t status;
        bool received;
    } entries[SIM_CQ_SIZE];
};

struct sim_qp {
    struct ibv_qp ibv;
    struct ibv_qp_cap cap;
    int nic;
    unsigned cq;
    unsigned ordinal;
    uint32_t peer;
    bool limited; /* a member of its partition */
    bool dead;    /* its device has failed */
    unsigned receives;
    unsigned queued; /* requests in the send queue */
    unsigned silent;
    uint64_t receive_id;
    struct sim_writes held; /* newest first */
};

/* Who has a place in one of the fabric's tables, or 0; and how often it has been taken. */
struct sim_slot {
    pid_t pid;
    uint32_t uses;
};

/* What all processes share that have the same HAUL_TEST_FABRIC, which names an empty file. */
struct sim_fabric {
    pthread_mutex_t lock;
    bool ready;
    struct sim_slot qp_slots[SIM_QPS], cq_slots[SIM_CQS], mr_slots[SIM_MRS];
    struct sim_qp qps[SIM_QPS];
    struct sim_mr mrs[SIM_MRS];
    struct sim_cq cqs[SIM_CQS];
};

extern struct sim_fabric *sim_fabric;
extern pid_t sim_pid;

/* fabric.c */
_Noreturn void sim_fail(const char *file, int line, const char *what);
/* Maps the fabric, and resets `sim`. Without the variable it makes one, which children inherit. */
void sim_reset(const char *sysfs);
/* Takes the fabric's lock, which all processes share. */
void sim_lock(void);
/* Releases the fabric's lock. */
void sim_unlock(void);
/* Takes the first free place. Returns its index, plus `count` for each time that it was taken. */
uint32_t sim_slot_take(struct sim_slot *slots, unsigned count);
/* Copies between that place and this process's host memory. False if its process is gone. */
bool sim_copy(struct sim_place place, void *data, size_t length, bool to_place);
/* Notes a call that takes long on a real device. */
void sim_slow_call(void);

/* device.c */
int sim_nic_of(const struct ibv_context *context);
/* False if the index has no GID. */
bool sim_gid(int nic, unsigned index, struct ibv_gid_entry *entry);
/* The registration that allows this access, or NULL. */
const struct sim_mr *sim_find_mr(const struct sim_qp *qp, uint32_t key, uint64_t address,
                                 uint64_t length, unsigned access);

/* queues.c */
struct sim_qp *sim_find_qp(uint32_t number);
/* Returns the process that has made the queue pair. */
pid_t sim_owner(const struct sim_qp *qp);
/* Fills in the operations that post work requests and poll completions. */
void sim_fill_queue_ops(struct ibv_context_ops *ops);
/* Adds a completion to the queue pair's CQ, and raises an event if that is armed. */
void sim_complete(const struct sim_qp *qp, struct sim_entry entry);

/* wire.c */
int sim_post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);

/* machine.c, or library.c */
/* The GPU of that address in this process, or -1. */
int sim_gpu_of(uint64_t address);
/* Returns how far behind that address of this process its byte lies. */
uint64_t sim_shift_of(uint64_t address);
/* As sim_copy(), within this process. */
void sim_copy_here(struct sim_place place, void *data, size_t length, bool to_place);
/* Keeps a write that the GPU does not see yet. False if it would. */
bool sim_hold_for_flush(struct sim_write *write);

#endif
