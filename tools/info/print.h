/* Prints facts as they come, as text or as JSON. */
#ifndef INFO_PRINT_H
#define INFO_PRINT_H

#include "tools/common/tool.h"

struct printer {
    bool json;
    size_t facts;
    char section[64], item[HAUL_MAX_NAME + 1]; /* the previous fact's */
};

/* Prints spaces, and then text that cannot drive the terminal. Returns the length printed. */
int print_plain(int indent, const char *text);
/* Prints such text from the cursor's column on, in lines that fit the terminal if there is one. */
void print_wrapped(int column, const char *text);
/* A haul_fact_fn, whose `arg` is the printer. */
void print_fact(const char *section, const char *item, const char *key, const char *value,
                void *arg);
/* Closes the JSON list, if there is one, and flushes the output. */
void print_end(const struct printer *printer);

#endif
