/* Reads the links of NICs from sysfs, and those of GPUs from NVML, which comes with the driver. */
#include "tools/info/rates.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "tools/info/nvml.h"

#define MAX_NVLINKS 36

static struct {
#define MEMBER(name) __typeof__(name) *(name);
    NVML_FUNCTIONS(MEMBER)
#undef MEMBER
} nvml;

const char *sysfs_root(void)
{
    return getenv("SYSFS_PATH") ?: "/sys";
}

void read_line(const char *folder, const char *name, char *line, int size)
{
    char path[2 * PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", folder, name);

    FILE *file = fopen(path, "re");

    if (!file || !fgets(line, size, file))
        *line = 0;
    line[strcspn(line, "\n")] = 0;
    if (file)
        fclose(file);
}

static void add_number(struct facts *rates, const struct fact *device, const char *key,
                       double value)
{
    char text[32];

    snprintf(text, sizeof(text), "%g", value);
    if (value > 0)
        facts_add(device->section, device->item, key, text, rates);
}

static double read_number(const char *folder, const char *name)
{
    char line[64];

    read_line(folder, name, line, sizeof(line));
    return strtod(line, NULL);
}

static void describe_nic(const struct fact *nic, struct facts *rates)
{
    static const double gigatransfers[] = {2.5, 5, 8, 16, 32, 64, 128};
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), "%s/devices/%s", sysfs_root(), nic->value);

    double speed = read_number(folder, "current_link_speed");

    for (size_t i = 0; i < COUNT(gigatransfers); i++)
        if (speed == gigatransfers[i])
            add_number(rates, nic, "pcie_generation", (double)i + 1);
    add_number(rates, nic, "pcie_width", read_number(folder, "current_link_width"));
    add_number(rates, nic, "pcie_max_width", read_number(folder, "max_link_width"));
}

static bool load_nvml(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    bool whole = library;

#define LOAD(name) whole = whole && (nvml.name = (__typeof__(name) *)dlsym(library, #name));
    NVML_FUNCTIONS(LOAD)
#undef LOAD
    return whole && !nvml.nvmlInit_v2();
}

/* Returns 0 if the link is down. Older GPUs have one speed for all links, and newer ones each's. */
static double nvlink_gbps(void *gpu, unsigned link)
{
    struct nvml_field fields[] = {{NVML_LINK_SPEED, link}, {NVML_COMMON_LINK_SPEED}};
    int active = 0;

    if (nvml.nvmlDeviceGetNvLinkState(gpu, link, &active) || !active ||
        nvml.nvmlDeviceGetFieldValues(gpu, COUNT(fields), fields))
        return 0;
    for (size_t i = 0; i < COUNT(fields); i++)
        if (!fields[i].status && fields[i].value)
            return fields[i].value * 1e-3;
    return 0;
}

static void describe_nvlinks(const struct fact *gpu, void *handle, struct facts *rates)
{
    struct facts sums = {0};

    for (unsigned link = 0; link < MAX_NVLINKS; link++) {
        double gbps = nvlink_gbps(handle, link);
        struct nvml_pci far = {0};
        char key[48] = "nvlink switch";
        int kind = -1;

        if (!gbps)
            continue;
        nvml.nvmlDeviceGetNvLinkRemoteDeviceType(handle, link, &kind);
        if (kind != NVML_SWITCH && nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2(handle, link, &far))
            continue;
        if (kind != NVML_SWITCH)
            snprintf(key, sizeof(key), "nvlink %04x:%02x:%02x.0", far.domain, far.bus, far.device);
        note(&sums, key, "%g", noted_figure(&sums, key) + gbps);
    }
    FOR_EACH_FACT(at, &sums)
        facts_add(gpu->section, gpu->item, at->key, at->value, rates);
    facts_free(&sums);
}

/* An idle GPU slows its link down, so the generation is the highest that it and its slot have. */
static void describe_gpu(const struct fact *gpu, struct facts *rates)
{
    unsigned value;
    void *handle;

    if (nvml.nvmlDeviceGetHandleByPciBusId_v2(gpu->value, &handle))
        return;
    if (!nvml.nvmlDeviceGetMaxPcieLinkGeneration(handle, &value))
        add_number(rates, gpu, "pcie_generation", value);
    if (!nvml.nvmlDeviceGetCurrPcieLinkWidth(handle, &value))
        add_number(rates, gpu, "pcie_width", value);
    if (!nvml.nvmlDeviceGetMaxPcieLinkWidth(handle, &value))
        add_number(rates, gpu, "pcie_max_width", value);
    describe_nvlinks(gpu, handle, rates);
}

void rates_describe(const struct facts *machine, struct facts *rates)
{
    bool has_nvml = *facts_get(machine, "gpu", "0", "pci") && load_nvml();

    FOR_EACH_FACT(at, machine) {
        if (same(at->section, "nic") && same(at->key, "pci"))
            describe_nic(at, rates);
        else if (has_nvml && same(at->section, "gpu") && same(at->key, "pci"))
            describe_gpu(at, rates);
    }
}
