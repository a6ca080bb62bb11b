/* What lies between two agents reads, changes and replays their bytes. It must gain nothing. */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "test/faults/rig/forge.h"
#include "test/faults/rig/port.h"
#include "test/faults/rig/relay.h"
#include "test/faults/rig/steps.h"

#define SMALL (16 * KIB)
#define NOTE "request 17 is done"

struct scene {
    struct relay *relay;
    struct side *writer;
    struct side *target;
};

static struct scene start(size_t size, const char *writers, const char *targets)
{
    struct scene s = {relay_start()};

    s.writer = SIDE_HERE("writer", text_of("log_level=error %s", writers), .size = size);
    s.target = SIDE_HERE("target", text_of("%s %s", s.relay->options, targets), .size = size);
    return s;
}

static bool is_on_tape(const struct relay *relay, const void *bytes, size_t length)
{
    for (int i = 0; i < 4; i++) {
        const struct relay_tape *tape = &relay->tapes[i / 2][i % 2];

        if (memmem(tape->bytes, tape->length, bytes, length))
            return true;
    }
    return false;
}

static bool shows_token(const struct relay *relay, struct t_blob blob)
{
    return is_on_tape(relay, (const char *)blob.data + BLOB_TOKEN, 16);
}

static void connect_for_writes(struct scene s)
{
    side_load(s.writer, s.target);
    ASK(s.writer, prepare_whole, HAUL_WRITE);
}

/* The sizes take the way through the buffer, and that straight from memory. */
static void check_what_shows(const char *writers, const char *targets, bool payload_shows)
{
    for (size_t size = SMALL; size <= 8 * SMALL; size *= 8) {
        struct scene s = start(size, writers, targets);

        t_context("\"%s\" to \"%s\", %zu bytes", writers, targets, size);
        connect_for_writes(s);
        CHECK_EQ(t_xfer_info(s.writer->xfer).encryption, HAUL_ENCRYPTION_UNKNOWN);
        write_round(s.writer, s.target, 1);
        CHECK_EQ(t_xfer_info(s.writer->xfer).encryption,
                 payload_shows ? HAUL_ENCRYPTION_OFF : HAUL_ENCRYPTION_ON);
        CHECK_EQ(is_on_tape(s.relay, t_at(s.writer->buf, 4 * KIB), 16), payload_shows);
        read_round(s.writer, s.target, 1);
        CHECK_EQ(is_on_tape(s.relay, t_at(s.writer->buf, 4 * KIB), 16), payload_shows);
        CHECK_OK(haul->notify(s.writer->peer, NOTE, strlen(NOTE)));
        EXPECT_MESSAGE(s.target->agent, NOTE);
        CHECK(s.relay->tapes[true][false].length > size &&
              s.relay->tapes[true][true].length > size);
        CHECK(!is_on_tape(s.relay, NOTE, strlen(NOTE)));
        CHECK(!is_on_tape(s.relay, "writer", 6));
        CHECK(!shows_token(s.relay, s.target->blob));
        t_cleanup();
    }
}

T_CASE(wire_shows_no_token_payload_or_notification)
{
    check_what_shows("", "", false);
}

T_CASE(wire_shows_payloads_only_if_both_ends_say_so)
{
    check_what_shows("encryption=off", "", false);
    check_what_shows("", "encryption=off", false);
    check_what_shows("encryption=off", "encryption=off", true);
}

T_CASE(wire_of_a_rendezvous_shows_no_blob)
{
    for (const char *const *key = (const char *const[]){"sesame", "", NULL}; *key; key++) {
        struct relay *relay = relay_start();
        haul_agent_t host =
            t_agent("the-host", 0, text_of("listen=127.0.0.1:%u key=%s", relay->back, *key));
        haul_agent_t guest = t_agent("guest", 0, text_of("key=%s", *key));
        haul_peer_t peer;

        CHECK_OK(
            haul->peer_connect(guest, text_of("127.0.0.1:%u", relay->front), t_timeout(), &peer));
        CHECK(relay->tapes[false][true].length);
        CHECK(!shows_token(relay, t_export(host, NULL)));
        CHECK(!is_on_tape(relay, "the-host", 8) && !is_on_tape(relay, "sesame", 6));
    }
}

/* Both handshakes, the engine's hellos, the request and its answer: each new peer gets one flip. */
T_CASE(wire_with_a_flip_anywhere_in_a_first_transfer)
{
    struct scene s = start(64, "", "");
    atomic_uint *flips = &s.relay->damages[RELAY_FLIP];
    int round = 0;

    s.relay->damage_kinds = 1 << RELAY_FLIP;
    for (int64_t at = t_config.seed % 7; *flips == (unsigned)round; at += 7 * t_config.scale) {
        t_context("a flip at byte %lld", (long long)at);
        s.relay->damage_after = at;
        connect_for_writes(s);
        write_round(s.writer, s.target, ++round);
        CHECK_OK(haul->xfer_release(s.writer->xfer));
        insist(s.writer, call_remove, 0);
    }
    CHECK(round * 7 * t_config.scale > 1500);
    EXPECT_NO_EVENT(s.target->agent, 0);
}

T_CASE(wire_with_a_flip_anywhere_in_a_rendezvous)
{
    struct relay *relay = relay_start();
    haul_agent_t guest = t_agent("guest", 0, "key=sesame");
    unsigned round = 0;
    haul_peer_t peer;

    t_agent("host", 0, text_of("listen=127.0.0.1:%u key=sesame", relay->back));
    relay->damage_kinds = 1 << RELAY_FLIP;
    for (int64_t at = 0; relay->damages[RELAY_FLIP] == round; at += 7 * t_config.scale, round++) {
        t_context("a flip at byte %lld", (long long)at);
        relay->damage_after = at;
        CHECK_OK(
            haul->peer_connect(guest, text_of("127.0.0.1:%u", relay->front), t_timeout(), &peer));
    }
    CHECK(round * 7 * t_config.scale > 700);
}

