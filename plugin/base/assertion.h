/*
 * Checks of the library's own rules, never of its input. They run only in a build with a sanitizer,
 * since a released library must not end its host.
 */
#ifndef HW_ASSERTION_H
#define HW_ASSERTION_H

#include "plugin/base/error.h"

/* --enable-sanitize sets it to 1. */
#ifndef HW_ASSERTIONS
#define HW_ASSERTIONS 0
#endif

/* An expression. Where assertions are off, the condition is compiled but not evaluated. */
#define HW_ASSERT(condition)                                                                       \
    (!HW_ASSERTIONS || (condition) ? (void)0 : hw_assertion_failed(#condition, __FILE__, __LINE__))

/* Logs the failed condition, and ends the process. */
static inline _Noreturn void hw_assertion_failed(const char *condition, const char *file, int line)
{
    hw_log(HAUL_LOG_ERROR, "%s:%d: the assertion %s has failed", file, line, condition);
    __builtin_trap();
}

#endif
