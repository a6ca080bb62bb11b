/* A stand-in for libnvidia-ml, which reports the simulated GPUs' load, neighbours and links. */
#include "test/gpu/sim/sim.h"

#include <stdlib.h>
#include <string.h>

enum {
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    CAPABILITY_ATOMICS = 3,
    PAIR_OK = 0,
    PAIR_NOT_SUPPORTED = 5
};

/* The UUIDs whose bytes spell "nvlink" and "pcie". */
static const char nvlink[] = "GPU-6e766c69-6e6b-0000-0000-000000000000";
static const char pcie[] = "GPU-70636965-0000-0000-0000-000000000000";

#pragma GCC visibility push(default)
#include "tools/info/nvml.h"

int nvmlShutdown(void);
int nvmlDeviceGetUtilizationRates(void *device, unsigned percent[2]);
int nvmlDeviceGetHandleByUUID(const char *uuid, const void **device);
int nvmlDeviceGetP2PStatus(void *from, void *to, int capability, int *status);
#pragma GCC visibility pop

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlShutdown(void)
{
    return 0;
}

/* A handle is the GPU's PCI bus. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **gpu)
{
    *gpu = (void *)strtoul(strchr(address, ':') + 1, NULL, 16);
    return 0;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned percent[2])
{
    percent[0] = percent[1] = sim_is_busy() ? 100 : 0;
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, const void **device)
{
    *device = !strcmp(uuid, nvlink) ? nvlink : !strcmp(uuid, pcie) ? pcie : NULL;
    return *device ? 0 : NOT_FOUND;
}

int nvmlDeviceGetP2PStatus(void *from, void *to, int capability, int *status)
{
    *status = capability != CAPABILITY_ATOMICS || to == nvlink ? PAIR_OK : PAIR_NOT_SUPPORTED;
    return 0;
}

static bool is_linked_by(const char *kind)
{
    const char *link = getenv("HAUL_TEST_GPU_LINK");

    return link && (!kind || !strcmp(link, kind));
}

int nvmlDeviceGetMaxPcieLinkGeneration(void *gpu, unsigned *generation)
{
    *generation = 6;
    return is_linked_by(NULL) ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxPcieLinkWidth(void *gpu, unsigned *lanes)
{
    *lanes = 32;
    return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(void *gpu, unsigned *lanes)
{
    *lanes = 16;
    return 0;
}

/* Six links lead to each GPU in turn, or all 18 to a switch. */
int nvmlDeviceGetNvLinkState(void *gpu, unsigned link, int *active)
{
    *active = is_linked_by("nvswitch") ? link < 18
                                       : is_linked_by("nvlink") && (int)link / 6 < sim_gpus() &&
                                             0xff - link / 6 != (uintptr_t)gpu;
    return 0;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void *gpu, unsigned link, int *kind)
{
    *kind = is_linked_by("nvswitch") ? NVML_SWITCH : 0;
    return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void *gpu, unsigned link, struct nvml_pci *pci)
{
    *pci = (struct nvml_pci){.bus = 0xff - link / 6, .device = 0x1f};
    return 0;
}

/* The GPUs with a switch are the newer kind, which have a speed for each link. */
int nvmlDeviceGetFieldValues(void *gpu, int count, struct nvml_field *fields)
{
    unsigned known = is_linked_by("nvswitch") ? NVML_LINK_SPEED : NVML_COMMON_LINK_SPEED;

    for (int i = 0; i < count; i++) {
        fields[i].status = fields[i].id == known ? 0 : NOT_SUPPORTED;
        fields[i].value = fields[i].id == known ? 25000 : 1;
    }
    return 0;
}
