/*
 * Puts variables into the environment while UCX loads. There is no other way to configure its
 * constructors, which would take over five signals, and patch mmap() and related calls while other
 * threads run them.
 *
 * The host's other threads may be using the environment too:
 *
 * - Adding with setenv() could free the array under another thread's getenv(). So `environ` moves
 *   to a longer copy, which is never freed.
 * - The old array is never put back, since the host may have changed the copy, or had the old one
 *   freed. Our variables leave by unsetenv(), which takes libc's lock, edits whichever array is in
 *   use and frees nothing.
 *
 * libc does not export that lock, so a change that lands in the few instructions between the last
 * comparison and the exchange in switch_to() is still lost.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/util.h"
#include "ucx_backend/library.h"

static const struct {
    const char *name;
    char *variable;
} overrides[] = {
    {"UCX_HANDLE_ERRORS", "UCX_HANDLE_ERRORS=none"},
    {"UCX_DEBUG_SIGNO", "UCX_DEBUG_SIGNO=0"},
    {"UCX_MEM_EVENTS", "UCX_MEM_EVENTS=n"},
    {"UCX_MEMTYPE_CACHE", "UCX_MEMTYPE_CACHE=n"},
};

/* Every copy that has been the environment stays on this list, so that it is no leak. */
static struct copy {
    struct copy *older;
    char *variables[];
} * copies;

/* Stores the overrides whose names the environment lacks, and counts them. */
static size_t find_missing(char **missing)
{
    size_t count = 0;

    for (size_t i = 0; i < HW_COUNT(overrides); i++)
        if (!getenv(overrides[i].name))
            missing[count++] = overrides[i].variable;
    return count;
}

/* False if the environment is no longer the `count` variables that the copy starts with. */
static bool switch_to(struct copy *copy, char **original, size_t count)
{
    if (original &&
        (memcmp(original, copy->variables, count * sizeof(*original)) != 0 || original[count]))
        return false;
    if (!__sync_bool_compare_and_swap(&environ, original, copy->variables))
        return false;
    copy->older = copies;
    copies = copy;
    return true;
}

int hw_ucx_environment_set(void)
{
    char *missing[HW_COUNT(overrides)];

    for (size_t extra; (extra = find_missing(missing));) {
        char **original = environ;
        size_t count = 0;

        while (original && original[count])
            count++;

        struct copy *copy = calloc(1, sizeof(*copy) + (count + extra + 1) * sizeof(char *));

        if (!copy)
            return hw_no_memory("loading UCX");
        for (size_t i = 0; i < count + extra; i++)
            copy->variables[i] = i < count ? original[i] : missing[i - count];
        if (!switch_to(copy, original, count))
            free(copy);
        /* Waits out a setenv() that began before the switch. It may undo it, hence the loop. */
        unsetenv("HAULWAY_NO_SUCH_VARIABLE");
    }
    return HAUL_OK;
}

void hw_ucx_environment_restore(void)
{
    /* Last first, so that no variable moves under a getenv(). Ours are told by their address. */
    for (size_t i = HW_COUNT(overrides); i--;)
        if (getenv(overrides[i].name) == strchr(overrides[i].variable, '=') + 1)
            unsetenv(overrides[i].name);
}
