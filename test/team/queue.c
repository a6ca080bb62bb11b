/* A team's queue with CPU threads in place of kernels. It runs on every engine. */
#include <pthread.h>

#include "test/team/rig.h"

#define SIZE (256 * KIB)
#define COUNTERS (SIZE - KIB) /* where they begin */
#define CANARY 9

static struct team open_armed(const struct t_link *link, uint32_t depth)
{
    struct team team = team_of_link(link, TEAM(.flags = HAUL_TEAM_HOST, .queue_depth = depth));

    CHECK_OK(haul->team_arm(team.handle));
    return team;
}

static struct t_link link_with_counters(void)
{
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);

    t_write(link.buf, COUNTERS, t_alloc(KIB), KIB);
    t_barrier(t_other);
    return link;
}

enum { PRODUCERS = 3, PUTS = 200, STRIDE = 400 };

struct producer {
    const struct team *team;
    size_t index;
    pthread_t thread;
};

static size_t length_of(size_t put)
{
    return 1 + put * 37 % (put % 2 ? STRIDE : HAUL_COMMAND_PAYLOAD);
}

static void *produce(void *arg)
{
    const struct producer *producer = arg;

    for (size_t i = 0; i < PUTS; i++) {
        size_t offset = (producer->index * PUTS + i) * STRIDE;
        uint8_t bytes[STRIDE];

        t_pattern(bytes, length_of(i), T_INITIATOR_SEED, offset + 3);
        CHECK_OK(
            cpu_put(producer->team, 0, offset, offset + 3, length_of(i), i % 2 ? NULL : bytes));
        if (i % 10 == 9)
            CHECK_OK(cpu_signal(producer->team, 0, HAUL_COMMAND_ADD, COUNTERS + 8 * producer->index,
                                10));
    }
    return NULL;
}

/* The queue goes through ten laps. */
T_PAIR(queue_signals_follow_their_puts_once)
{
    struct t_link link = link_with_counters();
    struct producer producers[PRODUCERS];

    if (t_initiator) {
        struct team team = open_armed(&link, 64);

        CHECK_HAS(team_info(&team, 0).path, t_config.path);
        CHECK_EQ(team_info(&team, 0).flags, 0);
        for (size_t i = 0; i < PRODUCERS; i++) {
            producers[i] = (struct producer){&team, i};
            CHECK_EQ(pthread_create(&producers[i].thread, NULL, produce, &producers[i]), 0);
        }
        for (size_t i = 0; i < PRODUCERS; i++)
            pthread_join(producers[i].thread, NULL);
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
        CHECK_EQ(team.device.reports->done, PRODUCERS * (PUTS + PUTS / 10));
    }
    for (size_t i = 0; !t_initiator && i < (size_t)PRODUCERS * PUTS; i++) {
        size_t producer = i % PRODUCERS, put = i / PRODUCERS;
        size_t offset = (producer * PUTS + put) * STRIDE, length = length_of(put);

        CHECK_OK(haul->counter_wait(link.agent, t_at(link.buf, COUNTERS + 8 * producer), put + 1,
                                    t_timeout()));
        CHECK_BYTES(link.buf, offset, length, T_INITIATOR_SEED, offset + 3);
        CHECK_BYTES(link.buf, offset + length, STRIDE - length, T_TARGET_SEED, offset + length);
    }
    t_barrier(t_other);
    for (size_t i = 0; !t_initiator && i < PRODUCERS; i++)
        CHECK_EQ(t_counter(link.agent, link.buf, COUNTERS + 8 * i), PUTS);
}

T_PAIR(queue_merges_puts_and_signals)
{
    const uint64_t large = UINT64_C(0xfedcba9876543210);
    struct t_link link = link_with_counters();

    if (t_initiator) {
        struct team team = team_of_link(&link, TEAM(.flags = HAUL_TEAM_HOST));

        for (size_t i = 0; i < 300; i++) {
            CHECK_OK(cpu_put(&team, 0, i * 64, i * 64, 64, NULL));
            CHECK_OK(cpu_signal(&team, 0, i == 100 ? HAUL_COMMAND_SET : HAUL_COMMAND_ADD, COUNTERS,
                                i == 100 ? large : 2));
        }
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
        CHECK_EQ(t_metric(link.agent, NULL, "transfers"), 1);
        /* More counters than one batch takes. */
        for (size_t i = 1; i < 50; i++)
            CHECK_OK(cpu_signal(&team, 0, HAUL_COMMAND_ADD, COUNTERS + 8 * i, i));
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
    }
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, 300 * (size_t)64, T_INITIATOR_SEED, 0);
    for (size_t i = 0; !t_initiator && i < 50; i++)
        CHECK_EQ(t_counter(link.agent, link.buf, COUNTERS + 8 * i),
                 i ? i : large + 199 * UINT64_C(2));
}

