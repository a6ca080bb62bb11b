/* The calling thread's last error, and the log. */
#ifndef HW_ERROR_H
#define HW_ERROR_H

#include "haulway.h"

#define HW_ERROR_SIZE 1024

void hw_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Sets the thread's message and yields `status`. The format may use %m, and hw_error() may be among
 * the arguments. It is a macro so that static analysis sees the status.
 */
#define hw_fail(status, ...) (hw_set_error(__VA_ARGS__), (status))
#define hw_no_memory(what) hw_fail(HAUL_ERESOURCE, "out of memory for %s", what)

const char *hw_error(void);
const char *hw_status_name(int status);

/* A peer's 32-bit status as HAUL_OK or an error that this release knows. */
static inline int hw_status_from_wire(uint64_t word)
{
    int32_t status = (int32_t)(uint32_t)word;

    return status <= HAUL_OK && status >= HAUL_EIO ? status : HAUL_EIO;
}

/* `level` is an enum haul_log_level. Control characters in the line become '?'. */
void hw_log(int level, const char *format, ...) __attribute__((format(printf, 2, 3)));
void hw_log_set_level(int level);
void hw_log_set_callback(haul_log_fn fn, void *arg);

#endif
