/* Notifications, standalone and attached. */
#include "test/conformance/suite.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

static void expect_pattern(haul_agent_t agent, size_t length, uint64_t seed)
{
    const struct haul_event *event = EXPECT_EVENT(agent, HAUL_EVENT_NOTIFICATION);
    struct t_buf message = {T_HOST, (uintptr_t)event->message, length + 1};

    CHECK_EQ(event->message_length, length);
    CHECK_STR(event->peer_name, "initiator");
    CHECK_BYTES(&message, 0, length, seed, 0);
    CHECK_BYTES(&message, length, 1, 0, 0);
}

/* The sender changes its copy as soon as the call returns. */
static void send_every_size(bool attached)
{
    static const size_t lengths[] = {0,    1,    7,     64,    255,     4095,
                                     4096, 4097, 65535, 65537, MIB + 3, HAUL_MAX_MESSAGE};
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY, NULL);
    char *message = t_alloc(HAUL_MAX_MESSAGE);

    for (size_t i = 0; i < T_COUNT(lengths); i++) {
        t_context("sending %zu bytes", lengths[i]);
        if (t_initiator) {
            t_pattern(message, lengths[i], 10 + i, 0);
            if (attached)
                CHECK_POSTED(haul->xfer_post(t_prepare_one(&link, HAUL_WRITE, 0, 0, 4096),
                                             T_POST(.flags = HAUL_POST_NOTIFY, .message = message,
                                                    .message_length = lengths[i])));
            else
                CHECK_OK(haul->notify(link.peer, lengths[i] ? message : NULL, lengths[i]));
            memset(message, 0, lengths[i]);
        } else {
            expect_pattern(link.agent, lengths[i], 10 + i);
        }
        t_barrier(t_other);
    }
}

T_PAIR(notify_every_size)
{
    send_every_size(false);
}

T_PAIR(notify_every_size_attached)
{
    send_every_size(true);
}

static size_t length_of(size_t number)
{
    return number % 500 == 499 ? 300 * KIB : number * 37 % 200;
}

T_PAIR(notify_keeps_its_order_across_sizes)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);
    char *message = t_alloc(300 * KIB);
    int status;

    for (size_t i = 0; i < t_scaled(10000); i++) {
        if (t_initiator) {
            t_pattern(message, length_of(i), i + 1, 0);
            CHECK_SOON((status = haul->notify(link.peer, message, length_of(i))) != HAUL_EAGAIN);
            CHECK_OK(status);
        } else {
            expect_pattern(link.agent, length_of(i), i + 1);
        }
    }
    t_barrier(t_other);
    EXPECT_NO_EVENT(link.agent, QUIET);
}

T_PAIR(notify_before_the_connection_is_up)
{
    static const char *const texts[] = {"one", "two", "three"};
    struct t_link link = stalled_link(4096, 0, NULL);

    for (size_t i = 0; i < T_COUNT(texts); i++) {
        if (t_initiator)
            say(link.peer, texts[i]);
        else
            EXPECT_MESSAGE(link.agent, texts[i]);
    }
    if (t_initiator)
        t_thaw(t_other);
}

T_PAIR(notify_on_an_empty_transfer)
{
    struct t_link link = t_link(t_other, 4096, 0, NULL);

    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        CHECK_OK(t_run(t_prepare(link.peer, op, NULL, 0), T_NOTIFY("nothing else")));
        CHECK_EQ(EXPECT_MESSAGE(link.agent, "nothing else"), link.peer);
    }
}

/* The receiver may reuse the pages as soon as it hears that they were read. */
T_PAIR(notify_after_a_read_frees_the_source)
{
    struct t_link link = t_link(t_other, bulk(), T_ONE_WAY, NULL);

    if (t_initiator) {
        CHECK_OK(t_run(t_prepare_one(&link, HAUL_READ, 0, 0, bulk()), T_NOTIFY("read")));
        CHECK_FILLED(link.buf, T_TARGET_SEED);
    } else {
        EXPECT_MESSAGE(link.agent, "read");
        write_u64(link.buf, bulk() - 8, 0);
        t_fill(link.buf, 0);
    }
}

