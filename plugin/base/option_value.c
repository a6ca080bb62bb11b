/* Turns the text of one option into a number: switches, choices, sizes, times and integers. */
#include "plugin/base/option_value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin/base/error.h"
#include "plugin/base/text.h"
#include "plugin/base/util.h"

#define MAX_EXPONENT 99

struct unit {
    const char *names;
    int64_t scale;
};

static const struct unit size_units[] = {
    {"b,byte,bytes", 1},
    {"k,kb,ki,kib,kilobyte,kilobytes", HW_KIB},
    {"m,mb,mi,mib,megabyte,megabytes", HW_MIB},
    {"g,gb,gi,gib,gigabyte,gigabytes", HW_GIB},
    {"t,tb,ti,tib,terabyte,terabytes", 1024 * HW_GIB},
    {NULL, 0},
};

/* The micro sign and the Greek letter mu look alike, and keyboards give either. */
static const struct unit time_units[] = {
    {"ns,nsec,nsecs,nanosecond,nanoseconds", 1},
    {"us,usec,usecs,\u00b5s,\u03bcs,microsecond,microseconds", HW_US},
    {"ms,msec,msecs,millisecond,milliseconds", HW_MS},
    {"s,sec,secs,second,seconds", HW_SECOND},
    {"m,min,mins,minute,minutes", 60 * HW_SECOND},
    {"h,hr,hrs,hour,hours", 3600 * HW_SECOND},
    {"d,day,days", 86400 * HW_SECOND},
    {NULL, 0},
};

#define ON_WORDS "on,yes,y,true,t,1,enable,enabled"
#define OFF_WORDS "off,no,n,false,f,0,disable,disabled,never,none"

/* Words that mean the same. A choice that offers one word of a row accepts the whole row. */
static const char *const synonyms[] = {
    ON_WORDS,      OFF_WORDS, "error,err,critical,fatal", "warn,warning", "info,information,notice",
    "debug,trace",
};

static int read_bool(const char *text, int64_t *number)
{
    *number = hw_list_has(ON_WORDS, text);
    if (!*number && !hw_list_has(OFF_WORDS, text))
        return hw_fail(HAUL_EINVAL, "expected on or off");
    return HAUL_OK;
}

static bool means(const char *text, const char *word)
{
    for (size_t i = 0; i < HW_COUNT(synonyms); i++)
        if (hw_list_has(synonyms[i], word) && hw_list_has(synonyms[i], text))
            return true;
    return !strcasecmp(text, word);
}

static int read_choice(const char *words, const char *text, int64_t *number)
{
    const char *rest = words;
    char word[64];

    for (*number = 0; hw_list_next(&rest, word, sizeof(word)); ++*number)
        if (means(text, word))
            return HAUL_OK;
    return hw_fail(HAUL_EINVAL, "expected one of %s", words);
}

static int read_set(const char *words, const char *text)
{
    char item[64];

    while (hw_list_next(&text, item, sizeof(item)))
        if (!hw_list_has(words, item))
            return hw_fail(HAUL_EINVAL, "\"%s\" is not one of %s", item, words);
    return HAUL_OK;
}

/* Appends the digits at `*at` to `*value`, and counts them. An underscore may part two digits. */
static int read_digits(const char **at, double *value)
{
    int count = 0;

    for (; isdigit((unsigned char)**at); count++) {
        *value = *value * 10 + (*(*at)++ - '0');
        *at += **at == '_' && isdigit((unsigned char)(*at)[1]);
    }
    return count;
}

/* Stands for digits * 10^exponent. Scaling the digits first keeps "0.3s" exact. */
struct decimal {
    double digits;
    int exponent;
};

/* Steps over "1.5", ".5" or "1e-3". strtod() would take its decimal point from the locale. */
static bool read_decimal(const char **at, struct decimal *number)
{
    *number = (struct decimal){0};
    *at += **at == '+';

    int whole_digits = read_digits(at, &number->digits);

    if (**at == '.') {
        ++*at;
        number->exponent = -read_digits(at, &number->digits);
    }
    if (!whole_digits && !number->exponent)
        return false;
    if (tolower((unsigned char)**at) != 'e')
        return true;

    bool negative = *++*at == '-';
    double power = 0;

    *at += negative || **at == '+';
    if (!read_digits(at, &power) || power > MAX_EXPONENT)
        return false;
    number->exponent += negative ? -(int)power : (int)power;
    return true;
}

