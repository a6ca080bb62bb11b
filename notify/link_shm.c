/*
 * A link on one host. Frames go through two rings in shared memory. The Unix socket carries what
 * memory cannot: descriptors, wake-ups, and the news that the other process has ended.
 *
 * No wake-up is lost. A side that wants to sleep sets its `armed` word, fences, and looks at the
 * rings once more. A side that has changed a ring fences, and then reads that word. With both
 * fences, at least one of them sees the other's store.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "notify/transport.h"
#include "plugin/base/error.h"
#include "plugin/base/sys.h"

#define RING_SIZE (32 * HW_KIB)

/* Bits of `armed`. */
enum { WAKE_FOR_DATA = 1, WAKE_FOR_ROOM = 2 };

struct side {
    _Alignas(2 * HW_CACHE_LINE) _Atomic uint32_t armed;
    struct hw_ring_shared ring; /* what this side sends */
};

/* The shared memory. Side 0 is the listener's, and side 1 the initiator's. */
struct nt_shared {
    struct nt_host_guard guard;
    struct side sides[2];
    _Alignas(4096) uint8_t data[2][RING_SIZE];
};

#define LIES_AT(field, offset)                                                                     \
    _Static_assert(offsetof(struct nt_shared, field) == (offset), "docs/formats.md fixes it")

LIES_AT(guard.epoch, 0);
LIES_AT(guard.inside, 128);
LIES_AT(sides[0].armed, 256);
LIES_AT(sides[0].ring, 384);
LIES_AT(sides[1].armed, 640);
LIES_AT(sides[1].ring, 768);
LIES_AT(data[0], 4096);
LIES_AT(data[1], 36864);

static void use(struct nt_link *link, struct nt_shared *shared)
{
    int ours = link->is_initiator;

    link->shared = shared;
    link->out_ring = (struct hw_ring){&shared->sides[ours].ring, shared->data[ours], RING_SIZE};
    link->in_ring = (struct hw_ring){&shared->sides[!ours].ring, shared->data[!ours], RING_SIZE};
}

/* A shortage may pass. After any other failure, the link has to do without shared memory. */
static int shortage_or_no_path(int status)
{
    return status == HAUL_EIO || errno == EFBIG || hw_is_forbidden(errno) ? HAUL_ENOPATH : status;
}

int nt_shm_create(struct nt_link *link, int *fd)
{
    void *address;
    int status = hw_shm_create("haulway-link", sizeof(struct nt_shared), fd, &address);

    if (status)
        return shortage_or_no_path(status);
    use(link, address);
    return HAUL_OK;
}

int nt_shm_attach(struct nt_link *link, int fd)
{
    void *address;

    errno = 0;

    int status = hw_shm_map(fd, 0, sizeof(struct nt_shared), &address);

    if (status)
        return shortage_or_no_path(status);
    use(link, address);
    return HAUL_OK;
}

static void close_all(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        hw_fd_close(&fds[i]);
}

/* `out_fds` holds groups: a count, then that many descriptors. */
static void drop_group(struct nt_link *link)
{
    int *group = (int *)nt_fifo_front(&link->out_fds);

    close_all(group + 1, (size_t)group[0]);
    nt_fifo_drop(&link->out_fds, ((size_t)group[0] + 1) * sizeof(int));
}

void nt_shm_detach(struct nt_link *link)
{
    while (nt_fifo_length(&link->out_fds))
        drop_group(link);
    close_all((int *)nt_fifo_front(&link->in_fds), nt_fifo_length(&link->in_fds) / sizeof(int));
    nt_fifo_free(&link->out_fds);
    nt_fifo_free(&link->in_fds);
    if (link->shared)
        munmap(link->shared, sizeof(*link->shared));
    link->shared = NULL;
}

struct nt_host_guard *nt_link_host_guard(struct nt_link *link)
{
    return link->shared ? &link->shared->guard : NULL;
}

/* Wakes the other side if it sleeps for this reason. The fence pairs with the one in shm_arm(). */
static void wake(struct nt_link *link, uint32_t reason)
{
    _Atomic uint32_t *armed = &link->shared->sides[!link->is_initiator].armed;

    hw_full_fence();
    if ((atomic_load_explicit(armed, memory_order_relaxed) & reason) && atomic_exchange(armed, 0))
        nt_socket_send(link->fd, "", 1, NULL, 0);
}

void nt_link_kick(struct nt_link *link)
{
    if (link->shared)
        wake(link, WAKE_FOR_DATA);
}

/* A byte on the socket says how many descriptors came with it; 0 is a plain wake-up. */
static bool send_fds(struct nt_link *link, const int *fds, unsigned count)
{
    uint8_t byte = (uint8_t)count;
    ssize_t sent = nt_socket_send(link->fd, &byte, 1, fds, count);

    /* If the kernel will not pass them, the peer learns that they were lost. */
    if (sent < 0 && !nt_socket_would_block(sent))
        sent = nt_socket_send(link->fd, &byte, 1, NULL, 0);
    return !nt_socket_would_block(sent);
}

