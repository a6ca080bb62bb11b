/* What the tools share: loading the library, dying with a reason, and JSON. */
#ifndef TOOL_H
#define TOOL_H

#include <haulway.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define EXIT_USAGE 2

extern const struct haul_api *haul;
/* If it is set, it gets the message of die() and refuse() in place of stderr. */
extern void (*last_words)(const char *message);

/* Sets `haul`, from the library beside this program if there is one. Returns that file's name. */
const char *load_library(void);

/* Prints the message on stderr, and exits with a failure. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Dies for a mistake on the command line. */
_Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Refuses the flag for which getopt_long() returned `result`, '?' or ':'. */
_Noreturn void refuse_flag(int result, char **argv);
/* Dies with "cannot <doing>", the library's last error and the name of `status`. */
_Noreturn void die_of(int status, const char *doing);

/* Dies if a call to the library failed. */
static inline int must(int status, const char *doing)
{
    if (status < 0)
        die_of(status, doing);
    return status;
}

/* Destroys it, and repeats that while it is busy. */
void agent_close(haul_agent_t agent);

/* Monotonic seconds. */
static inline double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Does calloc(), but dies when memory runs out. */
void *allocate(size_t count, size_t size);
/* Does reallocarray(), but dies when memory runs out. */
void *reallocate(void *array, size_t count, size_t size);

/* Splits the argument of --option in place. The option `key` is copied, and erased there. */
struct haul_option parse_option(char *text);
/* The last of these options with that key, else the environment's `variable`; NULL if unset. */
const char *option_value(const struct haul_option *options, size_t count, const char *key,
                         const char *variable);

/* Prints a quoted string that is valid JSON whatever bytes `text` holds. */
void json_string(FILE *file, const char *text);
/*
 * Returns a copy to be freed, in which control characters and bytes that are not UTF-8 are written
 * as \xNN, so that it cannot drive a terminal. NULL if memory runs out.
 */
char *plain_text(const char *text);
/* Dies if anything that was printed could not be written. */
void flush_output(void);

#endif