T_PAIR(queue_checks_each_command)
{
    static const struct {
        struct haul_device_command command;
        int status;
        const char *reason;
    } bad[] = {
        {{{HAUL_COMMAND_PUT, SIZE - 8, 0, 9}}, HAUL_ERANGE, "remote span 0"},
        {{{HAUL_COMMAND_PUT, 0, SIZE, 1}}, HAUL_ERANGE, "local span 0"},
        {{{HAUL_COMMAND_PUT, INT64_MAX, 0, INT64_MAX}}, HAUL_ERANGE, "remote span 0"},
        {{{HAUL_COMMAND_PUT | 1 << 8, 0, 0, 1}}, HAUL_ERANGE, "remote span 1"},
        {{{HAUL_COMMAND_PUT | UINT64_C(1) << 32, 0, 0, 1}}, HAUL_ERANGE, "local span 1"},
        {{{HAUL_COMMAND_PUT_COPIED, 0, 0, HAUL_LARGE_PAYLOAD + 1}}, HAUL_ERANGE, "local span"},
        {{{HAUL_COMMAND_ADD, SIZE, 1}}, HAUL_ERANGE, "remote span 0"},
        {{{HAUL_COMMAND_ADD, 4, 1}}, HAUL_EINVAL, "aligned"},
        {{{77}}, HAUL_EINVAL, "kind 77"},
    };
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);

    for (size_t i = 0; t_initiator && i < T_COUNT(bad); i++) {
        struct team team = team_of_link(&link, TEAM(.flags = HAUL_TEAM_HOST, .queue_depth = 64));

        t_context("command %zu", i);
        CHECK_OK(cpu_command(&team, 0, bad[i].command, NULL));
        CHECK_OK(cpu_signal(&team, 0, HAUL_COMMAND_ADD, COUNTERS, 1));
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
        CHECK_EQ(cpu_flush(&team, 0), bad[i].status);
        CHECK_HAS(team_info(&team, 0).reason, bad[i].reason);
        CHECK_OK(haul->team_close(team.handle));
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, t_initiator ? T_INITIATOR_SEED : T_TARGET_SEED);
}

