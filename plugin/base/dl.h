/* Loads an optional library by soname. It is never unloaded. */
#ifndef HW_DL_H
#define HW_DL_H

#include <stdbool.h>
#include <stddef.h>

struct hw_symbol {
    const char *name;
    size_t offset; /* of the function pointer in the caller's table */
};

/*
 * Makes the hw_symbol of a function, for a table whose members are named after the
 * functions.
 */
#define HW_SYMBOL(table, function)                                                                 \
    {                                                                                              \
#function, offsetof(table, function)                                                       \
    }

/*
 * Tries each of the comma-separated `sonames`, and fills `table` from the first that loads. Fails
 * with HAUL_ENOPATH. The caller makes sure that it runs once for a table.
 */
int hw_dl_load(const char *sonames, const struct hw_symbol *symbols, size_t count, void *table);

#endif
