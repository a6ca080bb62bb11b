/* Chooses which UCX to use, the host's or one of our own, and loads it. */
#include "config.h"

#include "ucx_backend/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <ucm/api/ucm.h>

#include "plugin/base/error.h"

#define SONAME "libucp.so.0"

static bool is_loaded(const char *soname)
{
    void *handle = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);

    if (handle)
        dlclose(handle);
    return handle;
}

/*
 * A second copy of UCX would bind to the symbols of one in the global scope, and to the libraries
 * of one with the usual sonames. So the host's own is used, if there is such a one.
 */
static const char *hosts_library(void)
{
    void *function = dlsym(RTLD_DEFAULT, "ucp_init_version");
    Dl_info info;

    if (function && dladdr(function, &info) && info.dli_fname)
        return info.dli_fname;
    return is_loaded("libucs.so.0") ? SONAME : NULL;
}

/*
 * Takes UCX_MEM_EVENTS=n back after the load. A host that starts this UCX later then gets its
 * registration cache, which installs the hooks itself.
 */
static void allow_memory_events(void)
{
    void *libucm = dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD);
    ucm_global_config_t *config = libucm ? dlsym(libucm, "ucm_global_opts") : NULL;

    if (config && !getenv("UCX_MEM_EVENTS"))
        config->enable_events = 1;
}

static int load_with_overrides(void)
{
    int status = hw_ucx_environment_set();

    if (!status)
        status = hw_ucx_resolve(UCX_LIBDIR[0] ? UCX_LIBDIR "/" SONAME "," SONAME : SONAME);
    hw_ucx_environment_restore();
    allow_memory_events();
    return status;
}

static int load(void)
{
    const char *shared = hosts_library();
    int status = shared ? hw_ucx_resolve(shared) : load_with_overrides();

    if (status)
        return status;
    hw_ucx.ucp_get_version(&hw_ucx.major, &hw_ucx.minor, &hw_ucx.release);
    if (!ucx_at_least(1, 13))
        return hw_fail(HAUL_ENOPATH, "UCX %u.%u is too old: 1.13 or later is needed", hw_ucx.major,
                       hw_ucx.minor);
    hw_ucx_log_divert(shared);
    hw_ucx_sockets_intercept();
    return HAUL_OK;
}

int hw_ucx_load(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;

    pthread_mutex_lock(&lock);
    int status = loaded ? HAUL_OK : load();

    loaded = !status;
    pthread_mutex_unlock(&lock);
    return status;
}
