/* Compression as a user sees it: the bytes, the metrics, and when `auto` turns it on. */
#include "test/compression/values.h"
#include "test/faults/rig/relay.h"
#include "test/networks/hosts.h"

enum counter { SENT_BEFORE, SENT_AFTER, RECEIVED_BEFORE, RECEIVED_AFTER, DAMAGED };

static STEP(count)
{
    static const char *const names[] = {"compression_input_bytes", "compression_output_bytes",
                                        "decompression_output_bytes", "decompression_input_bytes",
                                        "damaged_records"};

    return (int64_t)t_metric(me->agent, "tcp", names[arg]);
}

/* Returns bf16 values for a whole buffer. A short span is repeated, which gains nothing. */
static uint8_t *bf16_values(size_t size, uint64_t seed)
{
    uint8_t *values = t_alloc(size);
    size_t period = size < 100002 ? size : 100002;

    values_fill(values, period, VALUES_BF16, 0, &seed);
    for (size_t at = period; at < size; at += period)
        memcpy(values + at, values, size - at < period ? size - at : period);
    return values;
}

static STEP(fill_with_bf16)
{
    t_write(me->buf, 0, bf16_values(me->buf->size, (uint64_t)arg), me->buf->size);
    return 0;
}

static STEP(expect_bf16)
{
    CHECK_SAME(me->buf, 0, bf16_values(me->buf->size, (uint64_t)arg), me->buf->size);
    return 0;
}

/* Moves the whole buffer. Returns how much of it was compressed, in percent. */
static int64_t move_bf16(struct side *initiator, struct side *target, uint32_t op, size_t size)
{
    static int64_t seed;
    struct side *from = op == HAUL_WRITE ? initiator : target;
    int64_t before = ASK(from, count, SENT_BEFORE);

    ASK(from, fill_with_bf16, ++seed);
    ASK(initiator, move_whole, op);
    ASK(op == HAUL_WRITE ? target : initiator, expect_bf16, seed);
    return (ASK(from, count, SENT_BEFORE) - before) * 100 / (int64_t)size;
}

/* Moves blocks of up to `longest` bytes between any addresses, and checks the whole destination. */
static void move_scattered(struct side *initiator, struct side *target, uint32_t op, size_t longest,
                           uint64_t *seed)
{
    struct t_buf *from = op == HAUL_WRITE ? initiator->buf : target->buf;
    struct t_buf *to = op == HAUL_WRITE ? target->buf : initiator->buf;
    size_t count = from->size / longest;
    struct haul_block *blocks = t_alloc(count * sizeof(*blocks));
    uint8_t *source = t_alloc(from->size), *want = t_alloc(to->size);

    t_read(from, 0, source, from->size);
    t_read(to, 0, want, to->size);
    for (size_t i = 0; i < count; i++) {
        size_t length = longest - t_random(seed) % (longest / 2);
        size_t in = t_random(seed) % (from->size - length);
        size_t out = (count - 1 - i) * longest + t_random(seed) % (longest - length + 1);

        memcpy(want + out, source + in, length);
        blocks[i] = op == HAUL_WRITE
                        ? (struct haul_block){from->address + in, to->address + out, length}
                        : (struct haul_block){to->address + out, from->address + in, length};
    }
    CHECK_OK(t_run(t_prepare(initiator->peer, op, blocks, count), NULL));
    CHECK_SAME(to, 0, want, to->size);
}

T_CASE(mixed_contents_arrive_unchanged)
{
    static const char *const options[] = {"", "encryption=off", "tcp_streams=3 tcp_threads=2",
                                          "tcp_streams=3 tcp_threads=2 encryption=off"};
    static const size_t longest[] = {300, 16 * KIB + 1, MIB};
    const size_t size = t_config.scale > 1 ? MIB + 1 : 3 * MIB;
    uint64_t seed = t_config.seed;

    for (size_t i = 0; i < T_COUNT(options); i++) {
        const char *both = text_of("compression=on %s", options[i]);
        struct side *initiator = SIDE_HERE("initiator", both, .size = size);
        struct side *target = SIDE_HERE("target", both, .size = size);
        uint8_t *contents = t_alloc(size);

        values_mix(contents, size, 300 * KIB, &seed);
        side_load(initiator, target);
        for (size_t round = 0; round < 2 * T_COUNT(longest); round++) {
            t_context("\"%s\", round %zu", both, round);
            t_write(round % 2 ? target->buf : initiator->buf, 0, contents, size);
            move_scattered(initiator, target, round % 2 ? HAUL_READ : HAUL_WRITE,
                           longest[round / 2], &seed);
        }
        CHECK(ASK(initiator, count, SENT_BEFORE) && ASK(target, count, SENT_BEFORE));
        CHECK_EQ(ASK(initiator, count, DAMAGED) + ASK(target, count, DAMAGED), 0);
        t_cleanup();
    }
}

