#include "tools/bench/link.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "tools/common/tool.h"

#define MAX_BYTES (16 << 20)

void link_broke(long result)
{
    if (result == 0 || errno == ECONNRESET || errno == EPIPE)
        die("the other end has gone; its own message says why");
    die("the connection to the other end broke: %s", strerror(errno));
}

void link_check(int link)
{
    struct pollfd watch = {.fd = link, .events = POLLRDHUP};

    if (poll(&watch, 1, 0) > 0)
        link_broke(0);
}

static void send_all(int link, const char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t part = send(link, bytes + done, length - done, 0);

        if (part <= 0)
            link_broke(part);
        done += part;
    }
}

static void receive_all(int link, char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t part = recv(link, bytes + done, length - done, 0);

        if (part <= 0)
            link_broke(part);
        done += part;
    }
}

void link_put(int link, uint64_t word)
{
    word = htole64(word);
    send_all(link, (const char *)&word, sizeof(word));
}

uint64_t link_get(int link)
{
    uint64_t word = 0;

    receive_all(link, (char *)&word, sizeof(word));
    return le64toh(word);
}

uint64_t link_get_bounded(int link, uint64_t most)
{
    uint64_t word = link_get(link);

    if (word > most)
        die("the other end sent a value that is out of range");
    return word;
}

void link_put_bytes(int link, const void *bytes, size_t length)
{
    link_put(link, length);
    send_all(link, bytes, length);
}

void *link_get_bytes(int link, size_t *length)
{
    size_t count = link_get_bounded(link, MAX_BYTES);
    char *bytes = allocate(count + 1, 1);

    receive_all(link, bytes, count);
    if (length)
        *length = count;
    return bytes;
}
