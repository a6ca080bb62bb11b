/* One agent with 20,000 regions and 512 peers, which it loads and which load it. */
#include <sys/resource.h>

#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

#define REGIONS 20000
#define REGION_SIZE KIB
#define PROCESSES 8
#define EACH 64
/* Enough to run through every buffer that a connection has. */
#define BULK (2 * MIB)

static struct {
    haul_agent_t agent;
    haul_peer_t hub;
} members[EACH];

static STEP(raise_descriptor_limit)
{
    struct rlimit limit;

    CHECK(!getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    CHECK(!setrlimit(RLIMIT_NOFILE, &limit));
    return limit.rlim_cur >= 8192;
}

static STEP(create_members)
{
    for (int64_t i = 0; i < arg; i++) {
        members[i].agent = t_agent("member", 0, "timeout=60s");
        t_region(members[i].agent, me->buf);

        struct t_blob blob = t_export(members[i].agent, NULL);

        t_send(t_other, blob.data, blob.length);
    }
    return 0;
}

/* Each reads a region of its own from the hub, and then says so. */
static STEP(visit_hub)
{
    struct t_blob blob = t_receive_blob(t_other);
    uint64_t base = t_receive_u64(t_other);

    for (int64_t i = 0; i < arg; i++) {
        uint64_t offset = (me->card.seed * 7 + (uint64_t)i * 311) % REGIONS * REGION_SIZE;
        struct haul_block block = {me->buf->address, base + offset, REGION_SIZE};

        members[i].hub = t_load(members[i].agent, blob);
        CHECK_EQ(t_peer_info(members[i].hub).region_count, REGIONS + 2);
        CHECK_OK(t_run(t_prepare(members[i].hub, HAUL_READ, &block, 1), T_NOTIFY("done")));
        CHECK_BYTES(me->buf, 0, REGION_SIZE, T_TARGET_SEED, offset);
    }
    return 0;
}

struct crowd {
    struct side *hub;
    struct side *hosts[PROCESSES];
    struct t_blob blobs[PROCESSES * EACH];
    haul_peer_t peers[PROCESSES * EACH];
    int64_t each;
    int64_t count;
};

static double lap(void)
{
    static int64_t last;
    int64_t before = last;

    last = t_now();
    return (double)(last - before) / MS;
}

/* Milliseconds of CPU. */
struct cpu {
    double hub;
    double peers;
};

static struct cpu cpu_since(const struct crowd *crowd, struct cpu start)
{
    struct cpu cpu = {(double)t_cpu_us(0) / 1e3 - start.hub, -start.peers};

    for (int p = 0; p < PROCESSES; p++)
        cpu.peers += (double)t_cpu_us(crowd->hosts[p]->process->pid) / 1e3;
    return cpu;
}

static void print_cpu(struct cpu cpu)
{
    printf("      so far %.0f ms of CPU here, and %.0f ms in all peers\n", cpu.hub, cpu.peers);
}

static void gather(struct crowd *crowd)
{
    for (int p = 0; p < PROCESSES; p++) {
        crowd->hosts[p] = SIDE_APART("members", .size = BULK, .before = raise_descriptor_limit);
        side_order(crowd->hosts[p], create_members, crowd->each);
        for (int i = 0; i < crowd->each; i++)
            crowd->blobs[crowd->count++] = t_receive_blob(crowd->hosts[p]->process);
        side_answer(crowd->hosts[p]);
    }
}

static void register_pool(struct side *hub, const struct t_buf *pool)
{
    haul_region_t region;

    for (size_t i = 0; i < REGIONS; i++) {
        struct haul_region_params params = {sizeof(params), 0, t_at(pool, i * REGION_SIZE),
                                            REGION_SIZE};

        CHECK_OK(haul->region_register(hub->agent, &params, &region));
    }
    hub->blob = t_export(hub->agent, NULL);
}

static void load_members(struct crowd *crowd)
{
    for (int64_t i = 0; i < crowd->count; i++)
        crowd->peers[i] = t_load(crowd->hub->agent, crowd->blobs[i]);
    for (int64_t i = 0; i < crowd->count; i++)
        CHECK_SOON(t_peer_info(crowd->peers[i]).state == HAUL_PEER_CONNECTED);
}

/* Over TCP, this makes each peer's data connection. */
static void read_a_word_of_each(struct crowd *crowd)
{
    for (int64_t i = 0; i < crowd->count; i++) {
        struct haul_block block = {crowd->hub->buf->address,
                                   crowd->hosts[i / crowd->each]->card.address, 8};

        CHECK_OK(t_run(t_prepare(crowd->peers[i], HAUL_READ, &block, 1), NULL));
    }
    ASK(crowd->hub, fill, crowd->hub->card.seed);
}

static void write_to_members(struct crowd *crowd)
{
    for (int64_t i = 0; i < crowd->count; i++) {
        struct side *host = crowd->hosts[i / crowd->each];

        crowd->hub->peer = crowd->peers[i];
        crowd->hub->far = host->card;
        ASK(crowd->hub, move_whole, HAUL_WRITE);
        if (i % crowd->each == 0)
            ASK(host, expect_filled, crowd->hub->card.seed);
    }
}

static void be_visited(struct crowd *crowd, const struct t_buf *pool)
{
    for (int p = 0; p < PROCESSES; p++) {
        side_order(crowd->hosts[p], visit_hub, crowd->each);
        t_send(crowd->hosts[p]->process, crowd->hub->blob.data, crowd->hub->blob.length);
        t_send_u64(crowd->hosts[p]->process, pool->address);
    }
    for (int64_t i = 0; i < crowd->count; i++)
        ASK(crowd->hub, expect_done, 0);
    for (int p = 0; p < PROCESSES; p++)
        side_answer(crowd->hosts[p]);
}

static void check_idle(const struct crowd *crowd, struct usage alone)
{
    CHECK_SOON(usage_is_inflated() ||
               usage_of(0).resident - alone.resident < crowd->count * (int64_t)(256 * KIB));
    t_sleep(2 * SECOND);

    double cpu = usage_cpu(0, SECOND);
    struct usage idle = usage_of(0);

    printf("      each idle peer, after use: %" PRId64 " KiB and %.1f descriptors; "
           "%.3f%% of a core in all\n",
           (idle.resident - alone.resident) / crowd->count / 1024,
           (double)(idle.descriptors - alone.descriptors) / (double)crowd->count, 100 * cpu);
    if (cpu >= 0.005 * t_config.scale)
        CHECK_SOON(usage_cpu(0, SECOND) < 0.005 * t_config.scale);
}

T_CASE(crowd_of_512_peers)
{
    struct crowd *crowd = t_alloc(sizeof(*crowd));
    struct t_buf *pool = t_buf(t_memory(), REGIONS * REGION_SIZE, T_TARGET_SEED);

    if (!raise_descriptor_limit(NULL, 0))
        t_skip("the hard limit on descriptors is below 8192");
    t_deadline(120);
    /* ThreadSanitizer cannot see that the hub orders the accesses to a buffer that they share. */
    crowd->each = usage_has_tsan() ? 1 : usage_is_inflated() ? EACH / 16 : EACH;
    gather(crowd);
    crowd->hub = SIDE_HERE("hub", "timeout=60s", .size = BULK);
    lap();
    register_pool(crowd->hub, pool);
    printf("      %d regions registered and exported in %.0f ms, as %zu KiB\n", REGIONS, lap(),
           crowd->hub->blob.length / 1024);

    struct usage alone = usage_of(0);
    struct cpu start = cpu_since(crowd, (struct cpu){0});

    load_members(crowd);
    printf("      %" PRId64 " peers connected in %.0f ms, at %" PRId64 " KiB each\n", crowd->count,
           lap(), (usage_of(0).resident - alone.resident) / crowd->count / 1024);
    print_cpu(cpu_since(crowd, start));
    read_a_word_of_each(crowd);
    printf("      a first read from each in %.0f ms\n", lap());
    print_cpu(cpu_since(crowd, start));
    write_to_members(crowd);
    printf("      a write of 2 MiB to each in %.0f ms\n", lap());
    be_visited(crowd, pool);
    printf("      each loaded the blob and read from it in %.0f ms\n", lap());
    check_idle(crowd, alone);
    insist(crowd->hub, call_destroy, 0);
}
