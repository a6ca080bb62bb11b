/*
 * A driver may grant one GPU access to another though the machine drops or garbles the traffic, as
 * with ACS or an IOMMU in the way. So each GPU has a P2P probe: a little memory with known
 * contents, which a peer reads and writes before it trusts any other mapping from that GPU.
 */
#ifndef HW_GPU_P2P_PROBE_H
#define HW_GPU_P2P_PROBE_H

#include <stdint.h>

#define HW_GPU_P2P_PROBE_SIZE (UINT64_C(2) << 20)

struct hw_gpu_device;

struct hw_gpu_p2p_probe {
    uint8_t uuid[16]; /* of its GPU, also if that has no P2P probe */
    uint64_t secret;  /* the first 8 bytes of its memory, or 0 if the GPU has none */
    int fd;           /* -1 if the GPU has none */
};

/*
 * Creates the P2P probe of a device that is opening, and waits for the GPU. After a failure the
 * device has none, which is logged. The GPU's context must be current (see scope.h).
 */
void hw_gpu_p2p_probe_make(struct hw_gpu_device *device);

/*
 * Maps a peer's P2P probe on `device`, reads and writes it, and waits for the GPU. The GPU's
 * context must be current (see scope.h). Returns HAUL_OK if that works or the peer has no probe,
 * and HAUL_EIO for wrong bytes.
 */
int hw_gpu_p2p_probe_test(struct hw_gpu_device *device, const struct hw_gpu_p2p_probe *probe);

#endif
