/* Typed options from key/value strings and HAULWAY_* variables. */
#ifndef HW_OPTIONS_H
#define HW_OPTIONS_H

#include <stdbool.h>

#include "haulway.h"

enum hw_option_type {
    HW_OPTION_BOOL,     /* on, yes, true, 1 and their opposites */
    HW_OPTION_NUMBER,   /* decimal or 0x hexadecimal */
    HW_OPTION_SIZE,     /* bytes, with K, M, G or T; KB, Ki and KiB all mean 1024 */
    HW_OPTION_DURATION, /* with a unit from ns to d; read back in nanoseconds */
    HW_OPTION_CHOICE,   /* one of `words`, or a synonym; read back as its index */
    HW_OPTION_SET,      /* a list of `words` */
    HW_OPTION_TEXT,
    HW_OPTION_SECRET, /* text that is never shown */
};

struct hw_option_def {
    const char *key;
    enum hw_option_type type;
    const char *fallback; /* the default, as a user would type it */
    const char *help;
    /* Comma-separated. A number, size or duration reads these as -1, -2 and so on. */
    const char *words;
    int64_t min; /* the range of a number, size or duration */
    int64_t max;
};

/* One option's value. */
struct hw_option {
    const struct hw_option_def *def;
    const char *source; /* "default", "environment" or "program" */
    char *text;         /* trimmed */
    int64_t number;
};

struct hw_options {
    struct hw_option *items;
    size_t count;
};

/*
 * Gives each option of `tables` the program's value, else the environment's, else its default. An
 * empty value counts as unset. `tables` ends with NULL, and each table with an empty entry. Returns
 * HAUL_EINVAL for an unknown key or a bad value, and then leaves nothing to free.
 */
int hw_options_parse(struct hw_options *options, const struct hw_option_def *const *tables,
                     const struct haul_option *given, size_t given_count);

/* Logs a warning for each HAULWAY_* variable that names no option. */
void hw_options_check_environment(const struct hw_options *options);

/* Frees the parsed options. */
void hw_options_free(struct hw_options *options);

/*
 * Returns the option with that key, which must exist. It is a linear search, so read a value once,
 * when opening.
 */
const struct hw_option *hw_option(const struct hw_options *options, const char *key);

/* Searches an option by its key, and returns its value as a number. */
int64_t hw_option_number(const struct hw_options *options, const char *key);

/* Searches an option by its key, and returns its text, which lives as long as `options`. */
const char *hw_option_text(const struct hw_options *options, const char *key);

#endif
