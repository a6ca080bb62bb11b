/* The calls of haulway_device.cuh, from real kernels, and the device guard that stops them. */
#include "test/team/gpu_rig.h"

#define SIZE (4 * MIB)
#define COUNTER (SIZE - 8)
#define CANARY 9
#define SECOND_NS UINT64_C(1000000000)

static struct t_link link_up(const char *options)
{
    g_enter();

    struct t_link link = t_link(t_other, SIZE, 0, options);

    t_write(link.buf, COUNTER, &(uint64_t){0}, 8);
    t_barrier(t_other);
    return link;
}

static void need_gpu_memory(bool on_both_sides)
{
    if (t_config.local != T_CUDA || (on_both_sides && t_config.remote != T_CUDA))
        t_skip("it needs GPU memory");
}

static struct job job_for(const struct t_link *link, const struct team *team)
{
    return (struct job){team->device, .outcome = outcome_new(), .ours = link->buf->address,
                        .counter = COUNTER};
}

static void run_job(const char *name, unsigned blocks, unsigned threads, const struct job *job)
{
    CUstream stream = g_stream();

    kernel_launch(name, blocks, threads, stream, job);
    CU(cuStreamSynchronize, stream);
}

static void check_puts(const struct t_buf *buf, size_t count, size_t stride)
{
    uint8_t *want = t_alloc(COUNTER);

    t_pattern(want, COUNTER, T_TARGET_SEED, 0);
    for (size_t n = 0; n < count; n++)
        t_pattern(want + PUT_TO(n, stride), PUT_LENGTH(n, stride), T_INITIATOR_SEED,
                  PUT_FROM(n, stride));
    CHECK_SAME(buf, 0, want, COUNTER);
}

/* With the flag, the team is armed only after the kernel has ended. */
static void put_in_each_scope(uint32_t flags, bool mixed)
{
    static const struct {
        const char *kernel;
        size_t groups, stride;
    } scopes[] = {{"thread_puts", 256, 208}, {"warp_puts", 8, 9008}, {"block_puts", 2, 100000}};

    need_gpu_memory(false);

    struct t_link link = link_up(NULL);
    struct team team = {0};
    uint64_t total = 0, value;

    kernels_load();
    if (t_initiator)
        team = team_of_link(&link, TEAM(.queue_depth = flags ? 8192 : 256));
    for (size_t i = 0; i < T_COUNT(scopes); i++) {
        struct job job = job_for(&link, &team);

        job.length = scopes[i].stride;
        job.count = 12;
        job.flags = flags;
        job.side = mixed;
        total += scopes[i].groups * job.count;
        t_context("%s", scopes[i].kernel);
        if (t_initiator) {
            if (!flags)
                CHECK_OK(haul->team_arm(team.handle));
            run_job(scopes[i].kernel, 2, 128, &job);
            CHECK_EQ(job.outcome->status, HAUL_OK);
            if (!flags)
                t_barrier(t_other);
            CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
        } else {
            CHECK_OK(haul->counter_wait(link.agent, t_at(link.buf, COUNTER), total, t_timeout()));
            check_puts(link.buf, scopes[i].groups * job.count, job.length);
            if (!flags)
                t_barrier(t_other);
        }
        t_barrier(t_other);
        if (!t_initiator) {
            t_read(link.buf, COUNTER, &value, 8);
            CHECK_EQ(value, total);
            t_fill(link.buf, T_TARGET_SEED);
            t_write(link.buf, COUNTER, &value, 8);
        }
        t_barrier(t_other);
    }
}

T_PAIR(kernel_puts_and_signals)
{
    put_in_each_scope(0, false);
}

T_PAIR(kernel_ends_before_its_queued_puts)
{
    put_in_each_scope(HAUL_PUT_QUEUE, false);
}

T_PAIR(kernel_signal_follows_queued_puts)
{
    put_in_each_scope(0, true);
}

static unsigned kind_of_command(const struct team *team, uint64_t ticket)
{
    return team->device.commands[ticket % team->device.depth].words[0] & 0xff;
}

static void need_large_payloads(void)
{
    if (t_config.local != T_CUDA || t_config.remote == T_CUDA)
        t_skip("it needs puts from GPU memory to host memory");
}

/*
 * Each scope makes a put of each kind of alignment, several times round the large payloads. A lone
 * block always finds its payload free, and many blocks compete for them.
 */
