/* Maps the page that pid_guard.h describes. */
#include "local_backend/pid_guard.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/base/util.h"

/*
 * The page lies in this area. With 47 address bits or more, that is far below programs, heaps and
 * the addresses that the kernel picks.
 */
#define AREA_START (UINT64_C(1) << 45)
#define AREA_SIZE (UINT64_C(1) << 44)

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

int local_pid_guard_create(struct local_pid_guard *guard)
{
    uint64_t random[2];
    int status = hw_random(random, sizeof(random));

    if (status)
        return status;

    /* Only a hint. In a smaller address space the kernel picks, and the nonce must do. */
    uint64_t hint = hw_round_up(AREA_START + random[0] % AREA_SIZE, page_size());
    void *page = mmap(hw_pointer(hint), page_size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (page == MAP_FAILED)
        return hw_fail(HAUL_ERESOURCE, "cannot map a page: %m");
    /* A child has all our other addresses, and its own child may get our PID. */
    if (madvise(page, page_size(), MADV_DONTFORK)) {
        *guard = (struct local_pid_guard){0};
        if (!hw_is_forbidden(errno))
            status = hw_fail(HAUL_ERESOURCE, "cannot keep a page from forked children: %m");
        munmap(page, page_size());
        return status;
    }
    guard->address = (uintptr_t)page;
    guard->nonce = random[1] | 1;
    memcpy(page, &guard->nonce, sizeof(guard->nonce));
    return HAUL_OK;
}

void local_pid_guard_destroy(struct local_pid_guard *guard)
{
    if (guard->address)
        munmap(hw_pointer(guard->address), page_size());
}
