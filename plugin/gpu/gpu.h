/*
 * What core and the engines need from CUDA. The driver is loaded on first use. Every function is
 * thread-safe, needs no lock, and leaves the caller's context as it was; calls on one object must
 * not overlap. In a build without CUDA, absent.c defines them all: hw_gpu_locate() then finds host
 * memory, and the others fail or do nothing.
 */
#ifndef HW_GPU_H
#define HW_GPU_H

#include "plugin/base/copy.h"
#include "plugin/base/util.h"
#include "plugin/engine/engine.h"
#include "plugin/gpu/cue_words.h"

/*
 * Returns for how many nanoseconds a caller may sleep between polls of GPU work that it started at
 * the time `since`.
 */
static inline int64_t hw_gpu_poll_interval(int64_t since)
{
    int64_t age = hw_now() - since;

    /* Waking up costs as much as moving 100 MB, so short work is polled without a pause. */
    return age < 2 * HW_MS ? 0 : (int64_t)hw_min((uint64_t)age / 32, HW_MS);
}

/* ---- memory/locate.c ---- */

/* What lies behind a range of addresses. */
struct hw_gpu_location {
    int device;   /* the GPU that holds it, or -1 for host memory */
    bool movable; /* GPU memory that its owner can unmap, and replace at the same address */
    bool pinned;  /* host memory that a GPU of this process can address */
};

/*
 * Finds out what kind of memory a range is. It neither loads nor starts a driver that the process
 * has not started. Returns an error if the range begins in GPU memory that does not cover all of
 * it.
 */
int hw_gpu_locate(uint64_t address, uint64_t length, struct hw_gpu_location *location);

/*
 * Finds a GPU that can address this range of host memory. Returns HAUL_OK, or an error that says
 * why there is none.
 */
int hw_gpu_pinned(uint64_t address, uint64_t length, int *device);

/*
 * Stores a number, never 0, that changes whenever other memory is mapped anywhere in a range of GPU
 * memory. Returns an error if a part of the range is unmapped.
 */
int hw_gpu_identify(int device, uint64_t address, uint64_t length, uint64_t *identity);

/* ---- device/describe.c ---- */

/* Reports the driver and each GPU to `facts`, or why there is none. */
void hw_gpu_describe(const struct hw_facts *facts);

/* ---- copy/packer.c ---- */

/*
 * The default SM budget: as many as it takes to fill the bus that a copy crosses. On the wire it is
 * just a large budget.
 */
#define HW_SM_AUTO (HAUL_SM_UNLIMITED - 1)

/* From this length on, copy engines fill a link, and the CPU keeps up with feeding them. */
#define HW_GPU_ENGINE_BLOCK (32 * HW_KIB)
/* A thread copies this much in the time that it needs to hand a block to a copy engine. */
#define HW_GPU_MIN_ENGINE_BLOCK (4 * HW_KIB)

/*
 * Returns the SM budget of a copy for which both agents have one: the smaller, unless it is
 * HW_SM_AUTO.
 */
static inline uint32_t hw_gpu_combined_budget(uint32_t a, uint32_t b)
{
    return a == HW_SM_AUTO ? b : b == HW_SM_AUTO ? a : (uint32_t)hw_min(a, b);
}

/*
 * A packer gathers or scatters one staged payload at a time on a GPU. It can have a bounce buffer
 * in pinned memory.
 */
struct hw_gpu_packer;

/*
 * Makes a packer on GPU `device` from pooled parts, which is cheap. `*bounce` gets a pinned buffer
 * of `bounce_size` bytes, whose address is valid on the GPU too, or NULL if that is 0. Returns a
 * status.
 */
int hw_gpu_packer_get(int device, size_t bounce_size, struct hw_gpu_packer **packer, void **bounce);