T_PAIR(kernel_puts_carry_their_bytes)
{
    static const struct {
        unsigned blocks, threads;
        size_t length;
    } shapes[] = {{1, 1, 144},
                  {1, 32, 7 * KIB},
                  {1, 32, 1004},
                  {1, 96, 1001},
                  {1, 128, HAUL_LARGE_PAYLOAD},
                  {8, 32, 7 * KIB},
                  {24, 128, 1024}};

    need_large_payloads();

    struct t_link link = link_up(NULL);

    kernels_load();
    for (size_t i = 0; i < T_COUNT(shapes); i++) {
        const size_t count = 3 * (size_t)HAUL_LARGE_PAYLOADS;
        const size_t end = shapes[i].blocks * count * shapes[i].length;

        t_context("shape %zu", i);
        if (t_initiator) {
            struct team team = team_of_link(&link, TEAM());
            struct job job = job_for(&link, &team);

            job.length = shapes[i].length;
            job.count = count;
            CHECK_OK(haul->team_arm(team.handle));
            run_job("put_and_flush", shapes[i].blocks, shapes[i].threads, &job);
            CHECK_EQ(job.outcome->status, HAUL_OK);
            for (size_t n = 0; shapes[i].blocks == 1 && n < count; n++)
                CHECK_EQ(kind_of_command(&team, n), HAUL_COMMAND_PUT_COPIED);
            CHECK_OK(haul->team_close(team.handle));
        }
        t_barrier(t_other);
        if (!t_initiator) {
            CHECK_BYTES(link.buf, 0, end, T_INITIATOR_SEED, 0);
            CHECK_BYTES(link.buf, end, COUNTER - end, T_TARGET_SEED, end);
            t_fill(link.buf, T_TARGET_SEED);
        }
        t_barrier(t_other);
    }
}

/* Nobody empties the queue, and yet it takes as many puts as it has slots. */
T_PAIR(kernel_waits_for_no_large_payload)
{
    enum { DEPTH = 64, LENGTH = 256 };

    need_large_payloads();

    struct t_link link = link_up(NULL);

    kernels_load();
    if (t_initiator) {
        struct team team = team_of_link(&link, TEAM(.queue_depth = DEPTH));
        struct job job = job_for(&link, &team);

        job.length = LENGTH;
        job.count = DEPTH;
        run_job("flood", 1, DEPTH, &job);
        CHECK_EQ(job.outcome->status, HAUL_OK);
        for (size_t n = 0; n < DEPTH; n++)
            CHECK_EQ(kind_of_command(&team, n),
                     n < HAUL_LARGE_PAYLOADS ? HAUL_COMMAND_PUT_COPIED : HAUL_COMMAND_PUT);
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
    }
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, (size_t)DEPTH * LENGTH, T_INITIATOR_SEED, 0);
}

T_PAIR(kernel_rally_between_processes)
{
    need_gpu_memory(true);

    struct t_link link = link_up(NULL);

    kernels_load();

    struct team team = team_of_link(&link, TEAM());
    struct job job = job_for(&link, &team);

    job.length = 7 * KIB;
    job.count = 10;
    job.flags = HAUL_PUT_SET;
    job.side = !t_initiator;
    CHECK_OK(haul->team_arm(team.handle));
    run_job("rally", 1, 256, &job);
    CHECK_EQ(job.outcome->status, HAUL_OK);
    CHECK_EQ(job.outcome->wrong, 0);
    CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
    CHECK_BYTES(link.buf, 2 * job.length, job.length, T_INITIATOR_SEED, 0);
}

T_PAIR(kernel_calls_are_checked_and_have_deadlines)
{
    static const int want[] = {HAUL_EINVAL, HAUL_EINVAL,   HAUL_EINVAL,    HAUL_EINVAL,
                               HAUL_EINVAL, HAUL_ERANGE,   HAUL_ERANGE,    HAUL_ERANGE,
                               HAUL_ERANGE, HAUL_EVERSION, HAUL_ETIMEDOUT, HAUL_ETIMEDOUT,
                               HAUL_OK,     HAUL_OK};

    need_gpu_memory(false);

    struct t_link link = link_up(NULL);

    kernels_load();
    if (t_initiator) {
        struct team team = team_of_link(&link, TEAM(.timeout_us = 20000, .queue_depth = 64));
        struct job job = job_for(&link, &team);

        job.length = SIZE;
        run_job("bad_calls", 1, 96, &job);
        for (size_t i = 0; i < T_COUNT(want); i++)
            CHECK_THAT(job.outcome->samples[i] == want[i], "call %zu gave %" PRId64, i,
                       job.outcome->samples[i]);

        /* Nobody empties the queue. */
        job.length = job.count = 128;
        run_job("flood", 1, 128, &job);
        CHECK_EQ(job.outcome->status, HAUL_ETIMEDOUT);
        CHECK_OK(haul->team_disarm(team.handle, t_timeout()));
        CHECK_HAS(team_info(&team, 0).reason, "no room");
    }
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, COUNTER, G_SEED, 0);
}

