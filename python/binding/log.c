/*
 * Hands log lines to a Python thread. The library logs with its locks held, where no Python code
 * may run: its garbage collector could release a transfer.
 */
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

#include "python/binding/log.h"

void hp_log_to_socket(int level, const char *line, void *arg)
{
    unsigned char byte = (unsigned char)level;
    struct iovec parts[] = {{&byte, 1}, {(void *)line, strlen(line)}};

    /* A reader that has fallen behind loses lines, and holds up no transfer. */
    sendmsg((int)(intptr_t)arg, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2},
            MSG_DONTWAIT | MSG_NOSIGNAL);
}
