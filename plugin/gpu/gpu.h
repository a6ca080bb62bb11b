/*
 * What core needs from CUDA. The driver is loaded on first use. Every call is thread-safe and
 * leaves the caller's context as it was. Without CUDA, hw_gpu_locate() finds host memory and the
 * rest fail.
 */
#ifndef HW_GPU_H
#define HW_GPU_H

#include "plugin/base/copy.h"
#include "plugin/base/util.h"
#include "plugin/engine/engine.h"
#include "plugin/gpu/cue_words.h"

/* What lies behind a range of addresses. */
struct hw_gpu_location {
    int device;   /* the GPU that holds it, or -1 for host memory */
    bool movable; /* GPU memory that its owner can unmap, and replace at the same address */
    bool pinned;  /* host memory that a GPU of this process can address */
};

/*
 * Fails if GPU memory does not cover all of the range. It neither loads nor starts a driver that
 * the process has not started.
 */
int hw_gpu_locate(uint64_t address, uint64_t length, struct hw_gpu_location *location);
/* Finds a GPU that can address this host memory, or says why there is none. */
int hw_gpu_pinned(uint64_t address, uint64_t length, int *device);
/*
 * A number, never 0, that changes when other memory is mapped anywhere in a range of GPU memory.
 * Fails if a part is unmapped.
 */
int hw_gpu_identify(int device, uint64_t address, uint64_t length, uint64_t *identity);
/* Reports each GPU, or why there is none. */
void hw_gpu_describe(const struct hw_facts *facts);

/* The default budget: what fills the link that a copy crosses. On the wire it is a large one. */
#define HW_SM_AUTO (HAUL_SM_UNLIMITED - 1)

/* The budget of a copy for which both agents have one. */
static inline uint32_t hw_gpu_combined_budget(uint32_t a, uint32_t b)
{
    return a == HW_SM_AUTO ? b : b == HW_SM_AUTO ? a : (uint32_t)hw_min(a, b);
}

/*
 * A packer is a stream that runs one list of copies at a time, with pinned host memory of its own.
 */
struct hw_gpu_packer;

/* `*bounce` gets `bounce_size` (may be 0) pinned bytes; the address is valid on the GPU too. */
int hw_gpu_packer_get(int device, size_t bounce_size, struct hw_gpu_packer **packer, void **bounce);

/* Copies between scattered GPU memory and one buffer. */
struct hw_gpu_pack_op {
    /* Yields the next pieces, at most `most`; none at the end. No piece is empty. */
    size_t (*next)(struct hw_gpu_pack_op *op, struct hw_piece *pieces, size_t most);
    size_t count; /* an upper bound on the number of pieces */
    /* The scattered memory as the local side of a plan, or NULL. Pages then need no `next`. */
    const struct hw_cursor *cursor;
    uint64_t buffer;
    uint64_t bytes;
    bool gather;         /* copy into the buffer; else out of it */
    bool host_buffer;    /* the buffer is pinned host memory, though not the packer's own */
    bool host_scattered; /* the scattered memory is pinned host memory */
    uint32_t sm_budget;
};

/* Starts the copies and returns; `move` is not needed any more. */
int hw_gpu_packer_start(struct hw_gpu_packer *packer, struct hw_gpu_pack_op *op);
/* HAUL_PENDING while they run. */
int hw_gpu_packer_poll(struct hw_gpu_packer *packer);
/* Gives an idle packer back to a pool; getting one from there is cheap. */
void hw_gpu_packer_put(struct hw_gpu_packer *packer);

/* Reads a counter in GPU memory, and waits for the GPU to do so. */
int hw_gpu_counter_read(int device, uint64_t address, uint64_t *value);

/* A signal adds to a counter in GPU memory, or sets it. Neither call waits. */
struct hw_gpu_signal;

int hw_gpu_signal_start(int device, uint64_t address, uint64_t value, bool add,
                        struct hw_gpu_signal **signal);
/* Any status but HAUL_PENDING frees it. */
int hw_gpu_signal_poll(struct hw_gpu_signal *signal);

/* A watch reads a counter in GPU memory again and again. No call waits. */
struct hw_gpu_watch;

int hw_gpu_watch_open(int device, uint64_t address, struct hw_gpu_watch **watch);
/*
 * HAUL_PENDING until the counter has reached `goal`, or until signals that the GPU is slow to take
 * will bring it there. `*value` gets what is known of it, or UINT64_MAX before the first read.
 */
int hw_gpu_watch_poll(struct hw_gpu_watch *watch, uint64_t goal, uint64_t *value);
/* Frees it. False while the GPU may still read the counter: call it again. */
bool hw_gpu_watch_close(struct hw_gpu_watch *watch);

/* Does stream_mark(): has the program's stream raise a flag after the work that is queued now. */
int hw_gpu_mark_stream(int device, void *stream, haul_mark_t *mark);

/*
 * A hw_gpu_event stands for the work ahead of some of those marks, and for what a CUDA event had
 * recorded at one moment. The caller may record the event again, or destroy it.
 */
struct hw_gpu_event;

/* Makes one. `event` may be NULL. */
int hw_gpu_event_create(void *event, const haul_mark_t *marks, size_t count,
                        struct hw_gpu_event **gpu_event);
/* HAUL_PENDING until that work is done. */
int hw_gpu_event_poll(struct hw_gpu_event *gpu_event);
/* Frees a mark, done or not. Never waits. */
void hw_gpu_event_free(struct hw_gpu_event *gpu_event);

