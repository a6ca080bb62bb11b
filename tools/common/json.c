/* Makes any text safe to print: as a JSON string, or for a terminal. */
#include <stdlib.h>
#include <string.h>

#include "tools/common/tool.h"

/* The length of the well-formed UTF-8 sequence of several bytes at `text`, or 0. */
static int sequence_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};

    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    int length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fu >> length);

    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    if (code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return 0;
    return length;
}

/* Whether a well-formed sequence is one of U+0080 to U+009F, which some terminals obey. */
static bool is_wide_control(const unsigned char *text)
{
    return text[0] == 0xc2 && text[1] < 0xa0;
}

char *plain_text(const char *text)
{
    char *plain = calloc(strlen(text) + 1, sizeof("\\xNN")), *end = plain;

    for (const unsigned char *at = (const unsigned char *)text; plain && *at;) {
        int length = *at >= ' ' && *at < 0x7f ? 1 : sequence_length(at);

        if (!length || is_wide_control(at)) {
            end += sprintf(end, "\\x%02x", *at++);
            continue;
        }
        end = mempcpy(end, at, length);
        at += length;
    }
    return plain;
}

void json_string(FILE *file, const char *text)
{
    fputc('"', file);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = sequence_length(at);

        if (length && is_wide_control(at))
            fprintf(file, "\\u%04x", at[1]);
        else if (length)
            fwrite(at, 1, length, file);
        else if (*at >= 0x80)
            fputs("\\ufffd", file);
        else if (*at == '"' || *at == '\\')
            fprintf(file, "\\%c", *at);
        else if (*at < ' ' || *at == 0x7f)
            fprintf(file, "\\u%04x", *at);
        else
            fputc(*at, file);
        at += length ? length : 1;
    }
    fputc('"', file);
}
