/* The blob parser. What it accepts must be written again as something that it accepts. */
#include "plugin/core/wire/blob.h"

#include "plugin/core/entry/report.h"
#include "test/fuzz/fuzz.h"

static void check_fact(const char *section, const char *item, const char *key, const char *value,
                       void *arg)
{
    for (; *item; item++)
        if ((unsigned char)*item < ' ')
            abort();
}

static void parse(const uint8_t *data, size_t length)
{
    uint8_t again[2048];
    size_t again_length = sizeof(again);
    struct hw_blob blob;

    if (hw_blob_parse(data, length, &blob))
        return;
    if (hw_describe_blob(data, length, &(struct hw_facts){check_fact}) ||
        hw_blob_write(&(struct hw_blob){blob.contact, blob.scope}, NULL, false, again,
                      &again_length) ||
        hw_blob_parse(again, again_length, &blob))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    parse(data, length);
    if (length < 20)
        return 0;

    /* With a right length and checksum, the mutations reach the body. */
    uint8_t *sealed = malloc(length);
    uint32_t word = (uint32_t)length;

    if (!sealed)
        abort();
    memcpy(sealed, data, length);
    memcpy(sealed + 12, &word, sizeof(word));
    word = hw_blob_checksum(sealed, length - sizeof(word));
    memcpy(sealed + length - sizeof(word), &word, sizeof(word));
    parse(sealed, length);
    free(sealed);
    return 0;
}
