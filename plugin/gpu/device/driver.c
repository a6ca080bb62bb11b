/* Loads the CUDA driver and looks up its entry points. */
#include "plugin/gpu/device/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "plugin/base/dl.h"
#include "plugin/base/util.h"

#define SONAME "libcuda.so.1"

struct entry_point {
    const char *name;
    int version;
    size_t offset;
};

#define ENTRY(name, version) {"cu" #name, version, offsetof(struct hw_cuda, name)},

static const struct entry_point required[] = {HW_CUDA_FUNCTIONS(ENTRY){0}};
static const struct entry_point newer[] = {HW_CUDA_NEWER_FUNCTIONS(ENTRY){0}};

struct hw_cuda hw_cuda;

static int load_status;
static char load_error[HW_ERROR_SIZE];
static atomic_bool load_tried;

static bool resolve(PFN_cuGetProcAddress_v11030 lookup, const struct entry_point *entry)
{
    void *function = NULL;

    if (lookup(entry->name, &function, entry->version, CU_GET_PROC_ADDRESS_LEGACY_STREAM))
        function = NULL;
    memcpy((char *)&hw_cuda + entry->offset, &function, sizeof(function));
    return function;
}

static void load(void)
{
    static const struct hw_symbol symbol = {"cuGetProcAddress", 0};
    PFN_cuGetProcAddress_v11030 lookup;

    load_status = hw_dl_load(SONAME, &symbol, 1, &lookup);
    for (const struct entry_point *entry = required; !load_status && entry->name; entry++)
        if (!resolve(lookup, entry))
            load_status = hw_fail(HAUL_ENOPATH, SONAME " is too old: it lacks %s", entry->name);
    for (const struct entry_point *entry = newer; !load_status && entry->name; entry++)
        resolve(lookup, entry);
    if (load_status)
        snprintf(load_error, sizeof(load_error), "%s", hw_error());
    atomic_store(&load_tried, true);
}

int hw_cuda_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return load_status ? hw_fail(load_status, "%s", load_error) : HAUL_OK;
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *count)
{
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

bool hw_cuda_load_if_present(void)
{
    static atomic_ullong missing_at;

    if (!atomic_load(&load_tried)) {
        unsigned long long count = 0;

        /* A miss searches the disk, so it is repeated only after another object was loaded. */
        dl_iterate_phdr(read_load_count, &count);
        if (atomic_load(&missing_at) == count)
            return false;
        if (!dlopen(SONAME, RTLD_LAZY | RTLD_NOLOAD)) {
            atomic_store(&missing_at, count);
            return false;
        }
    }
    return hw_cuda_load() == HAUL_OK;
}

const char *hw_cuda_text(CUresult result)
{
    const char *text = NULL;

    return hw_cuda.GetErrorString(result, &text) || !text ? "unknown error" : text;
}
