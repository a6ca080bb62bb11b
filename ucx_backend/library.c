#include "config.h"

#include "ucx_backend/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "plugin/base/dl.h"
#include "plugin/base/error.h"
#include "plugin/base/util.h"

#define SONAME "libucp.so.0"
#define SYMBOL(name) HW_SYMBOL(struct ucx_library, name),

struct ucx_library hw_ucx;

static const struct hw_symbol symbols[] = {UCX_FUNCTIONS(SYMBOL) SYMBOL(ucs_debug_disable_signals)};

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

/* libucs's constructor installs signal handlers and a stack for them. */
static int load_and_restore_signals(void)
{
    const char *names = UCX_LIBDIR[0] ? UCX_LIBDIR "/" SONAME "," SONAME : SONAME;
    stack_t stack;

    sigaltstack(NULL, &stack);
    int status = hw_dl_load(names, symbols, HW_COUNT(symbols), &hw_ucx);
    void *libucs = status ? dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) : NULL;

    /* A UCX that is too old has run its constructor all the same. */
    if (libucs)
        *(void **)&hw_ucx.ucs_debug_disable_signals = dlsym(libucs, "ucs_debug_disable_signals");
    if (hw_ucx.ucs_debug_disable_signals)
        hw_ucx.ucs_debug_disable_signals();
    sigaltstack(&stack, NULL);
    return status;
}

static int load(void)
{
    const char *shared = hosts_library();
    int status = shared ? hw_dl_load(shared, symbols, HW_COUNT(symbols), &hw_ucx)
                        : load_and_restore_signals();

    if (status)
        return status;
    hw_ucx.ucp_get_version(&hw_ucx.major, &hw_ucx.minor, &hw_ucx.release);
    if (!ucx_at_least(1, 13))
        return hw_fail(HAUL_ENOPATH, "UCX %u.%u is too old: 1.13 or later is needed", hw_ucx.major,
                       hw_ucx.minor);
    hw_ucx_log_route(shared);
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
