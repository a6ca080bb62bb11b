/* gpu.h in a build without CUDA: all memory is host memory. */
#include "plugin/base/error.h"
#include "plugin/gpu/gpu.h"

#define REASON "Haulway was built without CUDA"

static int absent(void)
{
    return hw_fail(HAUL_ENOPATH, REASON);
}

int hw_gpu_locate(uint64_t address, uint64_t length, struct hw_gpu_location *location)
{
    *location = (struct hw_gpu_location){.device = -1};
    return HAUL_OK;
}

int hw_gpu_pinned(uint64_t address, uint64_t length, int *device)
{
    return absent();
}

int hw_gpu_identify(int device, uint64_t address, uint64_t length, uint64_t *identity)
{
    return absent();
}

void hw_gpu_describe(const struct hw_facts *facts)
{
    facts->fn("gpu", "cuda", "available", "no", facts->arg);
    facts->fn("gpu", "cuda", "reason", REASON, facts->arg);
    facts->fn("gpu", "cuda", "remedy", "install the CUDA toolkit and configure --with-cuda",
              facts->arg);
}

int hw_gpu_packer_get(int device, size_t bounce_size, struct hw_gpu_packer **packer, void **bounce)
{
    return absent();
}

int hw_gpu_packer_start(struct hw_gpu_packer *packer, struct hw_gpu_pack_op *op)
{
    return absent();
}

int hw_gpu_packer_poll(struct hw_gpu_packer *packer)
{
    return absent();
}

void hw_gpu_packer_put(struct hw_gpu_packer *packer)
{
}

int hw_gpu_counter_read(int device, uint64_t address, uint64_t *value)
{
    return absent();
}

int hw_gpu_signal_start(int device, uint64_t address, uint64_t value, bool add,
                        struct hw_gpu_signal **signal)
{
    return absent();
}

int hw_gpu_signal_poll(struct hw_gpu_signal *signal)
{
    return absent();
}

int hw_gpu_watch_open(int device, uint64_t address, struct hw_gpu_watch **watch)
{
    return absent();
}

int hw_gpu_watch_poll(struct hw_gpu_watch *watch, uint64_t goal, uint64_t *value)
{
    return absent();
}

bool hw_gpu_watch_close(struct hw_gpu_watch *watch)
{
    return true;
}

int hw_gpu_mark_stream(int device, void *stream, haul_mark_t *mark)
{
    return absent();
}

int hw_gpu_event_create(void *event, const haul_mark_t *marks, size_t count,
                        struct hw_gpu_event **gpu_event)
{
    return absent();
}

int hw_gpu_event_poll(struct hw_gpu_event *gpu_event)
{
    return absent();
}

void hw_gpu_event_free(struct hw_gpu_event *gpu_event)
{
}

int hw_gpu_hold_stream(int device, void *stream, struct hw_gpu_hold **hold)
{
    return absent();
}

int64_t hw_gpu_hold_stalled_ns(struct hw_gpu_hold *hold, int64_t now)
{
    return 0;
}

void hw_gpu_hold_release(struct hw_gpu_hold *hold, bool failed)
{
}

int hw_gpu_sync_buffer_open(int device, size_t gpu_size, size_t host_size,
                            struct hw_gpu_sync_buffer **sync_buffer)
{
    return absent();
}

int hw_gpu_sync_buffer_write(struct hw_gpu_sync_buffer *sync_buffer, uint64_t offset,
                             const void *data, size_t length)
{
    return absent();
}

void hw_gpu_set_kernels_spinning(bool on)
{
}

void hw_gpu_sync_buffer_close(struct hw_gpu_sync_buffer *sync_buffer)
{
}

int hw_gpu_device_guard_open(struct hw_gpu_sync_buffer *sync_buffer, uint64_t address,
                             struct hw_gpu_device_guard **guard)
{
    return absent();
}

bool hw_gpu_device_guard_revoke(struct hw_gpu_device_guard *guard, int status)
{
    return true;
}

void hw_gpu_device_guard_free(struct hw_gpu_device_guard *guard)
{
}

bool hw_gpu_has_atomics(int device, const uint8_t uuid[16])
{
    return false;
}

int hw_gpu_cue_check(int device)
{
    return absent();
}

int hw_gpu_cue_begin(const struct hw_gpu_sync_buffer *sync_buffer, void *stream, uint32_t round)
{
    return absent();
}

int hw_gpu_cue_launch(const struct hw_gpu_sync_buffer *sync_buffer, void *stream,
                      struct hw_gpu_cue_args args)
{
    return absent();
}

int hw_gpu_dmabuf(int device, uint64_t address, uint64_t length, int *fd)
{
    return absent();
}

bool hw_gpu_rdma_needs_flush(int device)
{
    return false;
}

int hw_gpu_rdma_check(int device)
{
    return HAUL_OK;
}

int hw_gpu_rdma_flush(int device)
{
    return absent();
}

int hw_gpu_pci_address(int device, char out[16])
{
    return absent();
}

int hw_gpu_pass(int device, void *stream, const struct hw_pass *pass)
{
    return absent();
}

int hw_gpu_allocate(int device, uint64_t length, uint64_t *address)
{
    return absent();
}

int hw_gpu_free(uint64_t address)
{
    return absent();
}

void hw_gpu_ref(void)
{
}

void hw_gpu_unref(void)
{
}

void hw_gpu_limit_unmap_delay(int64_t delay_ns)
{
}

bool hw_gpu_is_unmapping(void)
{
    return false;
}
