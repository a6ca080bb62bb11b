/* The side channel: each message follows its length. */
#include "test/support/internal.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#define BARRIER UINT64_C(0xba221e2ba221e2)

static _Noreturn void gone(struct t_process *process)
{
    if (t_initiator && process->pid)
        t_join(process);
    t_fail("%s closed the side channel", process->name);
}

static void move_all(struct t_process *process, char *data, size_t length, bool out)
{
    while (length) {
        ssize_t moved = out ? send(process->fd, data, length, MSG_NOSIGNAL)
                            : recv(process->fd, data, length, 0);

        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            gone(process);
        data += moved;
        length -= (size_t)moved;
    }
}

void t_send(struct t_process *to, const void *data, size_t length)
{
    move_all(to, (char *)&length, sizeof(length), true);
    move_all(to, (char *)data, length, true);
}

void t_receive(struct t_process *from, void *data, size_t length)
{
    size_t sent;

    move_all(from, (char *)&sent, sizeof(sent), false);
    if (sent != length)
        t_fail("%s is out of step: it sent %zu bytes, not %zu", from->name, sent, length);
    move_all(from, data, length, false);
}

void *t_receive_any(struct t_process *from, size_t *length)
{
    size_t sent;
    char *data;

    move_all(from, (char *)&sent, sizeof(sent), false);
    data = calloc(1, sent + 1);
    if (!data)
        FAIL("out of memory");
    move_all(from, data, sent, false);
    if (length)
        *length = sent;
    return data;
}

void t_send_u64(struct t_process *to, uint64_t value)
{
    t_send(to, &value, sizeof(value));
}

uint64_t t_receive_u64(struct t_process *from)
{
    uint64_t value;

    t_receive(from, &value, sizeof(value));
    return value;
}

uint64_t t_swap_u64(struct t_process *with, uint64_t value)
{
    t_send_u64(with, value);
    return t_receive_u64(with);
}

void t_barrier(struct t_process *with)
{
    if (t_swap_u64(with, BARRIER) != BARRIER)
        t_fail("%s is out of step: it is not at a barrier", with->name);
}

bool t_is_readable(int fd, int64_t timeout_us)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, (int)(timeout_us / 1000)) > 0;
}

bool t_ready(struct t_process *from)
{
    return t_is_readable(from->fd, 0);
}
