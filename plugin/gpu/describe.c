/* The facts about the driver and each GPU. */
#include <stdarg.h>
#include <stdio.h>

#include "plugin/gpu/driver.h"
#include "plugin/gpu/gpu.h"

__attribute__((format(printf, 4, 5))) static void
report(const struct hw_facts *facts, const char *item, const char *key, const char *format, ...)
{
    char value[HW_ERROR_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(value, sizeof(value), format, args);
    va_end(args);
    facts->fn("gpu", item, key, value, facts->arg);
}

static int attribute(CUdevice handle, CUdevice_attribute name)
{
    int value = 0;

    return hw_cuda.DeviceGetAttribute(&value, name, handle) ? 0 : value;
}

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
        report(facts, item, "name", "%s", text);
    if (!hw_gpu_pci_address(ordinal, text))
        report(facts, item, "pci", "%s", text);
    if (!hw_cuda.DeviceTotalMem(&memory, handle))
        report(facts, item, "memory", "%zu", memory);
    report(facts, item, "capability", "%d.%d",
           attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
           attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    report(facts, item, "sms", "%d", attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    report(facts, item, "dma_buf", "%s",
           attribute(handle, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) ? "yes" : "no");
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
        report(facts, "cuda", "available", "no");
        report(facts, "cuda", "reason", "%s", hw_error());
        report(facts, "cuda", "remedy", "install NVIDIA's driver, and check CUDA_VISIBLE_DEVICES");
        return;
    }
    report(facts, "cuda", "available", "yes");
    if (!hw_cuda.DriverGetVersion(&version))
        report(facts, "cuda", "driver", "%d.%d", version / 1000, version % 1000 / 10);
    for (int i = 0; i < count; i++)
        describe_device(facts, i);
}
