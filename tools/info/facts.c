/* Keeps lists of facts, and packs them as strings that each end with a zero byte. */
#include "tools/info/facts.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define MAX_UNPACKED 65536

bool same(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static char *copy(const char *text)
{
    return memcpy(allocate(strlen(text) + 1, 1), text, strlen(text));
}

void facts_add(const char *section, const char *item, const char *key, const char *value, void *arg)
{
    struct facts *facts = arg;

    /* The room doubles at each power of two. */
    if (!(facts->count & (facts->count - 1)))
        facts->items =
            reallocate(facts->items, facts->count ? 2 * facts->count : 1, sizeof(*facts->items));
    facts->items[facts->count++] = (struct fact){copy(section), copy(item), copy(key), copy(value)};
}

void facts_append(struct facts *facts, const struct facts *more)
{
    FOR_EACH_FACT(at, more)
        facts_add(at->section, at->item, at->key, at->value, facts);
}

static struct fact *find(const struct facts *facts, const char *section, const char *item,
                         const char *key)
{
    for (size_t i = 0; i < facts->count; i++) {
        struct fact *at = &facts->items[i];

        if (same(at->key, key) && same(at->item, item) && same(at->section, section))
            return at;
    }
    return NULL;
}

const char *facts_get(const struct facts *facts, const char *section, const char *item,
                      const char *key)
{
    const struct fact *found = find(facts, section, item, key);

    return found ? found->value : "";
}

void facts_free(struct facts *facts)
{
    FOR_EACH_FACT(at, facts) {
        free(at->section);
        free(at->item);
        free(at->key);
        free(at->value);
    }
    free(facts->items);
    *facts = (struct facts){0};
}

void note(struct facts *facts, const char *key, const char *format, ...)
{
    struct fact *old = find(facts, "", "", key);
    va_list arguments;
    char *value;

    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0)
        die("out of memory");
    va_end(arguments);
    if (old) {
        free(old->value);
        old->value = value;
        return;
    }
    facts_add("", "", key, value, facts);
    free(value);
}

void note_number(struct facts *facts, const char *key, uint64_t number)
{
    note(facts, key, "%" PRIu64, number);
}

void note_figure(struct facts *facts, const char *key, double value)
{
    note(facts, key, value < 100 ? "%.3g" : "%.0f", value);
}

const char *noted(const struct facts *facts, const char *key)
{
    return facts_get(facts, "", "", key);
}

uint64_t noted_number(const struct facts *facts, const char *key)
{
    return strtoull(noted(facts, key), NULL, 10);
}

double noted_figure(const struct facts *facts, const char *key)
{
    return strtod(noted(facts, key), NULL);
}

char *facts_pack(const struct facts *facts, size_t *length)
{
    char *message = NULL;
    FILE *file = open_memstream(&message, length);

    if (!file)
        die("out of memory");
    FOR_EACH_FACT(at, facts)
        fprintf(file, "%s%c%s%c%s%c%s%c", at->section, 0, at->item, 0, at->key, 0, at->value, 0);
    if (fclose(file))
        die("out of memory");
    return message;
}

void facts_unpack(struct facts *facts, const char *message, size_t length)
{
    while (facts->count < MAX_UNPACKED) {
        const char *fields[4];

        for (size_t i = 0; i < COUNT(fields); i++) {
            size_t size = length ? strnlen(message, length) + 1 : 1;

            if (size > length)
                return;
            fields[i] = message;
            message += size;
            length -= size;
        }
        facts_add(fields[0], fields[1], fields[2], fields[3], facts);
    }
}

int facts_notify(haul_peer_t peer, struct facts *facts)
{
    size_t length;
    char *message = facts_pack(facts, &length);
    int status = haul->notify(peer, message, length);

    free(message);
    facts_free(facts);
    return status;
}
