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
    uint64_t secret;  /* what it starts with, or 0 if the GPU has none */
    int fd;           /* -1 if the GPU has none */
};

/* Makes the device's own, whose `uuid` is set, in a scope. It waits for the GPU. */
void hw_gpu_p2p_probe_make(struct hw_gpu_device *device);
/* Whether `device` really reads and writes that P2P probe. In a scope; it waits for the GPU. */
int hw_gpu_p2p_probe_test(struct hw_gpu_device *device, const struct hw_gpu_p2p_probe *probe);

#endif
