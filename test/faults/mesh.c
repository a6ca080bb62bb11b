/* 64 agents, each on a host of its own, and each writing to all the others. */
#include "test/faults/rig/net.h"
#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

#define MOST 64
#define SLOT (16 * KIB)

/* The buffer has a slot for each sender. A side sends its own. */
static haul_peer_t peers[MOST];
static struct side_card cards[MOST];
static size_t known;

static STEP(load_all)
{
    known = t_receive_u64(t_other);
    for (size_t i = 0; i < known; i++) {
        t_receive(t_other, &cards[i], sizeof(cards[i]));

        struct t_blob blob = t_receive_blob(t_other);

        if (i != (size_t)arg)
            peers[i] = t_load(me->agent, blob);
    }
    return 0;
}

static STEP(await_all_connected)
{
    for (size_t i = 0; i < known; i++)
        CHECK_SOON(!peers[i] || t_peer_info(peers[i]).state == HAUL_PEER_CONNECTED);
    return 0;
}

static STEP(write_to_all)
{
    haul_xfer_t xfers[MOST] = {0};
    uint64_t slot = (uint64_t)arg * SLOT;

    for (size_t i = 0; i < known; i++) {
        struct haul_block block = {me->buf->address + slot, cards[i].address + slot, SLOT};

        if (!peers[i])
            continue;
        xfers[i] = t_prepare(peers[i], HAUL_WRITE, &block, 1);
        CHECK_POSTED(haul->xfer_post(xfers[i], T_POST(HAUL_POST_NOTIFY, &arg, sizeof(arg))));
    }
    for (size_t i = 0; i < known; i++) {
        if (!peers[i])
            continue;
        CHECK_OK(haul->xfer_wait(xfers[i], 3 * t_timeout()));
        CHECK_OK(haul->xfer_release(xfers[i]));
    }
    return 0;
}

static STEP(hear_from_all)
{
    bool heard[MOST] = {false};

    for (size_t i = 1; i < known; i++) {
        const struct haul_event *event = EXPECT_EVENT(me->agent, HAUL_EVENT_NOTIFICATION);
        size_t from = 0;

        memcpy(&from, event->message, sizeof(from));
        CHECK(from < known && !heard[from] && event->peer == peers[from]);
        heard[from] = true;
        CHECK_BYTES(me->buf, from * SLOT, SLOT, cards[from].seed, from * SLOT);
    }
    return 0;
}

/* Every side takes the step at once, with its own number. Returns the seconds that took. */
static double all_take(struct side **sides, size_t count, step_fn *step)
{
    int64_t start = t_now();

    for (size_t i = 0; i < count; i++) {
        side_order(sides[i], step, (int64_t)i);
        if (step != load_all)
            continue;
        t_send_u64(sides[i]->process, count);
        for (size_t j = 0; j < count; j++) {
            t_send(sides[i]->process, &sides[j]->card, sizeof(sides[j]->card));
            t_send(sides[i]->process, sides[j]->blob.data, sides[j]->blob.length);
        }
    }
    for (size_t i = 0; i < count; i++)
        side_answer(sides[i]);
    return (double)(t_now() - start) / SECOND;
}

/* Of one agent, on average. */
static int64_t resident(struct side **sides, size_t count)
{
    int64_t sum = 0;

    CHECK(count);
    for (size_t i = 0; i < count; i++)
        sum += usage_of(sides[i]->process->pid).resident;
    return sum / (int64_t)count;
}

static void all_to_all(void)
{
    /* A sanitizer's shadow memory would not fit 64 times. */
    const size_t count = usage_is_inflated() ? 12 : MOST;
    struct side *sides[MOST];

    t_deadline(120);
    net_start();
    for (size_t i = 0; i < count; i++)
        sides[i] = SIDE_APART(text_of("rank%zu", i), "timeout=60s busy_timeout=10s",
                              .size = MOST * SLOT, .own_host = true);

    int64_t peer_count = (int64_t)count - 1;
    int64_t alone = resident(sides, count);
    double connect = all_take(sides, count, load_all) + all_take(sides, count, await_all_connected);
    int64_t connected = (resident(sides, count) - alone) / peer_count;
    double first = all_take(sides, count, write_to_all) + all_take(sides, count, hear_from_all);
    double second = all_take(sides, count, write_to_all) + all_take(sides, count, hear_from_all);

    CHECK_SOON(usage_is_inflated() ||
               resident(sides, count) - alone < peer_count * (int64_t)(256 * KIB));

    double cpu = usage_cpu(sides[0]->process->pid, SECOND);

    printf("      %zu agents: connected in %.2f s, first exchange %.2f s, second %.2f s\n"
           "      for each peer: %" PRId64 " KiB connected, %" PRId64 " KiB after use; idle %.3f%%"
           " of a core\n",
           count, connect, first, second, connected / 1024,
           (resident(sides, count) - alone) / peer_count / 1024, 100 * cpu);
    CHECK_SOON(usage_cpu(sides[0]->process->pid, 500 * MS) < 0.005 * t_config.scale);
    for (size_t i = 0; i < count; i++)
        side_order(sides[i], NULL, 0);
    for (size_t i = 0; i < count; i++)
        t_join(sides[i]->process);
}

T_CASE(mesh_of_64_hosts)
{
    net_run(all_to_all);
}