static void say_goodbye(bool by_destroying)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY, NULL);

    for (size_t i = 0; i < 100 && t_initiator; i++)
        say(link.peer, "goodbye");
    if (t_initiator)
        CHECK_OK(by_destroying ? haul->agent_destroy(link.agent) : haul->peer_remove(link.peer));
    t_barrier(t_other);
    for (size_t i = 0; i < 100 && !t_initiator; i++)
        EXPECT_MESSAGE(link.agent, "goodbye");
}

T_PAIR(notify_is_sent_before_peer_remove)
{
    say_goodbye(false);
}

T_PAIR(notify_is_sent_before_agent_destroy)
{
    say_goodbye(true);
}

/* Returns how many were accepted before the window was full. */
static uint64_t fill_the_window(const struct t_link *link)
{
    haul_xfer_t xfer = t_prepare_one(link, HAUL_WRITE, 0, 0, 4096);
    char message[1000] = "";
    uint64_t sent = 0;
    int status;

    while ((status = haul->notify(link->peer, message, sizeof(message))) == HAUL_OK)
        CHECK_THAT(++sent < 1000, "a window of 64 KiB took a megabyte");
    CHECK_STATUS(status, HAUL_EAGAIN);
    CHECK_STATUS(haul->xfer_post(xfer, T_POST(.flags = HAUL_POST_NOTIFY | HAUL_POST_EVENT,
                                              .message = message, .message_length = 1000)),
                 HAUL_EAGAIN);
    CHECK_STATUS(haul->xfer_check(xfer), HAUL_ESTATE);
    return sent;
}

T_PAIR(notify_pushes_back_until_the_receiver_reads)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY, "notify_window=64K");
    char last[1000] = "last";
    uint64_t sent;

    if (t_initiator)
        t_move(&link, HAUL_READ, 0, 0, 8);
    sent = t_swap_u64(t_other, t_initiator ? fill_the_window(&link) : 0);
    if (t_initiator) {
        CHECK_SOON(haul->notify(link.peer, last, sizeof(last)) == HAUL_OK);
        EXPECT_NO_EVENT(link.agent, 0);
        return;
    }
    CHECK(sent > 0);
    while (sent--)
        CHECK_STR(EXPECT_EVENT(link.agent, HAUL_EVENT_NOTIFICATION)->message, "");
    CHECK_STR(EXPECT_EVENT(link.agent, HAUL_EVENT_NOTIFICATION)->message, "last");
    CHECK_FILLED(link.buf, T_TARGET_SEED);
}

/* The window must not make a legal message impossible to send. */
T_PAIR(notify_larger_than_the_window)
{
    struct t_link link = t_link(t_other, 4096, T_ONE_WAY, "notify_window=64K");
    char *message = t_alloc(MIB);

    t_pattern(message, MIB, 5, 0);
    for (size_t i = 0; i < 3; i++) {
        if (t_initiator)
            CHECK_SOON(haul->notify(link.peer, message, MIB) == HAUL_OK);
        else
            expect_pattern(link.agent, MIB, 5);
    }
}

static void talk_over(const char *options)
{
    struct t_link link = t_link(t_other, 4096, 0, options);

    say(link.peer, "over TCP");
    EXPECT_MESSAGE(link.agent, "over TCP");
    CHECK(!(t_peer_info(link.peer).flags & HAUL_PEER_SAME_HOST));
}

T_PAIR(notify_over_ipv4)
{
    talk_over("engine=auto notify=tcp bind=127.0.0.1");
}

T_PAIR(notify_over_ipv6)
{
    struct sockaddr_in6 loopback = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int probe = socket(AF_INET6, SOCK_STREAM, 0);
    bool usable = probe >= 0 && !bind(probe, (struct sockaddr *)&loopback, sizeof(loopback));

    if (probe >= 0)
        close(probe);
    if (!usable)
        t_skip("this machine has no IPv6 loopback");
    talk_over("engine=auto notify=tcp bind=[::1]");
}
