/* The calling thread's last error, and the log. */
#ifndef HW_ERROR_H
#define HW_ERROR_H

#include "haulway.h"

#define HW_ERROR_SIZE 1024

/* Sets the calling thread's error message, and keeps errno. Most callers use hw_fail(). */
void hw_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Sets the thread's message and yields `status`. The format may use %m, and hw_error() may be among
 * the arguments. It is a macro so that static analysis sees the status.
 */
#define hw_fail(status, ...) (hw_set_error(__VA_ARGS__), (status))

/* Sets the message that there was no memory for `what`, and yields HAUL_ERESOURCE. */
#define hw_no_memory(what) hw_fail(HAUL_ERESOURCE, "out of memory for %s", what)

/*
 * Returns the calling thread's last error message, or "". It is valid until the thread's next
 * error.
 */
const char *hw_error(void);

/* Returns a status's name, such as "HAUL_EBUSY", or "unknown". */
const char *hw_status_name(int status);

/*
 * Returns a peer's 32-bit status as HAUL_OK or an error. One that this release does not know
 * becomes HAUL_EIO.
 */
static inline int hw_status_from_wire(uint64_t word)
{
    int32_t status = (int32_t)(uint32_t)word;

    return status <= HAUL_OK && status >= HAUL_EIO ? status : HAUL_EIO;
}

/*
 * Logs one line at an enum haul_log_level, with '?' for each control character. Any thread may call
 * it. It keeps errno.
 */
void hw_log(int level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets the most detailed level that the process logs. Any thread may call it. */
void hw_log_set_level(int level);

/*
 * Sends the log to `fn`, or with NULL to stderr. Once it returns, the previous function is no
 * longer called.
 */
void hw_log_set_callback(haul_log_fn fn, void *arg);

#endif