T_CASE(metrics_agree_with_the_wire)
{
    for (int plain = 0; plain <= 1; plain++) {
        const size_t size = 256 * KIB;
        const char *options = text_of("compression=on encryption=%d", !plain);
        struct relay *relay = relay_start();
        struct side *writer = SIDE_HERE("writer", options, .size = size);
        struct side *target =
            SIDE_HERE("target", text_of("%s %s", relay->options, options), .size = size);

        side_load(writer, target);
        CHECK_EQ(move_bf16(writer, target, HAUL_WRITE, size), 100);

        size_t after = (size_t)ASK(writer, count, SENT_AFTER);

        CHECK(after < size * 100 / 145);
        CHECK_SOON(relay->tapes[true][false].length > after);
        CHECK(relay->tapes[true][false].length < after + 2 * KIB);
        CHECK_EQ(ASK(target, count, RECEIVED_AFTER), after);
        CHECK_EQ(ASK(target, count, RECEIVED_BEFORE), ASK(writer, count, SENT_BEFORE));
        t_cleanup();
    }
}

T_CASE(off_at_either_end_wins_and_then_on)
{
    static const struct {
        const char *initiator, *target;
        int64_t percent;
    } pairs[] = {{"on", "auto", 100}, {"auto", "True", 100}, {"on", "off", 0}, {"0", "on", 0}};

    for (size_t i = 0; i < T_COUNT(pairs); i++) {
        const size_t size = 256 * KIB;
        struct side *initiator =
            SIDE_HERE("initiator", text_of("compression=%s", pairs[i].initiator), .size = size);
        struct side *target =
            SIDE_HERE("target", text_of("compression=%s", pairs[i].target), .size = size);

        t_context("%s to %s", pairs[i].initiator, pairs[i].target);
        side_load(initiator, target);
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++)
            CHECK_EQ(move_bf16(initiator, target, op, size), pairs[i].percent);
        t_cleanup();
    }
}

T_CASE(damaged_records_are_sent_again)
{
    const size_t size = 256 * KIB;
    struct relay *relay = relay_start();
    struct side *writer = SIDE_HERE("writer", "compression=on log_level=error", .size = size);
    struct side *target =
        SIDE_HERE("target", text_of("%s log_level=error", relay->options), .size = size);

    side_load(writer, target);
    relay->damage_kinds = 1 << RELAY_FLIP | 1 << RELAY_REPEAT;
    relay->damage_gap = 4 * size;
    relay->damage_after = size / 2;
    for (unsigned round = 0; ASK(writer, count, DAMAGED) < 2 || ASK(target, count, DAMAGED) < 2;
         round++)
        CHECK(move_bf16(writer, target, round % 2 ? HAUL_READ : HAUL_WRITE, size) >= 100);
}

static void follow_the_network(const char *options, uint32_t op)
{
    const size_t size = 2 * MIB;
    struct host *near, *far;

    two_hosts(&near, &far);

    const struct host *sender = op == HAUL_WRITE ? near : far;
    struct side *initiator = SIDE_APART("initiator", text_of("bind=" NEAR " %s", options), 0, size,
                                        .wrapper = near->wrapper);
    struct side *target =
        SIDE_APART("target", text_of("bind=" FAR " %s", options), 0, size, .wrapper = far->wrapper);

    side_load(initiator, target);
    on(sender, "tc qdisc add dev eth0 root tbf rate %umbit burst 64kb latency 20ms",
       200 / t_config.scale);
    CHECK_SOON(move_bf16(initiator, target, op, size) >= 100);
    /* Bytes that do not shrink must not end it for those that do. */
    ASK(op == HAUL_WRITE ? initiator : target, fill, CANARY);
    ASK(initiator, move_whole, op);
    ASK(op == HAUL_WRITE ? target : initiator, expect_filled, CANARY);
    CHECK_SOON(move_bf16(initiator, target, op, size) >= 100);
    on(sender, "tc qdisc del dev eth0 root");
    CHECK_SOON(move_bf16(initiator, target, op, size) == 0);
}

NETWORK_CASE(auto_follows_the_network_when_sealed)
{
    follow_the_network("", HAUL_READ);
}

NETWORK_CASE(auto_follows_the_network_when_plain)
{
    follow_the_network("encryption=off tcp_streams=2 tcp_threads=2", HAUL_WRITE);
}
