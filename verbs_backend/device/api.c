/* Loads libibverbs, and explains the commonest reason for which its calls fail. */
#include "verbs_backend/device/api.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>

#include "plugin/base/dl.h"
#include "plugin/base/error.h"
#include "plugin/base/util.h"

#define ENTRY(function) HW_SYMBOL(struct hv_api, function),

struct hv_api hv_api;
static char load_error[HW_ERROR_SIZE];

static void load_once(void)
{
    static const struct hw_symbol symbols[] = {HV_FUNCTIONS(ENTRY)};

    if (hw_dl_load("libibverbs.so.1", symbols, HW_COUNT(symbols), &hv_api))
        snprintf(load_error, sizeof(load_error), "%s", hw_error());
}

int hv_api_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_once);
    return load_error[0] ? hw_fail(HAUL_ENOPATH, "%s", load_error) : HAUL_OK;
}

const char *hv_memlock_hint(int error, char *buffer, size_t size)
{
    struct rlimit limit;

    if ((error != ENOMEM && error != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
        limit.rlim_cur == RLIM_INFINITY)
        return "";
    snprintf(buffer, size, "; RLIMIT_MEMLOCK is %" PRIu64 " KiB: raise it with ulimit -l",
             (uint64_t)limit.rlim_cur / HW_KIB);
    return buffer;
}