/* The second of two peers gets the puts. Only the payloads have their bytes. */
T_PAIR(queue_takes_large_payloads_from_gpu_to_host_memory)
{
    enum { LARGE_PUTS = 3 * HAUL_LARGE_PAYLOADS, SEED = 5 };
    const size_t size = (size_t)LARGE_PUTS * HAUL_LARGE_PAYLOAD;
    const bool has_them = t_config.local == T_CUDA && t_config.remote != T_CUDA;
    struct t_link link = t_link(t_other, size, T_ONE_WAY, NULL);

    if (t_initiator) {
        const haul_peer_t peers[] = {link.peer, link.peer};
        const struct haul_span local = {link.buf->address, size};
        const struct haul_span remotes[] = {{link.remote, size}, {link.remote, size}};
        struct team team =
            team_open(link.agent, TEAM(HAUL_TEAM_HOST, peers, 2, &local, 1, remotes, 1));
        const struct haul_team_info info = team_info(&team, 1);
        const bool by_nic = !strcmp(info.path, "verbs/rdma") || !strcmp(info.path, "ucx/rma");
        uint8_t *bytes = t_alloc(HAUL_LARGE_PAYLOAD);

        CHECK_EQ(!!(team.device.remotes[1].traits & HAUL_SPAN_LARGE), has_them && !by_nic);
        CHECK_EQ(!(team.device.locals->traits & HAUL_SPAN_HOST), t_config.local == T_CUDA);
        CHECK_OK(haul->team_arm(team.handle));
        for (size_t at = 0; has_them && at < size; at += HAUL_LARGE_PAYLOAD) {
            t_pattern(bytes, HAUL_LARGE_PAYLOAD, SEED, at);
            CHECK_OK(cpu_put(&team, 1, at, 0, HAUL_LARGE_PAYLOAD, bytes));
        }
        CHECK_OK(cpu_flush(&team, 1));
        CHECK_OK(cpu_command(&team, 1,
                             (struct haul_device_command){
                                 {HAUL_COMMAND_PUT_COPIED, 0, 0,
                                  (has_them ? HAUL_LARGE_PAYLOAD : HAUL_COMMAND_PAYLOAD) + 1}},
                             NULL));
        CHECK_EQ(cpu_flush(&team, 1), HAUL_ERANGE);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_FILLED(link.buf, has_them ? SEED : T_TARGET_SEED);
}

enum stop { DEREGISTER, REVOKE, DEREGISTER_SOURCE, REMOVE };

static void stop_in_mid_stream(enum stop how)
{
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);

    uint64_t id = t_swap_u64(t_other, t_agent_info(link.agent).id);

    if (t_initiator) {
        struct team team = open_armed(&link, 64);
        int status = HAUL_OK;

        for (size_t i = 0; !status; i++) {
            status = cpu_put(&team, 0, i * KIB % SIZE, 0, KIB, NULL);
            if (i == 100 && how == DEREGISTER_SOURCE)
                CHECK_OK(haul->region_deregister(link.region));
            if (i == 100 && how == REMOVE)
                CHECK_OK(haul->peer_remove(link.peer));
            if (i == 100)
                t_barrier(t_other);
        }
        CHECK_EQ(status, how == REMOVE ? HAUL_ECANCELED : HAUL_EREVOKED);
        CHECK_EQ(team_info(&team, 0).status, status);
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
    } else {
        t_barrier(t_other);
        if (how <= REVOKE)
            CHECK_OK(how == REVOKE ? haul->peer_revoke(link.agent, id)
                                   : haul->region_deregister(link.region));
        t_fill(link.buf, CANARY);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_FILLED(link.buf, CANARY);
}

T_PAIR(queue_stops_at_deregistration)
{
    stop_in_mid_stream(DEREGISTER);
}

T_PAIR(queue_stops_at_revocation)
{
    stop_in_mid_stream(REVOKE);
}

T_PAIR(queue_stops_when_its_source_goes)
{
    stop_in_mid_stream(DEREGISTER_SOURCE);
}

T_PAIR(queue_stops_when_its_peer_is_removed)
{
    stop_in_mid_stream(REMOVE);
}

T_ROLE(member)
{
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);

    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}

/* The team of one link, with a second peer that is made the same way. */
static struct team open_two(struct t_process *members[2], const char *options)
{
    for (int i = 0; i < 2; i++)
        members[i] = t_spawn("member", NULL);

    struct t_link link = t_link(members[0], SIZE, T_ONE_WAY, options);
    struct t_link other = t_link(members[1], SIZE, T_ONE_WAY | T_NO_LOAD, NULL);
    haul_peer_t peers[] = {link.peer, t_load(link.agent, other.blob)};
    struct haul_span remotes[] = {{link.remote, SIZE}, {other.remote, SIZE}};
    struct team team =
        team_open(link.agent, TEAM(HAUL_TEAM_HOST, peers, 2,
                                   &(struct haul_span){link.buf->address, SIZE}, 1, remotes, 1));

    CHECK_OK(haul->team_arm(team.handle));
    return team;
}

static void go_on_with_second(const struct team *team, struct t_process *second)
{
    CHECK_SOON(__atomic_load_n(&team->device.reports[0].status, __ATOMIC_ACQUIRE));
    CHECK_EQ(cpu_put(team, 0, 0, 0, 8, NULL), HAUL_ELOST);
    CHECK_HAS(team_info(team, 0).reason, "is lost");
    CHECK_OK(cpu_put(team, 1, 0, 0, SIZE, NULL));
    CHECK_OK(cpu_flush(team, 1));
    t_barrier(second);
    t_join(second);
}

/* Nothing is under way to the first, as when kernels only wait for it. */
T_CASE(queue_names_the_peer_that_died)
{
    struct t_process *members[2];
    struct team team = open_two(members, NULL);

    t_kill(members[0]);
    go_on_with_second(&team, members[1]);
}

T_CASE(silent_peer_fails_an_armed_team)
{
    struct t_process *members[2];
    char options[32];

    snprintf(options, sizeof(options), "timeout=%us", t_config.scale);

    struct team team = open_two(members, options);

    t_freeze(members[0]);
    go_on_with_second(&team, members[1]);
}

