/* The part of NVML's ABI that tells a GPU's links. The simulated driver includes this too. */
#ifndef INFO_NVML_H
#define INFO_NVML_H

#include <stdint.h>

/* Fields, in MB/s. */
#define NVML_COMMON_LINK_SPEED 90
#define NVML_LINK_SPEED 164
/* What an NVLink may lead to. */
#define NVML_SWITCH 2

struct nvml_field {
    unsigned id;
    unsigned link;
    int64_t times[2];
    int type;
    int status;
    _Alignas(8) unsigned value;
};

struct nvml_pci {
    char short_address[16];
    unsigned domain, bus, device, ids[2];
    char address[32];
};

/* Starts NVML. It returns 0 on success, as each function below does. */
int nvmlInit_v2(void);
/* Finds the GPU with that PCI address. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **gpu);
/* Gives the highest PCIe generation of the GPU in this machine. */
int nvmlDeviceGetMaxPcieLinkGeneration(void *gpu, unsigned *generation);
/* Gives the PCIe lanes that are in use. */
int nvmlDeviceGetCurrPcieLinkWidth(void *gpu, unsigned *lanes);
/* Gives the PCIe lanes that could be in use. */
int nvmlDeviceGetMaxPcieLinkWidth(void *gpu, unsigned *lanes);
/* Says whether an NVLink is up. */
int nvmlDeviceGetNvLinkState(void *gpu, unsigned link, int *active);
/* Gives the kind of device at an NVLink's other end. */
int nvmlDeviceGetNvLinkRemoteDeviceType(void *gpu, unsigned link, int *kind);
/* Gives the PCI address of the device at an NVLink's other end. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void *gpu, unsigned link, struct nvml_pci *pci);
/* Fills in the status and the value of each field. */
int nvmlDeviceGetFieldValues(void *gpu, int count, struct nvml_field *fields);

#define NVML_FUNCTIONS(X)                                                                          \
    X(nvmlInit_v2)                                                                                 \
    X(nvmlDeviceGetHandleByPciBusId_v2)                                                            \
    X(nvmlDeviceGetMaxPcieLinkGeneration)                                                          \
    X(nvmlDeviceGetCurrPcieLinkWidth)                                                              \
    X(nvmlDeviceGetMaxPcieLinkWidth)                                                               \
    X(nvmlDeviceGetNvLinkState)                                                                    \
    X(nvmlDeviceGetNvLinkRemoteDeviceType)                                                         \
    X(nvmlDeviceGetNvLinkRemotePciInfo_v2)                                                         \
    X(nvmlDeviceGetFieldValues)

#endif
