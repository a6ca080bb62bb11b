/* Wraps the system calls that need care inside another program's process. */
#include "plugin/base/sys.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/thread.h"
#include "plugin/base/util.h"

#define MAX_OWNED_FD (1 << 20)

static _Atomic uint64_t owned_fds[MAX_OWNED_FD / 64];
static _Atomic uint64_t process_id;

int hw_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    errno = hw_thread_create(thread, name, run, arg);
    return errno ? hw_fail(HAUL_ERESOURCE, "cannot start the thread %s: %m", name) : HAUL_OK;
}

void hw_futex_wait(atomic_uint *word, unsigned value, int64_t timeout_ns)
{
    struct timespec limit = {timeout_ns / HW_SECOND, timeout_ns % HW_SECOND};

    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, timeout_ns == INT64_MAX ? NULL : &limit);
}

void hw_futex_wake(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX);
}

static void forget_parent(void)
{
    for (int word = 0; word < MAX_OWNED_FD / 64; word++) {
        if (!atomic_load(&owned_fds[word]))
            continue;
        for (uint64_t bits = atomic_exchange(&owned_fds[word], 0); bits; bits &= bits - 1)
            close(word * 64 + __builtin_ctzll(bits));
    }
    atomic_store(&process_id, 0);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

int hw_fd_own(int fd)
{
    if (fd >= 0 && fd < MAX_OWNED_FD)
        atomic_fetch_or(&owned_fds[fd / 64], UINT64_C(1) << fd % 64);
    return fd;
}

void hw_fd_close(int *fd)
{
    int saved = errno;

    if (*fd < 0)
        return;
    if (*fd < MAX_OWNED_FD)
        atomic_fetch_and(&owned_fds[*fd / 64], ~(UINT64_C(1) << *fd % 64));
    close(*fd);
    *fd = -1;
    errno = saved;
}

int hw_shm_create(const char *label, size_t length, int *fd, void **address)
{
    struct rlimit limit;
    int status = HAUL_OK;

    /* Past this limit ftruncate() raises SIGXFSZ, which would kill the host. */
    *fd = -1;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && length > limit.rlim_cur) {
        errno = EFBIG;
        return hw_fail(HAUL_ERESOURCE, "%zu bytes of shared memory are past RLIMIT_FSIZE", length);
    }
    *fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0 || ftruncate(*fd, (off_t)length) ||
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))
        status = hw_fail(HAUL_ERESOURCE, "cannot create %zu bytes of shared memory: %m", length);
    if (!status)
        status = hw_shm_map(*fd, 0, length, address);
    if (status)
        hw_fd_close(fd);
    return status;
}

int hw_shm_map(int fd, uint64_t offset, size_t length, void **address)
{
    struct stat file;

    if (fd < 0)
        return hw_fail(HAUL_ERESOURCE, "out of file descriptors for shared memory (RLIMIT_NOFILE)");

    int seals = fcntl(fd, F_GET_SEALS);

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) ||
        !hw_within(offset, length, 0, (uint64_t)file.st_size))
        return hw_fail(HAUL_EIO, "the peer's shared memory is too short, or not sealed");

    void *mapped = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

    if (mapped == MAP_FAILED)
        return hw_fail(HAUL_ERESOURCE, "cannot map %zu bytes of shared memory: %m", length);
    *address = mapped;
    return HAUL_OK;
}

bool hw_is_forbidden(int error)
{
    return error == ENOSYS || error == EPERM || error == EACCES || error == EAFNOSUPPORT ||
           error == EPROTONOSUPPORT;
}

int hw_random(void *out, size_t length)
{
    while (getrandom(out, length, 0) != (ssize_t)length)
        if (errno != EINTR)
            return hw_fail(HAUL_ERESOURCE, "getrandom: %m");
    return HAUL_OK;
}

uint64_t hw_process_id(void)
{
    uint64_t id = atomic_load(&process_id);
    uint64_t fresh;

    if (id)
        return id;
    if (hw_random(&fresh, sizeof(fresh)))
        fresh = (uint64_t)hw_now() ^ (uint64_t)getpid() << 40;
    fresh |= 1;
    return atomic_compare_exchange_strong(&process_id, &id, fresh) ? fresh : id;
}
