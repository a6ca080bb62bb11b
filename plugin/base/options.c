/* Fills an agent's options from their defaults, the program's values and the environment. */
#include "plugin/base/options.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/option_value.h"
#include "plugin/base/util.h"

#define PREFIX "HAULWAY_"
#define PYTHON_SWITCH PREFIX "REPLACE_NIXL=" /* the Python package reads this variable */
#define KEY_SIZE 64

static const char by_program[] = "program";

static const char *trim(const char *text, size_t *length)
{
    while (*length && isspace((unsigned char)text[*length - 1]))
        --*length;
    for (; *length && isspace((unsigned char)*text); --*length)
        text++;
    return text;
}

/* "Busy-Timeout " becomes "busy_timeout". */
static void normalise_key(char key[KEY_SIZE], const char *text, size_t length)
{
    text = trim(text, &length);
    length = hw_min(length, KEY_SIZE - 1);
    for (size_t i = 0; i < length; i++)
        key[i] = (char)(text[i] == '-' ? '_' : tolower((unsigned char)text[i]));
    key[length] = 0;
}

static struct hw_option *find(const struct hw_options *options, const char *key)
{
    for (size_t i = 0; i < options->count; i++)
        if (!strcmp(options->items[i].def->key, key))
            return &options->items[i];
    return NULL;
}

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[KEY_SIZE];
    size_t length = strlen(b);

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= length; j++) {
            size_t best = hw_min(hw_min(row[j], row[j - 1]) + 1, diagonal + (*a != b[j - 1]));

            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

/* Writes the hint for an unknown key: the nearest option, if two edits or fewer lead to it. */
static void suggest(const struct hw_options *options, const char *key, char *out, size_t size)
{
    size_t best = 3;

    snprintf(out, size, "haulway-info lists the options");
    for (size_t i = 0; i < options->count; i++) {
        size_t distance = edit_distance(key, options->items[i].def->key);

        if (distance < best) {
            best = distance;
            snprintf(out, size, "did you mean \"%s\"?", options->items[i].def->key);
        }
    }
}

/* An env file may hand on the quotes that a shell would have taken off. */
static const char *unquote(const char *text, size_t *length)
{
    if (*length < 2 || !strchr("\"'", text[0]) || text[*length - 1] != text[0])
        return text;
    *length -= 2;
    return trim(text + 1, length);
}

/* An empty value leaves the default. `label` names the option in the error. */
static int set(struct hw_option *option, const char *value, const char *source, const char *label)
{
    size_t length = value ? strlen(value) : 0;

    value = trim(value ? value : "", &length);
    if (option->def->type != HW_OPTION_SECRET) {
        value = unquote(value, &length);
        while (length && (value[length - 1] == ',' || value[length - 1] == ' '))
            length--;
    }
    if (!length && option->text)
        return HAUL_OK;
    free(option->text);
    option->text = strndup(value, length);
    option->source = source;
    if (!option->text)
        return hw_no_memory("options");
    if (hw_option_value(option->def, option->text, &option->number))
        return hw_fail(HAUL_EINVAL, "%s=\"%s\": %s", label, option->text, hw_error());
    return HAUL_OK;
}

static int set_given(struct hw_options *options, const struct haul_option *given, size_t index)
{
    char key[KEY_SIZE];
    char text[128];

    if (!given->key)
        return hw_fail(HAUL_EINVAL, "option %zu has a NULL key", index);
    normalise_key(key, given->key, strlen(given->key));

    struct hw_option *option = find(options, key);

    if (!option) {
        suggest(options, key, text, sizeof(text));
        return hw_fail(HAUL_EINVAL, "unknown option \"%s\"; %s", given->key, text);
    }
    snprintf(text, sizeof(text), "option %s", key);
    return set(option, given->value, by_program, text);
}

static int set_from_environment(struct hw_option *option)
{
    char name[sizeof(PREFIX) + KEY_SIZE];

    snprintf(name, sizeof(name), PREFIX "%s", option->def->key);
    for (char *at = name; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return set(option, secure_getenv(name), "environment", name);
}

static int set_defaults(struct hw_options *options, const struct hw_option_def *const *tables)
{
    size_t count = 0;

    for (size_t t = 0; tables[t]; t++)
        for (const struct hw_option_def *def = tables[t]; def->key; def++)
            count++;
    options->count = 0;
    options->items = calloc(count + 1, sizeof(*options->items));
    if (!options->items)
        return hw_no_memory("options");
    for (size_t t = 0; tables[t]; t++) {
        for (const struct hw_option_def *def = tables[t]; def->key; def++) {
            struct hw_option *option = &options->items[options->count++];

            option->def = def;
            int status = set(option, def->fallback, "default", def->key);

            if (status)
                return status;
        }
    }
    return HAUL_OK;
}

int hw_options_parse(struct hw_options *options, const struct hw_option_def *const *tables,
                     const struct haul_option *given, size_t given_count)
{
    int status = set_defaults(options, tables);

    for (size_t i = 0; !status && i < given_count; i++)
        status = set_given(options, &given[i], i);
    for (size_t i = 0; !status && i < options->count; i++)
        if (options->items[i].source != by_program)
            status = set_from_environment(&options->items[i]);
    if (status)
        hw_options_free(options);
    return status;
}

void hw_options_check_environment(const struct hw_options *options)
{
    for (char **entry = environ; entry && *entry; entry++) {
        size_t length = strcspn(*entry, "=");
        char key[KEY_SIZE];
        char hint[128];

        if (strncmp(*entry, PREFIX, strlen(PREFIX)) != 0)
            continue;
        if (strncmp(*entry, PYTHON_SWITCH, strlen(PYTHON_SWITCH)) == 0)
            continue;
        normalise_key(key, *entry + strlen(PREFIX), length - strlen(PREFIX));
        if (!find(options, key))
            suggest(options, key, hint, sizeof(hint));
        else if (strspn(*entry, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") < length)
            snprintf(hint, sizeof(hint), "write it in capitals, with underscores");
        else
            continue;
        hw_log(HAUL_LOG_WARN, "%.*s names no option and is ignored; %s", (int)length, *entry, hint);
    }
}

void hw_options_free(struct hw_options *options)
{
    for (size_t i = 0; i < options->count; i++)
        free(options->items[i].text);
    free(options->items);
    *options = (struct hw_options){0};
}

const struct hw_option *hw_option(const struct hw_options *options, const char *key)
{
    return find(options, key);
}

int64_t hw_option_number(const struct hw_options *options, const char *key)
{
    const struct hw_option *option = find(options, key);

    return option ? option->number : 0;
}

const char *hw_option_text(const struct hw_options *options, const char *key)
{
    const struct hw_option *option = find(options, key);

    return option ? option->text : "";
}
