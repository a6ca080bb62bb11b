/* Loads a library with dlopen(), and fills a table with its functions. */
#include "plugin/base/dl.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "plugin/base/error.h"
#include "plugin/base/text.h"

int hw_dl_load(const char *sonames, const struct hw_symbol *symbols, size_t count, void *table)
{
    char soname[PATH_MAX];
    void *library = NULL;

    for (const char *list = sonames; !library && hw_list_next(&list, soname, sizeof(soname));)
        library = dlopen(soname, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return hw_fail(HAUL_ENOPATH, "cannot load %s: %s", sonames, dlerror());
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);

        if (!function)
            return hw_fail(HAUL_ENOPATH, "%s is too old: it lacks %s", soname, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &function, sizeof(function));
    }
    return HAUL_OK;
}
