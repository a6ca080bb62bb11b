#include "plugin/base/option_value.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "plugin/base/error.h"
#include "plugin/base/text.h"
#include "plugin/base/util.h"

struct unit {
    const char *names;
    int64_t scale;
};

static const struct unit size_units[] = {
    {"b", 1}, {"k,kb,kib", HW_KIB}, {"m,mb,mib", HW_MIB}, {"g,gb,gib", HW_GIB}, {NULL, 0},
};

static const struct unit time_units[] = {
    {"ns", 1},
    {"us,usec,µs", HW_US},
    {"ms,msec", HW_MS},
    {"s,sec,second,seconds", HW_SECOND},
    {"min,minute,minutes", 60 * HW_SECOND},
    {NULL, 0},
};

static int word_index(const char *words, const char *word)
{
    char item[64];

    for (int i = 0; hw_list_next(&words, item, sizeof(item)); i++)
        if (!strcasecmp(item, word))
            return i;
    return -1;
}

static int read_bool(const char *text, int64_t *number)
{
    *number = hw_list_has("on,yes,y,true,1", text);
    if (!*number && !hw_list_has("off,no,n,false,0", text))
        return hw_fail(HAUL_EINVAL, "expected on or off");
    return HAUL_OK;
}

static int read_set(const char *words, const char *text)
{
    char item[64];

    while (hw_list_next(&text, item, sizeof(item)))
        if (word_index(words, item) < 0)
            return hw_fail(HAUL_EINVAL, "\"%s\" is not one of %s", item, words);
    return HAUL_OK;
}

static bool read_integer(const char *text, int64_t *number)
{
    char *end;

    errno = 0;
    *number = strtoll(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
    return !errno && end != text && !*end;
}

/* Reads "1.5 MiB". It avoids strtod(), whose decimal point follows the host's locale. */
static bool read_quantity(const char *text, const struct unit *units, bool bare, int64_t *number)
{
    const char *at = text;
    double value = 0;
    double divisor = 1;

    while (isdigit((unsigned char)*at))
        value = value * 10 + (*at++ - '0');
    if (*at == '.' && isdigit((unsigned char)at[1])) {
        for (at++; isdigit((unsigned char)*at); at++) {
            value = value * 10 + (*at - '0');
            divisor *= 10;
        }
    }
    if (at == text)
        return false;
    at += strspn(at, " ");
    while (*at && units->names && !hw_list_has(units->names, at))
        units++;
    if (!units->names || (!*at && !bare && value != 0))
        return false;
    value = value * (double)units->scale / divisor;
    *number = value < 9e18 ? (int64_t)value : INT64_MAX;
    return true;
}

static int read_scalar(const struct hw_option_def *def, const char *text, int64_t *number)
{
    const char *expected = "a whole number";
    const char *unit = "";
    int64_t scale = 1;
    bool valid;

    *number = -1;
    if (def->words && !strcasecmp(def->words, text))
        return HAUL_OK;
    if (def->type == HW_OPTION_SIZE) {
        valid = read_quantity(text, size_units, true, number);
        expected = "a size such as 65536, 64K or 1.5MiB";
        unit = " bytes";
    } else if (def->type == HW_OPTION_DURATION) {
        valid = read_quantity(text, time_units, false, number);
        expected = "a time with its unit, such as 50us, 250ms or 10s";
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
        *number = word_index(def->words, text);
        return *number < 0 ? hw_fail(HAUL_EINVAL, "expected one of %s", def->words) : HAUL_OK;
    case HW_OPTION_SET:
        return read_set(def->words, text);
    case HW_OPTION_TEXT:
    case HW_OPTION_SECRET:
        return HAUL_OK;
    default:
        return read_scalar(def, text, number);
    }
}