T_PAIR(team_polls_only_while_armed)
{
    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, NULL);

    if (!t_initiator)
        return;

    struct team team = open_armed(&link, 0);

    CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
    CHECK_OK(cpu_put(&team, 0, 0, 0, 8, NULL));
    t_sleep(20000);

    int64_t before = t_cpu_us(0);

    t_sleep(200000);
    CHECK(t_cpu_us(0) - before < 20000);
    CHECK_EQ(team.device.reports->done, 0);
    CHECK_OK(haul->team_arm(team.handle));
    CHECK_OK(cpu_flush(&team, 0));

    /* A kernel that has a ticket and finds no room says so. */
    __atomic_store_n(&team.device.reports->gave_up, 1, __ATOMIC_RELAXED);
    CHECK_SOON(team_info(&team, 0).status == HAUL_ETIMEDOUT);
    CHECK_EQ(t_peer_info(t_load(link.agent, t_export(link.agent, NULL))).region_count, 1);
}

/*
 * A command and a second team_disarm() come while the thread takes its last look for the first. So
 * many queues make that look last for some microseconds.
 */
T_CASE(team_disarm_misses_no_command_behind_an_earlier_one)
{
    static haul_peer_t peers[HAUL_MAX_TEAM];
    static struct haul_span spans[HAUL_MAX_TEAM];
    struct t_buf *buf = t_buf(T_HOST, KIB, 1);
    haul_agent_t agent = t_agent("self", 0, NULL);

    t_region(agent, buf);

    haul_peer_t peer = t_load(agent, t_export(agent, NULL));

    for (size_t i = 0; i < HAUL_MAX_TEAM; i++) {
        peers[i] = peer;
        spans[i] = (struct haul_span){buf->address, i ? 0 : KIB};
    }

    struct team team = team_open(
        agent, TEAM(HAUL_TEAM_HOST, peers, HAUL_MAX_TEAM, spans, 1, spans, 1, .queue_depth = 64));

    for (int64_t round = 1; round <= 100; round++) {
        CHECK_OK(haul->team_arm(team.handle));
        t_sleep(500);
        CHECK(haul->team_disarm(team.handle, 0) >= 0);
        for (int64_t end = t_now() + round % 50; t_now() < end;)
            continue;
        CHECK_OK(cpu_put(&team, 0, 8, 0, 8, NULL));
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
        CHECK_EQ(__atomic_load_n(&team.device.reports->done, __ATOMIC_ACQUIRE), round);
    }
}

T_CASE(team_refuses_bad_input)
{
    struct t_buf *buf = t_buf(T_HOST, SIZE, 1);
    haul_agent_t agent = t_agent("self", 0, NULL);
    haul_agent_t stranger = t_agent("stranger", 0, NULL);

    t_region_at(agent, buf, 0, KIB, 0, NULL);
    t_region_at(agent, buf, KIB, KIB, HAUL_REGION_READ_ONLY, NULL);

    haul_peer_t peer = t_load(agent, t_export(agent, NULL));
    struct haul_span good = {buf->address, KIB};
    const struct haul_team_params model = *TEAM(HAUL_TEAM_HOST, &peer, 1, &good, 1, &good, 1);
    struct haul_team_info info = {sizeof(info)};
    struct haul_device_team device;
    haul_team_t team;

#define REFUSES(field, value, status, part)                                                        \
    do {                                                                                           \
        struct haul_team_params params = model;                                                    \
        params.field = (value);                                                                    \
        CHECK_ERROR(haul->team_open(agent, &params, &team), status, part);                         \
    } while (0)
#define SPAN(offset, length) (&(struct haul_span){buf->address + (offset), (length)})

    REFUSES(flags, 0x8000, HAUL_EINVAL, "unknown flags");
    REFUSES(flags, 0, HAUL_EINVAL, "local span 0: kernels cannot reach it");
    REFUSES(peers, NULL, HAUL_EINVAL, "no peers");
    REFUSES(peers, &agent, HAUL_ESTALE, "peer 0");
    REFUSES(peer_count, HAUL_MAX_TEAM + 1, HAUL_ELIMIT, "1025 peers");
    REFUSES(local_count, 0, HAUL_EINVAL, "no local spans");
    REFUSES(locals, SPAN(0, 0), HAUL_EINVAL, "length is 0");
    REFUSES(locals, SPAN(2 * KIB, 1), HAUL_ERANGE, "local span 0");
    REFUSES(remotes, SPAN(0, KIB + 1), HAUL_ERANGE, "peer 0: span 0");
    REFUSES(remotes, SPAN(8, UINT64_MAX), HAUL_ERANGE, "peer 0: span 0");
    REFUSES(remotes, SPAN(4, 8), HAUL_EINVAL, "aligned");
    REFUSES(remotes, SPAN(KIB, 8), HAUL_EDENIED, "read-only");
    REFUSES(queue_depth, 100, HAUL_EINVAL, "power of two");
    REFUSES(timeout_us, HAUL_FOREVER, HAUL_EINVAL, "a day at most");
    REFUSES(sm_budget, 4, HAUL_EINVAL, "HAUL_XFER_SM_BUDGET");
    CHECK_ERROR(haul->team_open(stranger, &model, &team), HAUL_ERANGE, "local span 0");
    t_region_at(stranger, buf, 0, KIB, 0, NULL);
    CHECK_ERROR(haul->team_open(stranger, &model, &team), HAUL_ESTATE, "has not loaded");
    CHECK_ERROR(haul->team_open(agent, NULL, &team), HAUL_EINVAL, "params");

    CHECK_OK(haul->team_open(agent, &model, &team));
    CHECK_ERROR(haul->team_handle(team, HAUL_TEAM_LAYOUT + 1, &device), HAUL_EVERSION, "layout");
    CHECK_ERROR(haul->team_info(team, 1, 0, &info), HAUL_ENOTFOUND, "peer 1");
    CHECK_ERROR(haul->team_arm(peer), HAUL_ESTALE, "team");
    CHECK_OK(haul->team_close(team));
    CHECK_ERROR(haul->team_close(team), HAUL_ESTALE, "stale");
}