/* Copies between scattered GPU memory and one buffer. */
struct hw_gpu_pack_op {
    /* Stores the next pieces, at most `most`, and returns how many; 0 at the end. None is empty. */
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

/* Starts the copies without waiting for them. `op` is not needed afterwards. Returns a status. */
int hw_gpu_packer_start(struct hw_gpu_packer *packer, struct hw_gpu_pack_op *op);

/* Returns HAUL_PENDING while the copies run, and then their status. */
int hw_gpu_packer_poll(struct hw_gpu_packer *packer);

/* Frees a packer whose copies have ended, and returns its buffers to the pool. Ignores NULL. */
void hw_gpu_packer_put(struct hw_gpu_packer *packer);

/* ---- sync/counter.c ---- */

/* Reads a counter in GPU memory, and waits for the GPU to do so. Returns a status. */
int hw_gpu_counter_read(int device, uint64_t address, uint64_t *value);

/* A signal is one update of a counter in GPU memory. */
struct hw_gpu_signal;

/*
 * Starts adding `value` to the counter at `address`, or without `add` storing it there. It does not
 * wait. Returns a status.
 */
int hw_gpu_signal_start(int device, uint64_t address, uint64_t value, bool add,
                        struct hw_gpu_signal **signal);

/* Returns HAUL_PENDING until the update is done. With any other status it has freed the signal. */
int hw_gpu_signal_poll(struct hw_gpu_signal *signal);

/* A watch reads a counter in GPU memory again and again. No call waits. */
struct hw_gpu_watch;

/* Opens a watch on the counter at `address`, and starts the first read. Returns a status. */
int hw_gpu_watch_open(int device, uint64_t address, struct hw_gpu_watch **watch);

/*
 * Returns HAUL_PENDING until the counter has reached `goal`, or until signals that the GPU is slow
 * to apply are sure to bring it there. `*value` gets the latest known value, or UINT64_MAX before
 * the first read.
 */
int hw_gpu_watch_poll(struct hw_gpu_watch *watch, uint64_t goal, uint64_t *value);

/*
 * Frees the watch and returns true. While the GPU may still read the counter it returns false, and
 * must be called again.
 */
bool hw_gpu_watch_close(struct hw_gpu_watch *watch);

/* ---- sync/event.c ---- */

/*
 * Implements stream_mark(): has the program's stream raise a flag after the work that is queued
 * now. `*mark` names that point, or is 0 if the stream is idle or capturing. Returns a status.
 */
int hw_gpu_mark_stream(int device, void *stream, haul_mark_t *mark);

/*
 * A hw_gpu_event stands for the work ahead of some marks, and for the work that a CUDA event had
 * recorded at one moment. The program may record that event again, or destroy it.
 */
struct hw_gpu_event;

/*
 * Makes a hw_gpu_event from the CUDA event `event`, which may be NULL, and `count` marks. Returns a
 * status.
 */
int hw_gpu_event_create(void *event, const haul_mark_t *marks, size_t count,
                        struct hw_gpu_event **gpu_event);

/*
 * Returns HAUL_PENDING until all of the work is done, then HAUL_OK. Returns HAUL_EFENCE if a mark
 * lies behind a hold that failed.
 */
int hw_gpu_event_poll(struct hw_gpu_event *gpu_event);

/* Frees a hw_gpu_event, done or not, without waiting. Ignores NULL. */
void hw_gpu_event_free(struct hw_gpu_event *gpu_event);

/* ---- sync/hold.c ---- */

/* A hold makes one of the program's streams wait for the host. It takes no SM. */
struct hw_gpu_hold;

/*
 * Makes a stream of GPU `device` wait until hw_gpu_hold_release(). With a `device` of -1 the stream
 * may be on any GPU, and a default stream is that of the current context. Returns a status, which
 * is HAUL_ELIMIT if no hardware queue would stay free.
 */
int hw_gpu_hold_stream(int device, void *stream, struct hw_gpu_hold **hold);

/*
 * Returns for how many nanoseconds our work on the hold's GPU has made no progress, as far as
 * earlier calls have seen. A long time means a deadlock with the held stream. It does not call the
 * driver.
 */
int64_t hw_gpu_hold_stalled_ns(struct hw_gpu_hold *hold, int64_t now);

/*
 * Lets the stream go on, and frees the hold. With `failed`, the marks behind the hold fail too. It
 * cannot fail, and does not call the driver.
 */
void hw_gpu_hold_release(struct hw_gpu_hold *hold, bool failed);

/* ---- sync/sync_buffer.c ---- */

/*
 * A sync buffer is the memory through which kernels in the program's streams and the host
 * communicate. One part is on the GPU, and one in pinned host memory.
 */
struct hw_gpu_sync_buffer {
    int device;
    uint64_t on_gpu;
    void *on_host; /* pinned */
};

/* Allocates a sync buffer with both parts zeroed, and waits for the GPU. Returns a status. */
int hw_gpu_sync_buffer_open(int device, size_t gpu_size, size_t host_size,
                            struct hw_gpu_sync_buffer **sync_buffer);

/*
 * Copies `data`, or zeros if that is NULL, to `offset` in the part on the GPU, and waits for the
 * GPU. Returns a status.
 */
int hw_gpu_sync_buffer_write(struct hw_gpu_sync_buffer *sync_buffer, uint64_t offset,
                             const void *data, size_t length);

/*
 * Has the sync buffer freed once the kernels that run now have ended. It does not wait. Ignores
 * NULL.
 */
void hw_gpu_sync_buffer_close(struct hw_gpu_sync_buffer *sync_buffer);

/*
 * Says that kernels may now spin while they wait for the host, or no longer do. Meanwhile we make
 * no driver call that would wait for them. Calls nest. Turning it on may wait as
 * hw_gpu_stream_wait_begin() does.
 */
void hw_gpu_set_kernels_spinning(bool on);

/*
 * A device guard is a 64-bit word in the GPU part of a sync buffer, which stops kernels from
 * touching revoked memory. A kernel adds 1 to it before it touches the memory, gives up if it finds
 * a status in the upper half, and subtracts 1 afterwards.
 */
struct hw_gpu_device_guard;

/* Makes the host's handle for the guard word at `address`. Returns a status. */
int hw_gpu_device_guard_open(struct hw_gpu_sync_buffer *sync_buffer, uint64_t address,
                             struct hw_gpu_device_guard **guard);

/*
 * Stores `status` in the guard, so that no further kernel enters. It does not wait, so repeat it.
 * Returns true once no kernel is inside.
 */
bool hw_gpu_device_guard_revoke(struct hw_gpu_device_guard *guard, int status);

/* Frees the host's handle for a guard. Ignores NULL. */
void hw_gpu_device_guard_free(struct hw_gpu_device_guard *guard);

/*
 * Returns true if atomics from GPU `device` are known to work on the memory of the GPU with that
 * UUID, which may be hidden from this process. The first call may take a second.
 */
bool hw_gpu_has_atomics(int device, const uint8_t uuid[16]);

/* ---- sync/cue.c ---- */

/*
 * Returns HAUL_OK if the GPU can run a cue's kernel. cue_words.h says how a cue uses its sync
 * buffer.
 */
int hw_gpu_cue_check(int device);

/*
 * Has `stream` store the number of a new round in the sync buffer. Returns a status, which is
 * HAUL_EINVAL if the stream is capturing.
 */
int hw_gpu_cue_begin(const struct hw_gpu_sync_buffer *sync_buffer, void *stream, uint32_t round);

/*
 * Launches the cue's kernel in `stream`, to release layers or to wait for them. Returns a status.
 */
int hw_gpu_cue_launch(const struct hw_gpu_sync_buffer *sync_buffer, void *stream,
                      struct hw_gpu_cue_args args);

/* ---- weights/launch.c ---- */

struct hw_pass;

/*
 * Runs a pass over weights behind the work that is queued on the stream, and waits for it. Returns
 * a status.
 */
int hw_gpu_pass(int device, void *stream, const struct hw_pass *pass);

/* ---- memory/allocate.c ---- */

/*
 * Implements gpu_alloc(): allocates GPU memory in whole large pages, and keeps the GPU open until
 * it is freed. Returns a status.
 */
int hw_gpu_allocate(int device, uint64_t length, uint64_t *address);

/*
 * Implements gpu_free(). Returns a status, which is HAUL_EINVAL unless hw_gpu_allocate() gave that
 * address.
 */
int hw_gpu_free(uint64_t address);

struct hw_gpu_buffer;

/*
 * Takes `size` bytes of pinned memory from a GPU's pool, and keeps that GPU open until they are
 * returned. `*buffer` must be NULL. Returns their address, or NULL if there are none.
 */
void *hw_gpu_pinned_get(int device, uint64_t size, struct hw_gpu_buffer **buffer);

/* Returns memory from hw_gpu_pinned_get() to the pool. Ignores NULL. */
void hw_gpu_pinned_put(struct hw_gpu_buffer *buffer);

/* ---- memory/rdma.c ---- */

/*
 * Takes `size` bytes of pooled GPU memory for a NIC to register, and stores their address.
 * `*buffer` must be NULL. It may wait for the GPU. Returns a status.
 */
int hw_gpu_rdma_buffer_get(int device, uint64_t size, struct hw_gpu_buffer **buffer,
                           uint64_t *address);

/* Returns memory from hw_gpu_rdma_buffer_get() to the pool. */
void hw_gpu_rdma_buffer_put(struct hw_gpu_buffer *buffer);

/*
 * Exports a range of GPU memory, in whole host pages, as a dma-buf for a NIC. The caller closes
 * `*fd`. Returns a status.
 */
int hw_gpu_dmabuf(int device, uint64_t address, uint64_t length, int *fd);

/* Returns true if a NIC's completed writes need hw_gpu_rdma_flush() before kernels see them. */
bool hw_gpu_rdma_needs_flush(int device);

/*
 * Returns HAUL_ENOPATH if the GPU needs such a flush and its driver has none, so that a NIC must
 * not use its memory; else HAUL_OK.
 */
int hw_gpu_rdma_check(int device);

/* Makes a NIC's completed writes visible to the GPU's kernels. Returns a status. */
int hw_gpu_rdma_flush(int device);

/* Stores the GPU's PCI address as sysfs spells it, such as "0000:3b:00.0". Returns a status. */
int hw_gpu_pci_address(int device, char out[16]);

/* ---- device/device.c, device/worker.c and memory/view.c ---- */

/* Counts one more user of the GPU layer. Each agent calls it when it is created. */
void hw_gpu_ref(void);

/*
 * Undoes hw_gpu_ref(). The last call frees all pooled memory and streams, and stops the worker
 * thread.
 */
void hw_gpu_unref(void);

/*
 * Lowers, for the process, how long the worker waits for an idle GPU before it frees or unmaps
 * memory in a way that stalls the program's kernels. A negative time sets no limit.
 */
void hw_gpu_limit_unmap_delay(int64_t delay_ns);

/*
 * Returns true while the worker has yet to unmap some memory of a peer. Unmapping that waits for an
 * idle GPU does not count.
 */
bool hw_gpu_is_unmapping(void);

#endif
