/* Reads the PCI bus from sysfs. A container sees all of its host's devices there, but not in /dev.
 */
#include "tools/info/bus.h"

#include <glob.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "tools/info/rates.h"

#define NVIDIA "0x10de"
#define MELLANOX "0x15b3"
#define DISPLAY_CLASS "0x03"
#define NETWORK_CLASS "0x02"
#define INFINIBAND_CLASS "0x0207"

static bool has(const char *folder, const char *name)
{
    char path[2 * PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", folder, name);
    return !access(path, F_OK);
}

static void describe_device(const char *folder, struct facts *machine)
{
    const char *address = strrchr(folder, '/') + 1;
    char vendor[16], class[16], driver[64];

    read_line(folder, "vendor", vendor, sizeof(vendor));
    read_line(folder, "class", class, sizeof(class));
    read_line(folder, "uevent", driver, sizeof(driver));
    /* A sandbox may hide the driver. vfio and pci-stub hold a device for a virtual machine. */
    if (!*driver || strstr(driver, "vfio") || same(driver, "DRIVER=pci-stub"))
        return;
    if (same(vendor, NVIDIA) && starts(class, DISPLAY_CLASS)) {
        if (!same(driver, "DRIVER=nvidia"))
            note(machine, "driverless_gpu", "%s", address);
        else if (has("/dev", "nvidiactl"))
            note(machine, "given_gpu", "yes");
    } else if (starts(class, INFINIBAND_CLASS) ||
               (same(vendor, MELLANOX) && starts(class, NETWORK_CLASS))) {
        /* A virtual function often waits unbound for a guest. */
        if (!has(folder, "infiniband") && !has(folder, "physfn"))
            note(machine, "driverless_nic", "%s", address);
        else if (has("/dev", "infiniband"))
            note(machine, "given_nic", "yes");
    }
}

void bus_describe(struct facts *machine)
{
    char pattern[PATH_MAX];
    glob_t found = {0};

    snprintf(pattern, sizeof(pattern), "%s/bus/pci/devices/*", sysfs_root());
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        describe_device(found.gl_pathv[i], machine);
    globfree(&found);
}
