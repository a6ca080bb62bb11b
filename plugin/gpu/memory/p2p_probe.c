/* Makes a GPU's P2P probe, and tests another's. */
#include "plugin/gpu/memory/p2p_probe.h"

#include "plugin/base/sys.h"
#include "plugin/gpu/copy/launch.h"
#include "plugin/gpu/memory/chunk.h"

#define WORDS (HW_GPU_P2P_PROBE_SIZE / sizeof(uint64_t))

/* Copies one word between the GPU and `*value`. */
static int move_word(struct hw_gpu_device *device, uint64_t address, uint64_t *value, bool write)
{
    struct hw_gpu_flag *flag;
    int status = hw_gpu_flag_get(device, &flag);

    if (status)
        return status;

    uint64_t payload = (uintptr_t)&flag->line->payload;
    struct hw_piece piece = {write ? address : payload, write ? payload : address, sizeof(*value)};

    flag->line->payload = write ? *value : 0;
    status = hw_gpu_copy_small(flag, piece);
    if (!status)
        status = hw_gpu_flag_wait(flag);
    *value = flag->line->payload;
    hw_gpu_flag_put(flag);
    return status;
}

static int fill(struct hw_gpu_device *device, uint64_t address, uint64_t secret)
{
    return move_word(device, address, &secret, true);
}

/* Many peers may test at once, so each writes to a word of its own, chosen at random. */
static int test(struct hw_gpu_device *device, uint64_t address, uint64_t secret)
{
    uint64_t first = 0, ours = 0, back = 0;
    int status = hw_random(&ours, sizeof(ours));
    uint64_t slot = address + (1 + ours % (WORDS - 1)) * sizeof(ours);

    if (!status)
        status = move_word(device, address, &first, false);
    if (!status)
        status = move_word(device, slot, &ours, true);
    if (!status)
        status = move_word(device, slot, &back, false);
    if (status || (first == secret && back == ours))
        return status;
    return hw_fail(HAUL_EIO, "a test copy gave wrong bytes, though the driver allows the access: "
                             "check the machine's ACS and IOMMU settings");
}

static int with_mapping(struct hw_gpu_device *device, const struct hw_gpu_p2p_probe *probe,
                        int (*use)(struct hw_gpu_device *, uint64_t address, uint64_t secret))
{
    CUdeviceptr address;
    int status = HW_CUDA(MemAddressReserve, &address, HW_GPU_P2P_PROBE_SIZE, 0, 0, 0);

    if (status)
        return status;
    status =
        hw_gpu_chunk_map(&(struct hw_gpu_chunk){HW_GPU_P2P_PROBE_SIZE, probe->fd}, false, address);
    if (!status) {
        status = hw_gpu_chunks_allow(device->ordinal, address, HW_GPU_P2P_PROBE_SIZE);
        if (!status)
            status = use(device, address, probe->secret);
        hw_cuda.MemUnmap(address, HW_GPU_P2P_PROBE_SIZE);
    }
    hw_cuda.MemAddressFree(address, HW_GPU_P2P_PROBE_SIZE);
    return status;
}

void hw_gpu_p2p_probe_make(struct hw_gpu_device *device)
{
    struct hw_gpu_p2p_probe *probe = &device->probe;
    int status = hw_random(&probe->secret, sizeof(probe->secret));

    probe->secret |= 1;
    if (!status)
        status = hw_gpu_chunk_create(device, HW_GPU_P2P_PROBE_SIZE, &probe->fd);
    if (!status)
        status = with_mapping(device, probe, fill);
    if (!status)
        return;
    hw_fd_close(&probe->fd);
    probe->secret = 0;
    hw_log(HAUL_LOG_INFO, "peers cannot test their access to GPU %d: %s", device->ordinal,
           hw_error());
}

int hw_gpu_p2p_probe_test(struct hw_gpu_device *device, const struct hw_gpu_p2p_probe *probe)
{
    return probe->secret ? with_mapping(device, probe, test) : HAUL_OK;
}
