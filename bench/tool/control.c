/* Sends and receives words and strings of bytes on the control connection. */
#include "bench/tool/control.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "tools/common/tool.h"

void control_broke(long result)
{
    if (result == 0 || errno == ECONNRESET || errno == EPIPE)
        die("the other end has gone; its own message says why");
    die("the connection to the other end broke: %s", strerror(errno));
}

void control_check(int control)
{
    struct pollfd watch = {.fd = control, .events = POLLRDHUP};

    if (poll(&watch, 1, 0) > 0)
        control_broke(0);
}

bool control_has_input(int control)
{
    struct pollfd watch = {.fd = control, .events = POLLIN};

    return poll(&watch, 1, 0) > 0;
}

static void send_all(int control, const char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t part = send(control, bytes + done, length - done, 0);

        if (part <= 0)
            control_broke(part);
        done += part;
    }
}

static void receive_all(int control, char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t part = recv(control, bytes + done, length - done, 0);

        if (part <= 0)
            control_broke(part);
        done += part;
    }
}

void control_put(int control, uint64_t word)
{
    word = htole64(word);
    send_all(control, (const char *)&word, sizeof(word));
}

uint64_t control_get(int control)
{
    uint64_t word = 0;

    receive_all(control, (char *)&word, sizeof(word));
    return le64toh(word);
}

uint64_t control_get_bounded(int control, uint64_t most)
{
    uint64_t word = control_get(control);

    if (word > most)
        die("the other end sent a value that is out of range");
    return word;
}

void control_put_bytes(int control, const void *bytes, size_t length)
{
    control_put(control, length);
    send_all(control, bytes, length);
}

void *control_get_bytes(int control, size_t *length)
{
    size_t count = control_get_bounded(control, HAUL_MAX_BLOB);
    char *bytes = allocate(count + 1, 1);

    receive_all(control, bytes, count);
    if (length)
        *length = count;
    return bytes;
}
