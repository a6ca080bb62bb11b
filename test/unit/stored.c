/* Reads the stored bytes, and compares others with them. */
#include "test/unit/stored.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/support/check.h"

static void append_hex(struct stored *out, const char *line)
{
    for (char *end;; line = end) {
        unsigned long byte = strtoul(line, &end, 16);

        if (end == line)
            return;
        CHECK(byte <= UINT8_MAX && out->length < sizeof(out->bytes));
        out->bytes[out->length++] = (uint8_t)byte;
    }
}

struct stored stored(const char *file, const char *name)
{
    const char *root = getenv("HAUL_TEST_SOURCE");
    struct stored out = {0};
    char path[PATH_MAX];
    char line[256];
    bool inside = false;

    snprintf(path, sizeof(path), "%s/test/unit/format2/%s.hex", root ? root : ".", file);

    FILE *stream = fopen(path, "r");

    CHECK_THAT(stream, "cannot open %s", path);
    while (fgets(line, sizeof(line), stream)) {
        line[strcspn(line, "#\n")] = 0;
        if (line[0] == '@')
            inside = !strcmp(line + 1, name);
        else if (inside)
            append_hex(&out, line);
    }
    fclose(stream);
    CHECK_THAT(out.length, "%s has no section %s", path, name);
    return out;
}

void check_same_bytes(const void *bytes, size_t length, const char *file, const char *name)
{
    struct stored want = stored(file, name);
    const uint8_t *got = bytes;

    for (size_t i = 0; i < length && i < want.length; i++)
        CHECK_THAT(got[i] == want.bytes[i], "%s: byte %zu is %#x, and %#x is stored", name, i,
                   got[i], want.bytes[i]);
    CHECK_THAT(length == want.length, "%s: %zu bytes, and %zu are stored", name, length,
               want.length);
}
