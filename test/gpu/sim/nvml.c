/* A stand-in for libnvidia-ml, which reports the load and the neighbours of the simulated GPU. */
#include "test/gpu/sim/sim.h"

#include <string.h>

enum { NOT_FOUND = 6, CAPABILITY_ATOMICS = 3, PAIR_OK = 0, PAIR_NOT_SUPPORTED = 5 };

/* The UUIDs whose bytes spell "nvlink" and "pcie". */
static const char nvlink[] = "GPU-6e766c69-6e6b-0000-0000-000000000000";
static const char pcie[] = "GPU-70636965-0000-0000-0000-000000000000";

#pragma GCC visibility push(default)
int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **device);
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

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **device)
{
    *device = (void *)address;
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