static double scaled(struct decimal number, int64_t scale)
{
    double value = number.digits * (double)scale;
    double power = 1;

    for (int i = abs(number.exponent); i; i--)
        power *= 10;
    return number.exponent < 0 ? value / power : value * power;
}

/* Saturates, so that the option's range refuses what is too large. */
static int64_t rounded_down(double value)
{
    return value < 9e18 ? (int64_t)value : INT64_MAX;
}

static bool read_integer(const char *text, int64_t *number)
{
    struct decimal decimal;
    char *end;

    errno = 0;
    *number = strtoll(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
    if (!errno && end != text && !*end)
        return true;
    if (!read_decimal(&text, &decimal) || *text)
        return false;
    *number = rounded_down(scaled(decimal, 1));
    return *number == INT64_MAX || (double)*number == scaled(decimal, 1);
}

/* Text that is copied from a document has a no-break space before its unit. */
static void skip_spaces(const char **at)
{
    static const char no_break[] = "\u00a0";

    for (;; *at += strlen(no_break)) {
        *at += strspn(*at, " \t");
        if (strncmp(*at, no_break, strlen(no_break)) != 0)
            return;
    }
}

/* Steps over a number and one of the `units`, and adds their product to `*sum`. */
static bool read_term(const char **at, const struct unit *units, double *sum)
{
    struct decimal number;
    char name[32];

    if (!read_decimal(at, &number))
        return false;
    skip_spaces(at);

    size_t length = strcspn(*at, "0123456789 \t");

    snprintf(name, sizeof(name), "%.*s", (int)length, *at);
    while (units->names && !hw_list_has(units->names, name))
        units++;
    *at += length;
    skip_spaces(at);
    *sum += scaled(number, units->scale);
    return units->names;
}

static bool read_size(const char *text, int64_t *number)
{
    const char *at = text;
    struct decimal bare;
    double bytes = 0;

    if (!strncasecmp(text, "0x", 2))
        return read_integer(text, number);
    if (read_decimal(&at, &bare) && !*at)
        bytes = scaled(bare, 1);
    else if (!read_term(&text, size_units, &bytes) || *text)
        return false;
    *number = rounded_down(bytes);
    return true;
}

/* A sum such as "1h30m". Only zero may lack its unit: "10" could mean seconds or milliseconds. */
static bool read_duration(const char *text, int64_t *number)
{
    double ns = 0;

    if (read_integer(text, number))
        return *number == 0;
    do {
        if (!read_term(&text, time_units, &ns))
            return false;
    } while (*text);
    *number = rounded_down(ns);
    return true;
}

static int read_scalar(const struct hw_option_def *def, const char *text, int64_t *number)
{
    const char *expected = "a whole number";
    const char *unit = "";
    int64_t scale = 1;
    bool valid;

    const char *rest = def->words ? def->words : "";
    char word[64];

    for (*number = -1; hw_list_next(&rest, word, sizeof(word)); --*number)
        if (!strcasecmp(word, text))
            return HAUL_OK;
    if (def->type == HW_OPTION_SIZE) {
        valid = read_size(text, number);
        expected = "a size such as 65536, 64K, 64Mi or 1.5GiB";
        unit = " bytes";
    } else if (def->type == HW_OPTION_DURATION) {
        valid = read_duration(text, number);
        expected = "a time with its unit, such as 50us, 250ms, 10s or 1h";
        scale = def->max > HW_SECOND ? HW_MS : HW_US;
        unit = def->max > HW_SECOND ? " ms" : " us";
    } else {
        valid = read_integer(text, number);
    }
    if (!valid)
        return hw_fail(HAUL_EINVAL, "expected %s%s%s", expected, def->words ? ", or " : "",
                       def->words ? def->words : "");
    if (*number < def->min || *number > def->max)
        return hw_fail(HAUL_EINVAL, "it must be from %" PRId64 " to %" PRId64 "%s",
                       def->min / scale, def->max / scale, unit);
    return HAUL_OK;
}

int hw_option_value(const struct hw_option_def *def, const char *text, int64_t *number)
{
    *number = 0;
    switch (def->type) {
    case HW_OPTION_BOOL:
        return read_bool(text, number);
    case HW_OPTION_CHOICE:
        return read_choice(def->words, text, number);
    case HW_OPTION_SET:
        return read_set(def->words, text);
    case HW_OPTION_TEXT:
    case HW_OPTION_SECRET:
        return HAUL_OK;
    default:
        return read_scalar(def, text, number);
    }
}
