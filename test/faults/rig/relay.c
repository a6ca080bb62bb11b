/* Carries TCP connections to an agent, and breaks or damages them. */
#include "test/faults/rig/relay.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/faults/rig/port.h"
#include "test/faults/rig/side.h"

#define MAX_CONNS 64
#define CHUNK (16 * KIB)
/* Where an opening has its purpose, and that of a data connection. */
#define PURPOSE_AT 16
#define PURPOSE_DATA 4
/* HTTP/2's preface, the longest that a proxy waits for. */
#define PREFACE 24
/* Shorter messages pass at once, whatever the rate. */
#define SMALL_MESSAGE 1000

enum { CLIENT, AGENT };

/* One end of a connection, and the bytes from it that the other end has not taken yet. */
struct end {
    int fd;
    size_t head, tail;
    int64_t held_until;
    bool delayed;          /* its unread bytes have waited for `answer_delay` */
    char bytes[2 * CHUNK]; /* with room to repeat them */
};

struct conn {
    struct end ends[2];
    bool has_opened;
    bool is_data;
    bool broken;
    uint64_t left; /* bytes until the break */
};

struct state {
    struct relay relay;
    pthread_t thread;
    atomic_bool stop;
    int listener;
    struct conn conns[MAX_CONNS];
    unsigned last; /* the connection that came last */
    uint64_t random;
    int64_t busy_until; /* because of the rate */
};

