/* Reads from /proc what a process holds. */
#include "test/faults/rig/usage.h"

#include <dlfcn.h>

#include "test/support/support.h"

static const char *path_of(char path[64], pid_t pid, const char *name)
{
    if (pid)
        snprintf(path, 64, "/proc/%d/%s", pid, name);
    else
        snprintf(path, 64, "/proc/self/%s", name);
    return path;
}

struct usage usage_of(pid_t pid)
{
    struct usage usage;
    char path[64];

    path_of(path, pid, "status");
    usage.resident = 1024 * (t_sum_lines(path, "RssAnon:") + t_sum_lines(path, "RssShmem:"));
    usage.threads = t_sum_lines(path, "Threads:");
    usage.descriptors = t_count_entries(path_of(path, pid, "fd"));
    usage.mappings = t_sum_lines(path_of(path, pid, "maps"), NULL);
    return usage;
}

double usage_cpu(pid_t pid, int64_t us)
{
    int64_t before = t_cpu_us(pid);
    int64_t start = t_now();

    t_sleep(us);
    return (double)(t_cpu_us(pid) - before) / (double)(t_now() - start);
}

bool usage_has_tsan(void)
{
    return dlsym(RTLD_DEFAULT, "__tsan_init");
}

bool usage_is_inflated(void)
{
    return usage_has_tsan() || dlsym(RTLD_DEFAULT, "__asan_init");
}