/* A hold is a barrier in the caller's stream, which takes no SM. */
struct hw_gpu_hold;

/* Holds a stream of that GPU. With -1, a default stream is that of the current context. */
int hw_gpu_hold_stream(int device, void *stream, struct hw_gpu_hold **hold);
/*
 * For how many nanoseconds our work on the hold's GPU has stood still, as far as earlier calls have
 * seen. A long time means a deadlock with the held stream. Calls must not overlap each other or the
 * release. It makes no call of the driver.
 */
int64_t hw_gpu_hold_stalled_ns(struct hw_gpu_hold *hold, int64_t now);
/*
 * Lets the stream go on and frees the hold. If it has `failed`, so do the marks behind it. Cannot
 * fail, and makes no call of the driver.
 */
void hw_gpu_hold_release(struct hw_gpu_hold *hold, bool failed);

/* A board is the words that kernels in the program's streams share with the host. */
struct hw_gpu_sync_buffer {
    int device;
    uint64_t on_gpu;
    void *on_host; /* pinned */
};

/* Both parts start as zeros. This call and the next wait for the GPU. */
int hw_gpu_sync_buffer_open(int device, size_t gpu_size, size_t host_size,
                            struct hw_gpu_sync_buffer **sync_buffer);
/* Writes to the part on the GPU; with NULL `data`, zeros. */
int hw_gpu_sync_buffer_write(struct hw_gpu_sync_buffer *sync_buffer, uint64_t offset,
                             const void *data, size_t length);
/* Its memory lasts until the kernels that run now have ended. Never waits, and ignores NULL. */
void hw_gpu_sync_buffer_close(struct hw_gpu_sync_buffer *sync_buffer);
/* While this is on, kernels may spin for the host, so no call is made that waits for them. It
 * nests. */
void hw_gpu_set_kernels_spinning(bool on);

/*
 * A door is a word of a board on the GPU. A kernel adds 1 to it before it touches memory, turns
 * back if it finds a status in the upper half, and subtracts 1 afterwards.
 */
struct hw_gpu_device_guard;

int hw_gpu_device_guard_open(struct hw_gpu_sync_buffer *sync_buffer, uint64_t address,
                             struct hw_gpu_device_guard **guard);
/* Stores the status. Repeat it until it says that no kernel is inside. It never waits. */
bool hw_gpu_device_guard_revoke(struct hw_gpu_device_guard *guard, int status);
/* Ignores NULL. */
void hw_gpu_device_guard_free(struct hw_gpu_device_guard *guard);
/*
 * Whether a GPU's additions to the memory of the GPU with that UUID are known to be atomic there.
 * The second may be hidden from this process. The first call may take a second.
 */
bool hw_gpu_has_atomics(int device, const uint8_t uuid[16]);

/* Fails if the GPU cannot run a cue's kernel. cue_words.h says how a cue uses its board. */
int hw_gpu_cue_check(int device);
/* Has the stream store the number of a round. */
int hw_gpu_cue_begin(const struct hw_gpu_sync_buffer *sync_buffer, void *stream, uint32_t round);
int hw_gpu_cue_launch(const struct hw_gpu_sync_buffer *sync_buffer, void *stream,
                      struct hw_gpu_cue_args args);

struct hw_pass;

/* Runs a pass over weights behind the work that is queued on the stream, and waits for it. */
int hw_gpu_pass(int device, void *stream, const struct hw_pass *pass);
/* Does gpu_alloc(). */
int hw_gpu_allocate(int device, uint64_t length, uint64_t *address);
/* Does gpu_free(). */
int hw_gpu_free(uint64_t address);

/* For how long a caller may sleep between polls of GPU work that it started at `since`. */
static inline int64_t hw_gpu_poll_interval(int64_t since)
{
    int64_t age = hw_now() - since;

    /* Waking up costs as much as moving 100 MB, so short work is polled without a pause. */
    return age < 2 * HW_MS ? 0 : (int64_t)hw_min((uint64_t)age / 32, HW_MS);
}

struct hw_gpu_buffer;

int hw_gpu_rdma_buffer_get(int device, uint64_t size, struct hw_gpu_buffer **buffer,
                           uint64_t *address);
void hw_gpu_rdma_buffer_put(struct hw_gpu_buffer *buffer);
/* Exports GPU memory for a NIC. The range is whole host pages, and the caller closes `*fd`. */
int hw_gpu_dmabuf(int device, uint64_t address, uint64_t length, int *fd);
/* Whether a NIC's finished writes need hw_gpu_rdma_flush() before kernels see them. */
bool hw_gpu_rdma_needs_flush(int device);
/* Fails if they do and the GPU has no such flush. A NIC must then keep off its memory. */
int hw_gpu_rdma_check(int device);
int hw_gpu_rdma_flush(int device);
/* The GPU's PCI address as sysfs spells it, such as "0000:3b:00.0". */
int hw_gpu_pci_address(int device, char out[16]);

/*
 * Each agent joins when it is created, and leaves when it is destroyed. When the last one leaves,
 * pooled memory and streams are freed.
 */
void hw_gpu_ref(void);
void hw_gpu_unref(void);

/*
 * Some ways to let go of memory stall the program's kernels, and so wait until the GPU is idle.
 * This sets, for the process, how long they wait at most; a negative time sets no limit.
 */
void hw_gpu_limit_unmap_delay(int64_t delay_ns);
/* Whether memory of a peer is about to be unmapped, other than by those ways. */
bool hw_gpu_is_unmapping(void);

#endif
