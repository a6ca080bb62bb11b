/* The shared-memory byte stream, alone. */
#include <pthread.h>

#include "plugin/base/ring.h"
#include "test/support/support.h"

#define SIZE 4096
#define STREAM MIB

const bool t_loads_library_itself = true;

static struct hw_ring_shared shared;
static uint8_t data[SIZE];

/* One end of an empty ring that has carried `start` bytes. */
static struct hw_ring end_at(uint64_t start)
{
    shared.written = shared.read = start;
    return (struct hw_ring){&shared, data, SIZE, start, start};
}

T_CASE(fills_drains_and_wraps)
{
    struct hw_ring writer = end_at(SIZE - 100);
    struct hw_ring reader = writer;
    size_t length;

    CHECK(!hw_ring_peek(&reader, SIZE, &length));
    CHECK(hw_ring_reserve(&writer, SIZE, &length) == data + SIZE - 100);
    CHECK_EQ(length, 100);
    hw_ring_commit(&writer, length);
    CHECK(hw_ring_reserve(&writer, SIZE, &length) == data);
    CHECK_EQ(length, SIZE - 100);
    hw_ring_commit(&writer, length);
    CHECK(!hw_ring_reserve(&writer, SIZE, &length));

    CHECK(hw_ring_peek(&reader, 30, &length) == data + SIZE - 100);
    CHECK_EQ(length, 30);
    hw_ring_consume(&reader, length);
    CHECK(hw_ring_reserve(&writer, SIZE, &length));
    CHECK_EQ(length, 30);
    CHECK(!hw_ring_drained(&writer));
    while (hw_ring_peek(&reader, SIZE, &length))
        hw_ring_consume(&reader, length);
    CHECK(hw_ring_drained(&writer));
}

static void check_inside(const void *span, size_t length)
{
    CHECK(!span || hw_within((uintptr_t)span, length, (uintptr_t)data, SIZE));
}

T_CASE(damaged_counters_lead_nowhere)
{
    struct hw_ring writer = end_at(0);
    struct hw_ring reader = writer;
    uint64_t state = t_config.seed;
    size_t length;

    for (unsigned round = 0; round < 20000; round++) {
        shared.read = writer.position - (t_random(&state) >> round % 64);
        shared.written = reader.position + (t_random(&state) >> round % 64);
        reader.other = reader.position;

        const void *span = hw_ring_peek(&reader, SIZE_MAX, &length);

        check_inside(span, length);
        reader.position += length / 2;
        span = hw_ring_reserve(&writer, SIZE_MAX, &length);
        check_inside(span, length);
        writer.position += length / 2;
    }
}

static void *write_stream(void *arg)
{
    struct hw_ring *writer = arg;
    uint64_t state = t_config.seed;
    size_t length;

    for (size_t sent = 0; sent < STREAM; sent += length) {
        size_t most = hw_min(t_random(&state) % SIZE + 1, STREAM - sent);
        void *span = hw_ring_reserve(writer, most, &length);

        if (span) {
            t_pattern(span, length, 1, sent);
            hw_ring_commit(writer, length);
        } else {
            t_sleep(1);
        }
    }
    return NULL;
}

T_CASE(two_threads_past_the_counters_overflow)
{
    struct hw_ring writer = end_at(-(uint64_t)(STREAM / 2));
    struct hw_ring reader = writer;
    uint64_t state = t_config.seed + 1;
    uint8_t want[SIZE];
    pthread_t thread;
    size_t length;

    CHECK(!pthread_create(&thread, NULL, write_stream, &writer));
    for (size_t got = 0; got < STREAM; got += length) {
        const void *span = hw_ring_peek(&reader, t_random(&state) % SIZE + 1, &length);

        if (span) {
            t_pattern(want, length, 1, got);
            CHECK(!memcmp(span, want, length));
            hw_ring_consume(&reader, length);
        } else {
            t_sleep(1);
        }
    }
    pthread_join(thread, NULL);
}
