/* Text that came from a user or a peer. */
#ifndef HW_TEXT_H
#define HW_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* Returns whether the text is well-formed UTF-8 without control characters. */
bool hw_text_is_plain(const char *text, size_t length);

/*
 * Copies as much of the text as fits into `out`, with '?' for each byte that is not plain, and ends
 * it with a zero byte. `out` may be `text`.
 */
void hw_text_clean(char *out, size_t size, const char *text, size_t length);

/* Appends to the string in `out`, as far as it fits. */
void hw_text_append(char *out, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/*
 * Copies the next item of a comma-separated list, trimmed, and moves `*list` past it. It skips
 * empty items. Returns false at the end.
 */
bool hw_list_next(const char **list, char *item, size_t size);

/* Returns whether a comma-separated list holds `word`, ignoring case. */
bool hw_list_has(const char *list, const char *word);

#endif
