#include "test/faults/rig/relay.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/faults/rig/port.h"
#include "test/faults/rig/side.h"

/* It carries one connection, the newest. */
struct state {
    struct relay relay;
    pthread_t thread;
    atomic_bool stop;
    unsigned front, back;
    int listener;
    int ends[2];   /* the caller's, then the agent's */
    int abandoned; /* the agent's end of the last one, left half open */
    uint64_t left; /* bytes until the break */
    uint64_t random;
};

static void shut(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* By a reset or an orderly close, at random. */
static void hang_up(struct state *s)
{
    struct linger linger = {(int)(t_random(&s->random) & 1), 0};

    if (s->ends[0] < 0)
        return;
    for (int i = 0; i < 2; i++)
        setsockopt(s->ends[i], SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
    if (s->relay.half_open) {
        shut(&s->abandoned);
        s->abandoned = s->ends[1];
        s->ends[1] = -1;
    }
    shut(&s->ends[0]);
    shut(&s->ends[1]);
    s->relay.breaks++;
}

static void take_call(struct state *s)
{
    uint64_t lifetime = s->relay.lifetime;

    hang_up(s);
    s->ends[0] = accept4(s->listener, NULL, NULL, SOCK_CLOEXEC);
    s->ends[1] = port_connect(s->back);
    s->left = lifetime ? t_random(&s->random) % lifetime : UINT64_MAX;
    if (s->ends[0] < 0 || s->ends[1] < 0) {
        shut(&s->ends[0]);
        shut(&s->ends[1]);
    }
}

/* What it read past the break is lost, though its sender saw it acknowledged. */
static void forward(struct state *s, int from)
{
    char data[16 * KIB];
    ssize_t got = recv(s->ends[from], data, sizeof(data), 0);
    size_t length = got <= 0 ? 0 : (uint64_t)got < s->left ? (size_t)got : s->left;

    s->left -= length;
    if (!length || send(s->ends[!from], data, length, MSG_NOSIGNAL) != got)
        hang_up(s);
}

static void *run(void *arg)
{
    struct state *s = arg;

    while (!s->stop) {
        if (s->relay.down) {
            shut(&s->listener);
            hang_up(s);
        } else if (s->listener < 0) {
            s->listener = port_listen(s->front);
        }

        struct pollfd fds[] = {{s->ends[0], POLLIN}, {s->ends[1], POLLIN}, {s->listener, POLLIN}};

        poll(fds, T_COUNT(fds), 5);
        for (int i = 0; i < 2; i++)
            if (fds[i].revents && s->ends[i] >= 0)
                forward(s, i);
        if (fds[2].revents)
            take_call(s);
    }
    return NULL;
}

static void stop(void *arg)
{
    struct state *s = arg;

    s->stop = true;
    pthread_join(s->thread, NULL);
    hang_up(s);
    shut(&s->abandoned);
    shut(&s->listener);
}

struct relay *relay_start(void)
{
    struct state *s = t_alloc(sizeof(*s));

    s->front = port_reserve();
    s->back = port_reserve();
    s->listener = port_listen(s->front);
    s->ends[0] = s->ends[1] = s->abandoned = -1;
    s->random = t_config.seed;
    s->relay.options =
        text_of("notify=tcp bind=127.0.0.1:%u advertise=127.0.0.1:%u", s->back, s->front);
    CHECK(!pthread_create(&s->thread, NULL, run, s));
    t_defer(stop, s);
    return &s->relay;
}