/* Kernels are compiled against these numbers. */
T_CASE(team_layout_is_the_released_one)
{
    CHECK_EQ(HAUL_TEAM_LAYOUT, 1);
    CHECK_EQ(sizeof(struct haul_device_team), 80);
    CHECK_EQ(offsetof(struct haul_device_team, payloads), 72);
    CHECK_EQ(sizeof(struct haul_device_span), 16);
    CHECK_EQ(sizeof(struct haul_device_peer), 128);
    CHECK_EQ(sizeof(struct haul_device_report), 128);
    CHECK_EQ(offsetof(struct haul_device_report, gave_up), 64);
    CHECK_EQ(sizeof(struct haul_device_command), 32);
    CHECK_EQ(HAUL_LARGE_PAYLOADS, 8);
    CHECK_EQ(HAUL_LARGE_PAYLOAD, 16384);
    CHECK_EQ(offsetof(struct haul_team_params, regions), 72);
    CHECK_EQ(sizeof(struct haul_team_info), 1676);
    CHECK_EQ(sizeof(struct haul_cue_params), 32);
}

/* The initiator knows the target's region from a blob that is revoked, and holds none for it. */
T_PAIR(queue_reaches_only_what_a_blob_lists)
{
    struct t_link link = link_with_counters();

    t_barrier(t_other);
    if (t_initiator) {
        const struct haul_span local = {link.buf->address, 64}, remote = {link.remote, 64};
        struct team team;

        t_load(link.agent, t_receive_blob(t_other));

        /* A direct path asks for its key at once, and a staged one is checked at each put. */
        int status = haul->team_open(link.agent,
                                     TEAM(.flags = HAUL_TEAM_HOST, .peers = &link.peer,
                                          .locals = &local, .remotes = &remote, .peer_count = 1,
                                          .local_count = 1, .remote_count = 1),
                                     &team.handle);

        if (!status) {
            CHECK_OK(haul->team_handle(team.handle, HAUL_TEAM_LAYOUT, &team.device));
            CHECK_OK(haul->team_arm(team.handle));
            CHECK_OK(cpu_put(&team, 0, 0, 0, 64, NULL));
            status = cpu_flush(&team, 0);
        }
        CHECK_EQ(status, HAUL_EDENIED);
    } else {
        const struct haul_blob_params none = {sizeof(none), HAUL_BLOB_SELECT};

        CHECK_SOON(haul->blobs_revoke(link.agent) == HAUL_OK);

        struct t_blob blob = t_export(link.agent, &none);

        t_send(t_other, blob.data, blob.length);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_BYTES(link.buf, 0, 64, T_TARGET_SEED, 0);
}