static void stop_a_running_kernel(bool revoke)
{
    need_gpu_memory(false);

    struct t_link link = link_up(NULL);

    kernels_load();
    if (t_initiator) {
        struct team team = team_of_link(&link, TEAM(.queue_depth = 64));
        struct job job = job_for(&link, &team);
        CUstream stream = g_stream();

        job.length = SIZE / 16;
        job.count = 10 * SECOND_NS;
        CHECK_OK(haul->team_arm(team.handle));
        kernel_launch("put_until_failure", 16, 256, stream, &job);
        CHECK_SOON(*(volatile uint32_t *)&job.outcome->begun);
        t_barrier(t_other);
        CU(cuStreamSynchronize, stream);
        CHECK_EQ(job.outcome->status, HAUL_EREVOKED);
    } else {
        t_barrier(t_other);
        CHECK_OK(revoke ? haul->peer_revoke(link.agent, t_peer_info(link.peer).id)
                        : haul->region_deregister(link.region));
        t_fill(link.buf, CANARY);
    }
    t_barrier(t_other);
    if (!t_initiator)
        CHECK_FILLED(link.buf, CANARY);
}

T_PAIR(kernel_stops_at_deregistration)
{
    stop_a_running_kernel(false);
}

T_PAIR(kernel_stops_at_revocation)
{
    stop_a_running_kernel(true);
}

T_ROLE(victim)
{
    g_enter();
    t_link(t_other, SIZE, 0, NULL);
    t_barrier(t_other);
}

/* One kernel waits for the peer, and another puts. */
T_CASE(kernel_learns_of_a_death_and_of_a_close)
{
    need_gpu_memory(false);
    g_enter();
    kernels_load();

    struct t_process *victim = t_spawn("victim", NULL);
    struct t_link link = t_link(victim, SIZE, 0, NULL);
    CUstream streams[] = {g_stream(), g_stream()};

    for (int dies = 0; dies < 2; dies++) {
        struct team team = team_of_link(&link, TEAM(.queue_depth = 64));
        struct job jobs[] = {job_for(&link, &team), job_for(&link, &team)};

        jobs[0].count = UINT64_MAX;
        jobs[1].count = 10 * SECOND_NS;
        jobs[1].length = 64 * KIB;
        CHECK_OK(haul->team_arm(team.handle));
        kernel_launch("await", 1, 64, streams[0], &jobs[0]);
        kernel_launch("put_until_failure", 4, 64, streams[1], &jobs[1]);
        for (int i = 0; i < 2; i++)
            CHECK_SOON(*(volatile uint32_t *)&jobs[i].outcome->begun);
        if (dies)
            t_kill(victim);
        else
            CHECK_OK(haul->team_close(team.handle));
        for (int i = 0; i < 2; i++) {
            CU(cuStreamSynchronize, streams[i]);
            CHECK_EQ(jobs[i].outcome->status, dies ? HAUL_ELOST : HAUL_ECANCELED);
        }
        CHECK_EQ(jobs[0].outcome->samples[0], jobs[0].outcome->status);
    }
}

/* The host enters the device guard, as a kernel in a long put would. It needs no real GPU. */
static void hold_the_guard(bool of_source)
{
    need_gpu_memory(true);

    struct t_link link = link_up("busy_timeout=100ms");
    struct t_buf guard = {T_CUDA, .size = 8};
    uint64_t word = 0;

    if (t_initiator) {
        struct team team = team_of_link(&link, TEAM());

        CHECK_EQ(team_info(&team, 0).flags, HAUL_TEAM_DIRECT);
        guard.address = (uintptr_t)&team.device.peers->door;
        t_write(&guard, 0, &(uint32_t){1}, 4);
    }
    t_barrier(t_other);
    if (t_initiator == of_source)
        CHECK_STATUS(haul->region_deregister(link.region), HAUL_EBUSY);
    t_barrier(t_other);
    if (t_initiator) {
        CHECK_SOON((t_read(&guard, 0, &word, 8), word == ((uint64_t)HAUL_EREVOKED << 32 | 1)));
        t_write(&guard, 0, &(uint32_t){0}, 4);
    }
    t_barrier(t_other);
    if (t_initiator == of_source)
        CHECK_SOON(haul->region_deregister(link.region) == HAUL_OK);
}

T_PAIR(guard_keeps_the_targets_deregistration_busy)
{
    hold_the_guard(false);
}

T_PAIR(guard_keeps_the_sources_deregistration_busy)
{
    hold_the_guard(true);
}

T_PAIR(guard_stays_open_for_other_regions_and_transfers)
{
    need_gpu_memory(true);

    struct t_link link = link_up(NULL);
    struct t_buf *other = t_buf(T_CUDA, MIB, G_SEED);
    haul_region_t region = t_region_at(link.agent, other, 0, MIB, 0, "other");
    struct haul_region_info info = {sizeof(info)};
    struct team team = team_of_link(&link, TEAM());

    CHECK_OK(haul->peer_lookup(link.peer, "other", t_timeout(), &info));
    CHECK_OK(t_run(
        t_prepare(link.peer, HAUL_READ, &(struct haul_block){other->address, info.address, 8}, 1),
        T_POST(.flags = HAUL_POST_FENCE)));
    t_barrier(t_other);
    CHECK_OK(haul->region_deregister(region));
    t_barrier(t_other);
    CHECK_EQ(team_info(&team, 0).status, HAUL_OK);
}
