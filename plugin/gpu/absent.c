/* gpu.h in a build without CUDA: all memory is host memory. */
#include "plugin/base/error.h"
#include "plugin/gpu/gpu.h"

#define REASON "Haulway was built without CUDA"

/* Each defines the function that has this prototype. */
#define RETURNS(value, prototype)                                                                  \
    prototype                                                                                      \
    {                                                                                              \
        return (value);                                                                            \
    }
#define FAILS(prototype) RETURNS(hw_fail(HAUL_ENOPATH, REASON), prototype)
#define DOES_NOTHING(prototype)                                                                    \
    prototype                                                                                      \
    {                                                                                              \
    }

int hw_gpu_locate(uint64_t address, uint64_t length, struct hw_gpu_location *location)
{
    *location = (struct hw_gpu_location){.device = -1};
    return HAUL_OK;
}

void hw_gpu_describe(const struct hw_facts *facts)
{
    facts->fn("gpu", "cuda", "available", "no", facts->arg);
    facts->fn("gpu", "cuda", "reason", REASON, facts->arg);
    facts->fn("gpu", "cuda", "remedy", "install the CUDA toolkit and configure --with-cuda",
              facts->arg);
}

FAILS(int hw_gpu_pinned(uint64_t address, uint64_t length, int *device))
FAILS(int hw_gpu_identify(int device, uint64_t address, uint64_t length, uint64_t *identity))
FAILS(int hw_gpu_packer_get(int device, size_t bounce_size, struct hw_gpu_packer **packer,
                            void **bounce))
FAILS(int hw_gpu_packer_start(struct hw_gpu_packer *packer, struct hw_gpu_pack_op *op))
FAILS(int hw_gpu_packer_poll(struct hw_gpu_packer *packer))
FAILS(int hw_gpu_counter_read(int device, uint64_t address, uint64_t *value))
FAILS(int hw_gpu_signal_start(int device, uint64_t address, uint64_t value, bool add,
                              struct hw_gpu_signal **signal))
FAILS(int hw_gpu_signal_poll(struct hw_gpu_signal *signal))
FAILS(int hw_gpu_watch_open(int device, uint64_t address, struct hw_gpu_watch **watch))
FAILS(int hw_gpu_watch_poll(struct hw_gpu_watch *watch, uint64_t goal, uint64_t *value))
FAILS(int hw_gpu_mark_stream(int device, void *stream, haul_mark_t *mark))
FAILS(int hw_gpu_event_create(void *event, const haul_mark_t *marks, size_t count,
                              struct hw_gpu_event **gpu_event))
FAILS(int hw_gpu_event_poll(struct hw_gpu_event *gpu_event))
FAILS(int hw_gpu_hold_stream(int device, void *stream, struct hw_gpu_hold **hold))
FAILS(int hw_gpu_sync_buffer_open(int device, size_t gpu_size, size_t host_size,
                                  struct hw_gpu_sync_buffer **sync_buffer))
FAILS(int hw_gpu_sync_buffer_write(struct hw_gpu_sync_buffer *sync_buffer, uint64_t offset,
                                   const void *data, size_t length))
FAILS(int hw_gpu_device_guard_open(struct hw_gpu_sync_buffer *sync_buffer, uint64_t address,
                                   struct hw_gpu_device_guard **guard))
FAILS(int hw_gpu_cue_check(int device))
FAILS(int hw_gpu_cue_begin(const struct hw_gpu_sync_buffer *sync_buffer, void *stream,
                           uint32_t round))
FAILS(int hw_gpu_cue_launch(const struct hw_gpu_sync_buffer *sync_buffer, void *stream,
                            struct hw_gpu_cue_args args))
FAILS(int hw_gpu_pass(int device, void *stream, const struct hw_pass *pass))
FAILS(int hw_gpu_allocate(int device, uint64_t length, uint64_t *address))
FAILS(int hw_gpu_free(uint64_t address))
FAILS(int hw_gpu_dmabuf(int device, uint64_t address, uint64_t length, int *fd))
FAILS(int hw_gpu_rdma_flush(int device))
FAILS(int hw_gpu_pci_address(int device, char out[16]))
FAILS(int hw_gpu_rdma_buffer_get(int device, uint64_t size, struct hw_gpu_buffer **buffer,
                                 uint64_t *address))

RETURNS(true, bool hw_gpu_watch_close(struct hw_gpu_watch *watch))
RETURNS(0, int64_t hw_gpu_hold_stalled_ns(struct hw_gpu_hold *hold, int64_t now))
RETURNS(true, bool hw_gpu_device_guard_revoke(struct hw_gpu_device_guard *guard, int status))
RETURNS(false, bool hw_gpu_has_atomics(int device, const uint8_t uuid[16]))
RETURNS(false, bool hw_gpu_rdma_needs_flush(int device))
RETURNS(HAUL_OK, int hw_gpu_rdma_check(int device))
RETURNS(false, bool hw_gpu_is_unmapping(void))
RETURNS(NULL, void *hw_gpu_pinned_get(int device, uint64_t size, struct hw_gpu_buffer **buffer))

DOES_NOTHING(void hw_gpu_packer_put(struct hw_gpu_packer *packer))
DOES_NOTHING(void hw_gpu_event_free(struct hw_gpu_event *gpu_event))
DOES_NOTHING(void hw_gpu_hold_release(struct hw_gpu_hold *hold, bool failed))
DOES_NOTHING(void hw_gpu_set_kernels_spinning(bool on))
DOES_NOTHING(void hw_gpu_sync_buffer_close(struct hw_gpu_sync_buffer *sync_buffer))
DOES_NOTHING(void hw_gpu_device_guard_free(struct hw_gpu_device_guard *guard))
DOES_NOTHING(void hw_gpu_pinned_put(struct hw_gpu_buffer *buffer))
DOES_NOTHING(void hw_gpu_ref(void))
DOES_NOTHING(void hw_gpu_unref(void))
DOES_NOTHING(void hw_gpu_limit_unmap_delay(int64_t delay_ns))
DOES_NOTHING(void hw_gpu_rdma_buffer_put(struct hw_gpu_buffer *buffer))