int nt_shm_queue_fds(struct nt_link *link, const int *fds, unsigned count)
{
    if (!nt_fifo_length(&link->out_fds) && send_fds(link, fds, count))
        return HAUL_OK;

    int *group = (int *)nt_fifo_room(&link->out_fds, (count + 1) * sizeof(int));

    if (!group)
        return hw_no_memory("descriptors");
    group[0] = (int)count;
    for (unsigned i = 0; i < count; i++)
        group[i + 1] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0);
    link->out_fds.tail += (count + 1) * sizeof(int);
    return HAUL_OK;
}

static void shm_flush(struct nt_link *link)
{
    uint64_t before = link->sent;
    size_t length;
    void *room;

    while (nt_fifo_length(&link->out_fds)) {
        const int *group = (const int *)nt_fifo_front(&link->out_fds);

        if (!send_fds(link, group + 1, (unsigned)group[0]))
            break;
        drop_group(link);
    }
    while (nt_fifo_length(&link->out) &&
           (room = hw_ring_reserve(&link->out_ring, nt_fifo_length(&link->out), &length))) {
        memcpy(room, nt_fifo_front(&link->out), length);
        hw_ring_commit(&link->out_ring, length);
        nt_fifo_drop(&link->out, length);
        link->released = link->sent += length;
    }
    if (link->sent != before)
        wake(link, WAKE_FOR_DATA);
    atomic_store_explicit(&link->backlog,
                          nt_fifo_length(&link->out) || nt_fifo_length(&link->out_fds),
                          memory_order_relaxed);
}

/*
 * Takes wake-ups and descriptors off the socket. The kernel ends a read at a byte that carries
 * descriptors, so only the last byte can have any. A lost descriptor is queued as -1.
 */
static bool read_socket(struct nt_link *link)
{
    uint8_t bytes[64];
    int fds[NT_MAX_FDS];
    unsigned count = NT_MAX_FDS;
    ssize_t got = nt_socket_receive(link->fd, bytes, sizeof(bytes), fds, &count);
    bool any = false;

    link->readable = false;
    if (got <= 0 && !nt_socket_would_block(got) && !link->hung_up_at)
        link->hung_up_at = hw_now();
    for (ssize_t i = 0; i < got; i++) {
        int *room = bytes[i] ? (int *)nt_fifo_room(&link->in_fds, bytes[i] * sizeof(int)) : NULL;

        if (bytes[i] && !room)
            nt_link_fail(link, hw_no_memory("descriptors"));
        for (unsigned k = 0; room && k < bytes[i]; k++) {
            room[k] = i == got - 1 && k < count ? fds[k] : -1;
            if (room[k] >= 0)
                fds[k] = -1;
            link->in_fds.tail += sizeof(int);
            any = true;
        }
    }
    close_all(fds, count);
    return any;
}

int64_t nt_link_hung_up_at(struct nt_link *link)
{
    if (!link->hung_up_at && link->shared)
        read_socket(link);
    return link->hung_up_at;
}

static bool shm_fill(struct nt_link *link)
{
    bool got_fds = link->readable && read_socket(link);
    size_t length;
    const void *bytes = hw_ring_peek(&link->in_ring, RING_SIZE, &length);

    if (!bytes) {
        if (link->hung_up_at && !got_fds)
            nt_link_fail(link, hw_fail(HAUL_ELOST, "its process has ended, or dropped us"));
        return got_fds;
    }

    uint8_t *room = nt_fifo_room(&link->in, length);

    if (!room) {
        nt_link_fail(link, hw_no_memory("a frame"));
        return false;
    }
    memcpy(room, bytes, length);
    link->in.tail += length;
    hw_ring_consume(&link->in_ring, length);
    wake(link, WAKE_FOR_ROOM);
    return true;
}

static bool shm_arm(struct nt_link *link)
{
    size_t length;

    pthread_mutex_lock(&link->lock);
    bool blocked = nt_fifo_length(&link->out) > 0;
    bool fds_blocked = nt_fifo_length(&link->out_fds) > 0;

    atomic_store(&link->shared->sides[link->is_initiator].armed,
                 WAKE_FOR_DATA | (blocked ? WAKE_FOR_ROOM : 0));
    hw_full_fence();
    link->armed = true;

    bool has_room = blocked && hw_ring_reserve(&link->out_ring, 1, &length);

    if (fds_blocked != link->watching_room &&
        !nt_socket_watch(link->self->epoll_fd, link->fd, link->cookie, fds_blocked))
        link->watching_room = fds_blocked;
    pthread_mutex_unlock(&link->lock);
    return !has_room && !hw_ring_peek(&link->in_ring, 1, &length);
}

void nt_shm_disarm(struct nt_link *link)
{
    atomic_store_explicit(&link->shared->sides[link->is_initiator].armed, 0, memory_order_relaxed);
    link->armed = false;
}

/* What is in the ring survives our closing, because the peer keeps the memory mapped. */
static bool shm_delivered(struct nt_link *link)
{
    return true;
}

const struct nt_transport nt_shm_transport = {shm_flush, shm_fill, shm_arm, shm_delivered};