static void move_through_damage(size_t size, uint64_t gap, const char *options)
{
    struct scene s = start(size, options, options);
    atomic_uint *damages = s.relay->damages;

    connect_for_writes(s);
    s.relay->damage_kinds = (1 << RELAY_DAMAGES) - 1;
    s.relay->damage_gap = gap;
    s.relay->damage_after = (int64_t)size / 2;
    for (int round = 1; damages[RELAY_FLIP] < 4 || damages[RELAY_REPEAT] < 4 ||
                        !damages[RELAY_DELAY] || !damages[RELAY_DROP];
         round++) {
        write_round(s.writer, s.target, round);
        read_round(s.writer, s.target, round);
        /* Lost bytes leave a connection silent, and each silence in a row gets a longer timeout. */
        if (damages[RELAY_DROP])
            s.relay->damage_kinds &= ~(1u << RELAY_DROP);
    }
    EXPECT_NO_EVENT(s.target->agent, 0);
}

T_CASE(wire_with_damage_under_small_transfers)
{
    move_through_damage(SMALL, 32 * SMALL, "");
}

T_CASE(wire_with_damage_under_large_transfers)
{
    move_through_damage(4 * MIB, 12 * MIB, "tcp_streams=3 tcp_threads=2");
}

T_CASE(wire_with_damage_under_notifications)
{
    struct scene s = start(64, "", "");
    char *message = t_alloc(3 * KIB);

    connect_for_writes(s);
    write_round(s.writer, s.target, 1);
    s.relay->damage_kinds = 1 << RELAY_FLIP | 1 << RELAY_REPEAT;
    s.relay->damage_gap = 64 * KIB;
    s.relay->damage_after = 0;
    for (uint64_t i = 1; i <= 300; i++) {
        t_pattern(message, 3 * KIB, i, 0);
        CHECK_OK(haul->notify(s.writer->peer, message, 3 * KIB));

        const struct haul_event *event = EXPECT_EVENT(s.target->agent, HAUL_EVENT_NOTIFICATION);

        CHECK(event->message_length == 3 * KIB && !memcmp(event->message, message, 3 * KIB));
    }
    CHECK(s.relay->damages[RELAY_FLIP] + s.relay->damages[RELAY_REPEAT] >= 10);
    EXPECT_NO_EVENT(s.target->agent, 0);
}

/* Nothing follows the record that lost bytes, so no later one shows the damage. */
T_CASE(wire_that_swallows_part_of_the_last_notification)
{
    struct scene s = start(64, "", "");
    char *message = t_alloc(3 * KIB);

    connect_for_writes(s);
    write_round(s.writer, s.target, 1);
    linger();
    s.relay->damage_kinds = 1 << RELAY_DROP;
    s.relay->damage_after = KIB;
    CHECK_OK(haul->notify(s.writer->peer, message, 3 * KIB));
    CHECK_EQ(EXPECT_EVENT(s.target->agent, HAUL_EVENT_NOTIFICATION)->message_length, 3 * KIB);
    CHECK_EQ(s.relay->damages[RELAY_DROP], 1);
}

/* No record of a payload gets through whole, and not one byte of them may be placed. */
T_CASE(wire_that_damages_every_record_gets_nothing_placed)
{
    for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
        struct scene s = start(8 * SMALL, text_of("timeout=%ums", 400 * t_config.scale), "");

        side_load(s.writer, s.target);
        expect_working(s.writer, s.target);
        ASK(s.writer, prepare_whole, op);
        s.relay->damage_kinds = 1 << RELAY_FLIP;
        s.relay->damage_gap = SMALL;
        s.relay->damage_after = 4 * KIB;
        CHECK_EQ(ASK(s.writer, post, 0), HAUL_PENDING);
        CHECK_ERROR(haul->xfer_wait(s.writer->xfer, t_timeout()), HAUL_ETIMEDOUT, "connection");
        ASK(s.target, expect_filled, s.target->card.seed);
        ASK(s.writer, expect_filled, s.writer->card.seed);
        ASK(s.target, expect_unannounced, 0);
    }
}

static void replay(const struct relay_tape *tape, unsigned port)
{
    int fd = port_connect(port);
    char answer[4 * KIB];

    CHECK(fd >= 0 && tape->length);
    send(fd, tape->bytes, tape->length, MSG_NOSIGNAL);
    do
        CHECK_THAT(poll(&(struct pollfd){fd, POLLIN}, 1, (int)(t_timeout() / MS)) == 1,
                   "the agent kept the connection");
    while (recv(fd, answer, sizeof(answer), 0) > 0);
    close(fd);
}

T_CASE(wire_replayed_does_nothing)
{
    struct scene s = start(SMALL, "", "");

    connect_for_writes(s);
    write_round(s.writer, s.target, 1);
    ASK(s.writer, say_done, 0);
    ASK(s.target, expect_done, 0);
    ASK(s.target, fill, CANARY + 100);
    replay(&s.relay->tapes[false][false], s.relay->back);
    replay(&s.relay->tapes[true][false], s.relay->back);
    linger();
    ASK(s.target, expect_filled, CANARY + 100);
    EXPECT_NO_EVENT(s.target->agent, 0);
    write_round(s.writer, s.target, 2);
    CHECK_EQ(s.relay->breaks + s.relay->data_breaks, 0);
}
