/*
 * A long cable, for kernels without netem: `delay MICROSECONDS A B` makes the interfaces A and B,
 * and each packet that enters one leaves the other that much later. It loses nothing, and ends when
 * its input does.
 *
 * It holds back packets and not a connection's bytes, so TCP meets its real limits: slow start, and
 * the size of a socket's window. Segmentation offload keeps the packets at up to 64 KiB, so a byte
 * costs little more than two copies.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000
/* Packets that are read from one interface before the due ones get their turn. */
#define BURST 16

struct packet {
    STAILQ_ENTRY(packet) entry;
    int64_t due;
    size_t length;
    char bytes[(64 << 10) + 256];
};

STAILQ_HEAD(packets, packet);

static struct packets unused = STAILQ_HEAD_INITIALIZER(unused);

static int64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static int make_interface(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) ||
        ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6))
        err(1, "cannot make the interface %s with /dev/net/tun", name);
    return fd;
}

static void take_packets(int fd, struct packets *held, int64_t delay)
{
    for (int i = 0; i < BURST; i++) {
        struct packet *packet = STAILQ_FIRST(&unused);

        if (packet)
            STAILQ_REMOVE_HEAD(&unused, entry);
        else if (!(packet = malloc(sizeof(*packet))))
            err(1, "no memory for a packet");

        ssize_t length = read(fd, packet->bytes, sizeof(packet->bytes));

        if (length <= 0) {
            STAILQ_INSERT_HEAD(&unused, packet, entry);
            return;
        }
        packet->length = (size_t)length;
        packet->due = now() + delay;
        STAILQ_INSERT_TAIL(held, packet, entry);
    }
}

/* Returns the nanoseconds until the next packet is due, a second at most. */
static int64_t deliver_packets(struct packets *held, int fd)
{
    int64_t time = now();
    struct packet *packet;

    while ((packet = STAILQ_FIRST(held)) && packet->due <= time) {
        if (write(fd, packet->bytes, packet->length) < 0)
            warn("a packet is lost");
        STAILQ_REMOVE_HEAD(held, entry);
        STAILQ_INSERT_HEAD(&unused, packet, entry);
    }
    return packet && packet->due - time < SECOND ? packet->due - time : SECOND;
}

int main(int argc, char **argv)
{
    char *end = NULL;
    int64_t delay = argc == 4 ? strtoll(argv[1], &end, 10) * 1000 : -1;

    if (delay < 0 || *end)
        errx(2, "usage: delay MICROSECONDS INTERFACE INTERFACE");

    struct pollfd watches[] = {{make_interface(argv[2]), POLLIN},
                               {make_interface(argv[3]), POLLIN},
                               {STDIN_FILENO, POLLIN}};
    struct packets held[2] = {STAILQ_HEAD_INITIALIZER(held[0]), STAILQ_HEAD_INITIALIZER(held[1])};

    puts("{}"); /* it is ready */
    fflush(stdout);
    while (!watches[2].revents) {
        int64_t sleep = SECOND;

        for (int side = 0; side < 2; side++) {
            if (watches[side].revents & POLLERR)
                errx(1, "the interface %s is gone", argv[2 + side]);
            if (watches[side].revents)
                take_packets(watches[side].fd, &held[side], delay);

            int64_t due_in = deliver_packets(&held[side], watches[!side].fd);

            sleep = due_in < sleep ? due_in : sleep;
        }
        ppoll(watches, 3, &(struct timespec){sleep / SECOND, sleep % SECOND}, NULL);
    }
    return 0;
}