static void shut(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static bool is_live(const struct conn *conn)
{
    return !conn->broken && conn->ends[CLIENT].fd >= 0;
}

/* By a reset or an orderly close, at random. */
static void hang_up(struct state *s, struct conn *conn, enum relay_seen seen)
{
    struct linger linger = {(int)(t_random(&s->random) & 1), 0};

    if (is_live(conn))
        ++*(conn->is_data ? &s->relay.data_breaks : &s->relay.breaks);
    conn->broken = true;
    for (int i = CLIENT; i <= AGENT; i++) {
        if (conn->ends[i].fd >= 0 && seen & (i == CLIENT ? RELAY_BY_CLIENT : RELAY_BY_AGENT)) {
            setsockopt(conn->ends[i].fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
            shut(&conn->ends[i].fd);
        }
    }
}

static enum relay_seen seen_break(const struct state *s)
{
    return s->relay.half_open ? RELAY_BY_CLIENT : RELAY_BY_BOTH;
}

static uint64_t draw(struct state *s, uint64_t lifetime)
{
    return lifetime ? t_random(&s->random) % lifetime : UINT64_MAX;
}

static void accept_conn(struct state *s)
{
    for (int i = 0; i < MAX_CONNS && is_live(&s->conns[++s->last % MAX_CONNS]); i++)
        ;

    struct conn *conn = &s->conns[s->last % MAX_CONNS];
    struct sockaddr_in from = {0};

    hang_up(s, conn, RELAY_BY_BOTH);
    *conn = (struct conn){.left = draw(s, s->relay.lifetime)};
    conn->ends[CLIENT].fd =
        accept4(s->listener, (struct sockaddr *)&from, &(socklen_t){sizeof(from)}, SOCK_CLOEXEC);
    conn->ends[AGENT].fd = s->relay.keeps_port
                               ? port_connect_from(ntohs(from.sin_port), s->relay.back)
                               : port_connect(s->relay.back);
    for (int i = CLIENT; i <= AGENT; i++)
        setsockopt(conn->ends[i].fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (conn->ends[CLIENT].fd < 0 || conn->ends[AGENT].fd < 0) {
        shut(&conn->ends[CLIENT].fd);
        shut(&conn->ends[AGENT].fd);
    }
}

static void record(struct relay_tape *tape, const char *bytes, size_t length)
{
    size_t room = sizeof(tape->bytes) - tape->length;

    length = length < room ? length : room;
    memcpy(tape->bytes + tape->length, bytes, length);
    tape->length += length;
}

static void damage(struct state *s, struct end *end)
{
    int64_t after = s->relay.damage_after;
    uint64_t gap = s->relay.damage_gap;
    unsigned kind;

    if (after < 0 || !s->relay.damage_kinds)
        return;
    if ((size_t)after >= end->tail) {
        atomic_compare_exchange_strong(&s->relay.damage_after, &after, after - (int64_t)end->tail);
        return;
    }
    do
        kind = (unsigned)draw(s, RELAY_DAMAGES);
    while (!(s->relay.damage_kinds >> kind & 1));

    char *at = end->bytes + after;
    size_t rest = end->tail - (size_t)after;
    size_t length = 1 + draw(s, rest);

    if (kind == RELAY_FLIP) {
        *at = (char)(*at ^ 1 << draw(s, 8));
    } else if (kind == RELAY_REPEAT) {
        memmove(at + length, at, rest);
        end->tail += length;
    } else if (kind == RELAY_DROP) {
        memmove(at, at + length, rest - length);
        end->tail -= length;
    } else {
        end->held_until = t_now() + (int64_t)draw(s, 50 * MS);
    }
    s->relay.damage_after = gap ? (int64_t)draw(s, gap) : -1;
    s->relay.damages[kind]++;
}

static void take_bytes(struct state *s, struct conn *conn, int from)
{
    struct end *end = &conn->ends[from];

    end->delayed = from == AGENT && s->relay.answer_delay && !end->delayed;
    if (end->delayed) {
        end->held_until = t_now() + s->relay.answer_delay;
        return;
    }

    bool sniffs = s->relay.detects_protocol && !conn->has_opened;
    ssize_t got = recv(end->fd, end->bytes, CHUNK, sniffs ? MSG_PEEK | MSG_DONTWAIT : MSG_DONTWAIT);

    if (sniffs && got > 0 && got < PREFACE)
        return;
    if (sniffs && got > 0)
        got = recv(end->fd, end->bytes, CHUNK, MSG_DONTWAIT);
    if (got <= 0) {
        if (!got || errno != EAGAIN)
            hang_up(s, conn, s->relay.half_open && !conn->broken ? RELAY_BY_CLIENT : RELAY_BY_BOTH);
        return;
    }
    end->head = 0;
    end->tail = from == AGENT && conn->is_data && s->relay.drops_answers ? 0 : (size_t)got;
    if (from == CLIENT && !conn->has_opened) {
        conn->has_opened = true;
        conn->is_data = got > PURPOSE_AT && end->bytes[PURPOSE_AT] == PURPOSE_DATA;
        if (conn->is_data)
            conn->left = draw(s, s->relay.data_lifetime);
    }
    s->relay.data_sent += from == CLIENT && conn->is_data ? end->tail : 0;
    record(&s->relay.tapes[conn->is_data][from], end->bytes, end->tail);
    damage(s, end);
}

/* What it read past the break is lost, though its sender saw it acknowledged. */
static void give_bytes(struct state *s, struct conn *conn, int from)
{
    struct end *end = &conn->ends[from];
    size_t length = end->tail - end->head;
    ssize_t sent = send(conn->ends[!from].fd, end->bytes + end->head,
                        conn->broken || length < conn->left ? length : conn->left,
                        MSG_NOSIGNAL | MSG_DONTWAIT);
    enum relay_seen seen = conn->is_data ? s->relay.data_seen : seen_break(s);

    if (sent < 0 && errno != EAGAIN)
        hang_up(s, conn, RELAY_BY_BOTH);
    if (sent < 0)
        return;
    if (s->relay.rate) {
        int64_t earliest = t_now() - 10 * MS; /* makes up for a late wake-up */

        s->busy_until = (s->busy_until > earliest ? s->busy_until : earliest) +
                        sent * SECOND / (int64_t)s->relay.rate;
    }
    end->head += (size_t)sent;
    conn->left -= (uint64_t)sent;
    if (!conn->left && !conn->broken)
        hang_up(s, conn, seen);
}

/* What to wait for before bytes from that end can go on. */
static struct pollfd awaited(const struct state *s, const struct conn *conn, int from)
{
    const struct end *end = &conn->ends[from];
    bool held = from == CLIENT && !conn->is_data && conn->has_opened && s->relay.holds_links;

    held |= from == AGENT && !conn->has_opened && s->relay.detects_protocol;
    held |= end->tail - end->head > SMALL_MESSAGE && s->relay.rate && t_now() < s->busy_until;
    if (held || (end->held_until && t_now() < end->held_until) ||
        (conn->broken && !(from == CLIENT && s->relay.delivers_late)))
        return (struct pollfd){-1};
    return end->head < end->tail ? (struct pollfd){conn->ends[!from].fd, POLLOUT}
                                 : (struct pollfd){end->fd, POLLIN};
}

static void *run(void *arg)
{
    struct state *s = arg;

    while (!s->stop) {
        struct pollfd fds[2 * MAX_CONNS + 1];
        bool down = s->relay.down;
        bool cuts = s->relay.cuts_data;

        if (down)
            shut(&s->listener);
        else if (s->listener < 0)
            s->listener = port_listen(s->relay.front);
        for (int i = 0; i < 2 * MAX_CONNS; i++) {
            struct conn *conn = &s->conns[i / 2];

            if (down || (cuts && conn->is_data && is_live(conn)))
                hang_up(s, conn, down ? seen_break(s) : s->relay.data_seen);
            fds[i] = awaited(s, conn, i % 2);
        }
        if (cuts)
            s->relay.cuts_data = false;
        fds[T_COUNT(fds) - 1] = (struct pollfd){s->listener, POLLIN};
        poll(fds, T_COUNT(fds), 5);
        for (int i = 0; i < 2 * MAX_CONNS; i++)
            if (fds[i].revents && awaited(s, &s->conns[i / 2], i % 2).fd == fds[i].fd)
                (fds[i].events == POLLIN ? take_bytes : give_bytes)(s, &s->conns[i / 2], i % 2);
        if (fds[T_COUNT(fds) - 1].revents)
            accept_conn(s);
    }
    return NULL;
}

static void stop(void *arg)
{
    struct state *s = arg;

    s->stop = true;
    pthread_join(s->thread, NULL);
    for (int i = 0; i < MAX_CONNS; i++)
        hang_up(s, &s->conns[i], RELAY_BY_BOTH);
    shut(&s->listener);
}

void relay_buffer_deeply(struct relay *relay)
{
    const struct state *s = (const struct state *)relay;
    int size = 4 * MIB;

    if (setsockopt(s->listener, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)))
        setsockopt(s->listener, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
}

void relay_cut_data(struct relay *relay, enum relay_seen seen)
{
    relay->data_seen = seen;
    relay->cuts_data = true;
    CHECK_SOON(!relay->cuts_data);
}

struct relay *relay_start(void)
{
    struct state *s = t_alloc(sizeof(*s));

    s->relay.front = port_reserve();
    s->relay.back = port_reserve();
    s->listener = port_listen(s->relay.front);
    for (int i = 0; i < MAX_CONNS; i++)
        s->conns[i].ends[CLIENT].fd = s->conns[i].ends[AGENT].fd = -1;
    s->relay.data_seen = RELAY_BY_BOTH;
    s->relay.damage_after = -1;
    s->random = t_config.seed;
    s->relay.options = text_of("notify=tcp bind=127.0.0.1:%u advertise=127.0.0.1:%u", s->relay.back,
                               s->relay.front);
    CHECK(!pthread_create(&s->thread, NULL, run, s));
    t_defer(stop, s);
    return &s->relay;
}
