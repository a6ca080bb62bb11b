/* Keeps each thread's last error, names the statuses, and writes the log. */
#include "plugin/base/error.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "plugin/base/per_thread.h"
#include "plugin/base/text.h"
#include "plugin/base/util.h"

HW_PER_THREAD(last_error);
static atomic_bool lacked_room; /* some thread had no memory for its text */

static atomic_int log_level = HAUL_LOG_WARN;
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static haul_log_fn log_fn;
static void *log_arg;

/* Another thread may have held the lock at the fork. */
static void reset_log_lock(void)
{
    pthread_mutex_init(&log_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, reset_log_lock);
}

void hw_set_error(const char *format, ...)
{
    char *room = hw_per_thread_get(&last_error, HW_ERROR_SIZE);
    char text[HW_ERROR_SIZE];
    int saved = errno;
    va_list args;

    if (!room) {
        lacked_room = true;
        return;
    }
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    hw_text_clean(room, HW_ERROR_SIZE, text, strlen(text));
    errno = saved;
}

const char *hw_error(void)
{
    const char *text = hw_per_thread_find(&last_error);

    return text ? text : lacked_room ? "out of memory, also for the text of the error" : "";
}

const char *hw_status_name(int status)
{
    static const char *const names[] = {
        "HAUL_PENDING", "HAUL_OK",        "HAUL_EINVAL",    "HAUL_ESTALE",    "HAUL_ERANGE",
        "HAUL_EBLOB",   "HAUL_EVERSION",  "HAUL_ERESOURCE", "HAUL_ELIMIT",    "HAUL_ESPACE",
        "HAUL_EBUSY",   "HAUL_EAGAIN",    "HAUL_ESTATE",    "HAUL_ENOTFOUND", "HAUL_ENOPATH",
        "HAUL_EDENIED", "HAUL_ETIMEDOUT", "HAUL_ELOST",     "HAUL_EREVOKED",  "HAUL_ECANCELED",
        "HAUL_EFENCE",  "HAUL_EIO",
    };
    _Static_assert(HW_COUNT(names) == HAUL_PENDING - HAUL_EIO + 1, "a status has no name");

    return status <= HAUL_PENDING && status >= HAUL_EIO ? names[HAUL_PENDING - status] : "unknown";
}

void hw_log(int level, const char *format, ...)
{
    static const char *const labels[] = {"", "error", "warning", "info", "debug"};
    char text[HW_ERROR_SIZE + 256];
    char line[sizeof(text)];
    int saved = errno;
    va_list args;

    if (level > atomic_load_explicit(&log_level, memory_order_relaxed))
        return;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    hw_text_clean(line, sizeof(line), text, strlen(text));

    pthread_mutex_lock(&log_lock);
    if (log_fn)
        log_fn(level, line, log_arg);
    else
        fprintf(stderr, "haulway: %s: %s\n", labels[level], line);
    pthread_mutex_unlock(&log_lock);
    errno = saved;
}

void hw_log_set_level(int level)
{
    atomic_store(&log_level, level);
}

void hw_log_set_callback(haul_log_fn fn, void *arg)
{
    pthread_mutex_lock(&log_lock);
    log_fn = fn;
    log_arg = arg;
    pthread_mutex_unlock(&log_lock);
}
