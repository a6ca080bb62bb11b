/*
 * As libibverbs.so.1, the simulator is a machine with InfiniBand NICs: HAUL_TEST_NICS of them, or
 * two. They reach the GPUs of the simulated CUDA driver. HAUL_TEST_NIC_FAULT lists their faults:
 *   no-gpudirect   they register no GPU memory
 *   iommu          they register GPU memory, and then cannot reach it
 *   down           the port of sim1 is down
 */
#include <dlfcn.h>

#include "test/verbs/sim/sim.h"

static bool has_fault(const char *name)
{
    const char *fault = getenv("HAUL_TEST_NIC_FAULT");

    return fault && strstr(fault, name);
}

__attribute__((constructor)) static void start(void)
{
    const char *count = getenv("HAUL_TEST_NICS");

    sim_reset(getenv("SYSFS_PATH") ?: "/nonexistent");
    sim.peermem = !has_fault("no-gpudirect");
    sim.nics[1].down = has_fault("down");
    for (unsigned i = 0; i < V_DEVICES; i++) {
        sim.nics[i].misses_gpu = has_fault("iommu");
        if (i >= (count ? strtoul(count, NULL, 10) : 2))
            sim.nics[i].name[0] = 0;
    }
}

uint64_t sim_shift_of(uint64_t address)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *(*reach)(uint64_t) = driver ? (void *(*)(uint64_t))dlsym(driver, "sim_reach") : NULL;

    return reach ? (uintptr_t)reach(address) - address : 0;
}

int sim_gpu_of(uint64_t address)
{
    return sim_shift_of(address) ? 0 : -1;
}

void sim_copy_here(struct sim_place place, void *data, size_t length, bool to_place)
{
    memcpy(to_place ? (void *)place.address : data, to_place ? data : (void *)place.address,
           length);
}

bool sim_hold_for_flush(struct sim_write *write)
{
    return false;
}
