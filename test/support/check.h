/* Checks. One that fails says where and why, and ends the process. Any thread may use them. */
#ifndef T_CHECK_H
#define T_CHECK_H

#include <haulway.h>
#include <stdbool.h>

#define T_PRINTF(f, a) __attribute__((format(printf, f, a)))

/* Notes the place, which a failure and the watchdog report. */
#define T_HERE() t_here(__FILE__, __LINE__)

#define FAIL(...) (T_HERE(), t_fail(__VA_ARGS__))
#define CHECK_THAT(condition, ...) (T_HERE(), (condition) ? (void)0 : FAIL(__VA_ARGS__))
#define CHECK(condition) CHECK_THAT(condition, "%s is false", #condition)
#define CHECK_EQ(got, want) T_CHECK_WITH(t_check_eq, uint64_t, #got, got, want)
#define CHECK_STR(got, want) T_CHECK_WITH(t_check_str, const char *, #got, got, want)
/* Ignores case. */
#define CHECK_HAS(text, part) T_CHECK_WITH(t_check_has, const char *, #text, text, part)
/* A negative status must also leave a message in last_error(). */
#define CHECK_STATUS(call, want) T_CHECK_WITH(t_check_status, int, #call, call, want)
#define CHECK_OK(call) T_CHECK_WITH(t_check_status, int, #call, call, HAUL_OK)
#define CHECK_ERROR(call, want, part)                                                              \
    (T_CHECK_WITH(t_check_status, int, #call, call, want), CHECK_HAS(haul->last_error(), part))
/* HAUL_OK or HAUL_PENDING. */
#define CHECK_POSTED(call) T_CHECK_WITH(t_check_posted, int, #call, call, HAUL_OK)
/* Tries every millisecond, until t_timeout() has passed. */
#define CHECK_SOON(condition)                                                                      \
    for (int64_t t_end_ = t_now() + t_timeout(); T_HERE(), !(condition); t_sleep(1000))            \
    CHECK_THAT(t_now() < t_end_, "%s stayed false", #condition)

#define T_CHECK_WITH(fn, type, text, got, want)                                                    \
    __extension__({                                                                                \
        T_HERE();                                                                                  \
        type t_got_ = (type)(got);                                                                 \
        T_HERE();                                                                                  \
        fn(text, t_got_, (type)(want));                                                            \
    })

/* Implements T_HERE(). */
void t_here(const char *file, int line);
/* Adds "while ..." to this thread's next failure: for a check in a loop. */
void t_context(const char *format, ...) T_PRINTF(1, 2);
/* Prints the place and the message, and ends the process. */
_Noreturn void t_fail(const char *format, ...) T_PRINTF(1, 2);
/* Implements CHECK_EQ(). `text` is the source of the expression, here and below. */
void t_check_eq(const char *text, uint64_t got, uint64_t want);
/* Implements CHECK_STR(). */
void t_check_str(const char *text, const char *got, const char *want);
/* Implements CHECK_HAS(). */
void t_check_has(const char *text, const char *got, const char *part);
/* Implements CHECK_STATUS(). */
void t_check_status(const char *text, int got, int want);
/* Implements CHECK_POSTED(). */
void t_check_posted(const char *text, int got, int want);

/* Monotonic microseconds, comparable between the processes of one machine. */
int64_t t_now(void);
/* Sleeps for that many microseconds, also through signals. */
void t_sleep(int64_t us);

#endif
