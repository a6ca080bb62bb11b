/*
 * Keeps UCX from disturbing the host: its log stays off stdout, its threads take none of the host's
 * signals, and it is not called when a lack of descriptors would make it abort.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/per_thread.h"
#include "ucx_backend/library.h"

static bool shared_with_host;
static bool has_log_file;

/*
 * A thread's state while it calls UCX. If it cannot be allocated, errors only lack UCX's log line.
 */
struct ucx_call {
    unsigned depth;        /* how deep the thread is in hw_ucx_enter() */
    char first_error[256]; /* the first error that UCX has logged in that call */
};

HW_PER_THREAD(calls);

static int our_level(ucs_log_level_t level, const char *line)
{
    /* Our own settings cover every release and build, so each finds some that it lacks. */
    if (level > UCS_LOG_LEVEL_INFO || strstr(line, "invalid configuration") ||
        strstr(line, "'cuda_ipc' is not available"))
        return HAUL_LOG_DEBUG;
    /* We offer it every RDMA port and an interface, whichever transports it has. */
    if (strstr(line, "network device") && strstr(line, "not available"))
        return HAUL_LOG_INFO;
    /* An error that matters fails a call, and is reported there. */
    return level == UCS_LOG_LEVEL_FATAL  ? HAUL_LOG_ERROR
           : level == UCS_LOG_LEVEL_WARN ? HAUL_LOG_WARN
                                         : HAUL_LOG_INFO;
}

__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
take_line(const char *file, unsigned number, const char *function, ucs_log_level_t level,
          const ucs_log_component_config_t *component, const char *format, va_list arguments)
{
    struct ucx_call *call = hw_per_thread_find(&calls);
    char line[512];
    va_list copy;

    if (shared_with_host && !(call && call->depth))
        return UCS_LOG_FUNC_RC_CONTINUE;
    va_copy(copy, arguments);
    vsnprintf(line, sizeof(line), format, copy);
    va_end(copy);
    if (level <= UCS_LOG_LEVEL_ERROR && call && !call->first_error[0])
        snprintf(call->first_error, sizeof(call->first_error), "%s", line);
    if (has_log_file)
        return UCS_LOG_FUNC_RC_CONTINUE;
    hw_log(our_level(level, line), "UCX: %s", line);
    return UCS_LOG_FUNC_RC_STOP;
}

void hw_ucx_log_divert(bool shared)
{
    const char *file = getenv("UCX_LOG_FILE");
    Dl_info self;

    shared_with_host = shared;
    has_log_file = file && *file;
    /* UCX stays loaded and keeps the handler, so the object that holds it must stay too. */
    if (dladdr(&shared_with_host, &self) && self.dli_fname)
        dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    hw_ucx.ucs_log_push_handler(take_line);
}

void hw_ucx_enter(void)
{
    struct ucx_call *call = hw_per_thread_get(&calls, sizeof(*call));

    if (call && !call->depth++)
        call->first_error[0] = 0;
}

void hw_ucx_leave(void)
{
    struct ucx_call *call = hw_per_thread_find(&calls);

    if (call && call->depth)
        call->depth--;
}

void hw_ucx_enter_masked(sigset_t *saved)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, saved);
    hw_ucx_enter();
}

void hw_ucx_leave_masked(const sigset_t *saved)
{
    hw_ucx_leave();
    pthread_sigmask(SIG_SETMASK, saved, NULL);
}

int hw_ucx_check_descriptors(unsigned count)
{
    int fds[UCX_START_DESCRIPTORS];
    unsigned opened = 0;

    while (opened < count && (fds[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
        opened++;
    for (unsigned i = 0; i < opened; i++)
        close(fds[i]);
    if (opened < count)
        return hw_fail(HAUL_ERESOURCE, "UCX needs %u free file descriptors (RLIMIT_NOFILE)", count);
    return HAUL_OK;
}

int hw_ucx_fail(int status, const char *what, ucs_status_t error)
{
    const struct ucx_call *call = hw_per_thread_find(&calls);
    const char *first_error = call ? call->first_error : "";

    if (error == UCS_ERR_NO_MEMORY)
        status = HAUL_ERESOURCE;
    return hw_fail(status, "UCX cannot %s: %s%s%s", what, hw_ucx.ucs_status_string(error),
                   first_error[0] ? ": " : "", first_error);
}
