/* The facts about the driver and each GPU. */
#include <stdio.h>

#include "plugin/gpu/device/driver.h"
#include "plugin/gpu/gpu.h"

static void describe_device(const struct hw_facts *facts, int ordinal)
{
    char item[16];
    char text[128];
    CUdevice handle;
    size_t memory;

    if (hw_cuda.DeviceGet(&handle, ordinal))
        return;
    snprintf(item, sizeof(item), "%d", ordinal);
    if (!hw_cuda.DeviceGetName(text, sizeof(text), handle))
        hw_fact(facts, "gpu", item, "name", "%s", text);
    if (!hw_gpu_pci_address(ordinal, text))
        hw_fact(facts, "gpu", item, "pci", "%s", text);
    if (!hw_cuda.DeviceTotalMem(&memory, handle))
        hw_fact(facts, "gpu", item, "memory", "%zu", memory);
    hw_fact(facts, "gpu", item, "capability", "%d.%d",
            hw_cuda_attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            hw_cuda_attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    hw_fact(facts, "gpu", item, "sms", "%d",
            hw_cuda_attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    hw_fact(facts, "gpu", item, "dma_buf", "%s",
            hw_cuda_attribute(handle, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) ? "yes" : "no");
    if (hw_gpu_rdma_check(ordinal))
        hw_fact(facts, "gpu", item, "no_gpudirect", "%s", hw_error());
}

void hw_gpu_describe(const struct hw_facts *facts)
{
    int version = 0;
    int count = 0;
    int status = hw_cuda_load();

    if (!status)
        status = HW_CUDA(Init, 0);
    if (!status)
        status = HW_CUDA(DeviceGetCount, &count);
    if (status) {
        hw_fact(facts, "gpu", "cuda", "available", "no");
        hw_fact(facts, "gpu", "cuda", "reason", "%s", hw_error());
        hw_fact(facts, "gpu", "cuda", "remedy",
                "install NVIDIA's driver, and check CUDA_VISIBLE_DEVICES");
        return;
    }
    hw_fact(facts, "gpu", "cuda", "available", "yes");
    if (!hw_cuda.DriverGetVersion(&version))
        hw_fact(facts, "gpu", "cuda", "driver", "%d.%d", version / 1000, version % 1000 / 10);
    for (int i = 0; i < count; i++)
        describe_device(facts, i);
}
