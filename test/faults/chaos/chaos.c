/* Starts, ends, freezes and cuts off the members, and watches what those that stay alive hold. */
#include "test/faults/chaos/chaos.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/faults/rig/port.h"
#include "test/faults/rig/relay.h"
#include "test/faults/rig/usage.h"

#define SAMPLES 60

/* Between them they have each kind of memory, and each kind of link. */
static const unsigned elders[] = {0, 1, MEMBERS - 1};

struct run {
    struct t_process *members[MEMBERS];
    char shm_path[64];
    uint64_t random;
    unsigned kills, departures, resets;
    bool cuts;
    struct relay *relay; /* or NULL */
    struct usage samples[SAMPLES][T_COUNT(elders)];
};

static int64_t setting(const char *name, int64_t fallback)
{
    const char *value = getenv(name);

    return value && value[0] ? strtoll(value, NULL, 10) : fallback;
}

static void create_shm(struct run *run)
{
    int fd = memfd_create("shm", MFD_CLOEXEC);
    haul_agent_t agent;

    CHECK(fd >= 0 && !ftruncate(fd, sizeof(*shm)));
    shm = mmap(NULL, sizeof(*shm), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(shm != MAP_FAILED);
    snprintf(run->shm_path, sizeof(run->shm_path), "/proc/%d/fd/%d", getpid(), fd);
    shm->pause = setting("HAUL_TEST_CHAOS_PAUSE", 0);
    shm->cut_port = port_reserve();
    shm->has_ucx = t_try_agent("probe", 0, "engine=ucx", &agent) == HAUL_OK;
    for (unsigned i = 0; i < MEMBERS; i++)
        shm->members[i].life = 1;
}

static void start_relay(struct run *run)
{
    struct relay *relay = run->relay = relay_start();

    snprintf(shm->relay_options, sizeof(shm->relay_options), "%s", relay->options);
    relay->lifetime = 64 * KIB;
    relay->data_lifetime = 16 * MIB;
    relay->damage_kinds = 1 << RELAY_FLIP | 1 << RELAY_REPEAT | 1 << RELAY_DELAY;
    relay->damage_gap = 2 * MIB;
    relay->damage_after = 0;
}

static void check_relay(const struct relay *relay)
{
    const atomic_uint *damages = relay->damages;

    printf("      the relay made %u flips, %u repeats, %u delays and %u breaks\n",
           damages[RELAY_FLIP], damages[RELAY_REPEAT], damages[RELAY_DELAY],
           relay->breaks + relay->data_breaks);
    CHECK_THAT(damages[RELAY_FLIP] + damages[RELAY_REPEAT] + damages[RELAY_DELAY],
               "the relay damaged nothing");
}

static void start(struct run *run, unsigned index)
{
    run->members[index] = t_spawn("member", run->shm_path);
    t_send_u64(run->members[index], index);
    t_barrier(run->members[index]);
}

static bool is_elder(unsigned index)
{
    for (size_t i = 0; i < T_COUNT(elders); i++)
        if (elders[i] == index)
            return true;
    return false;
}

static void freeze_briefly(struct run *run, unsigned index, bool cut)
{
    struct t_process *member = run->members[index];

    t_freeze(member);
    if (cut)
        run->resets += cut_connections(member->pid, shm->cut_port);
    t_sleep((int64_t)(t_random(&run->random) % (50 * MS)));
    t_thaw(member);
}

static void strike(struct run *run)
{
    unsigned index = t_random(&run->random) % MEMBERS;
    unsigned choice = t_random(&run->random) % 4;
    struct t_process *member = run->members[index];

    if (run->cuts && (!run->resets || t_random(&run->random) % 4 == 0))
        freeze_briefly(run, CUT_MEMBER, true);
    if (is_elder(index) || choice == 0) {
        freeze_briefly(run, index, false);
        return;
    }
    shm->members[index].life++;
    if (choice == 1) {
        t_send_u64(member, 0);
        t_join(member);
        run->departures++;
    } else {
        kill(member->pid, SIGKILL);

        int status = t_reap(member);

        CHECK_THAT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "member %u failed", index);
        run->kills++;
    }
    close(member->fd);
    member->fd = -1;
    start(run, index);
}

/* A member says nothing unasked, so its channel is readable only if it has ended. */
static void check_all_live(struct run *run)
{
    for (unsigned i = 0; i < MEMBERS; i++)
        if (t_ready(run->members[i]))
            t_receive_u64(run->members[i]);
}

static void sample(struct run *run, unsigned number, int64_t elapsed)
{
    bool shown = number % 6 == 5;

    if (shown)
        printf("      %5" PRId64 " s:", elapsed / SECOND);
    for (size_t e = 0; e < T_COUNT(elders); e++) {
        struct usage *usage = &run->samples[number][e];

        *usage = usage_of(run->members[elders[e]]->pid);
        if (shown)
            printf("  %6" PRId64 " KiB %3" PRId64 " fds %4" PRId64 " maps", usage->resident / 1024,
                   usage->descriptors, usage->mappings);
    }
    if (shown)
        printf("\n");
}

/*
 * Waits until the members have made their connections, which under a sanitizer takes a large part
 * of a run. The wait is bounded, so a leak still shows afterwards.
 */
static void await_connections(const struct run *run)
{
    int64_t most = 0;

    for (int round = 0, flat = 0; round < 24 && flat < 4; round++) {
        int64_t descriptors = 0;

        t_deadline(60);
        t_sleep(500 * MS * t_config.scale);
        for (size_t e = 0; e < T_COUNT(elders); e++)
            descriptors += usage_of(run->members[elders[e]]->pid).descriptors;
        flat = descriptors > most ? 0 : flat + 1;
        most = flat ? most : descriptors;
    }
}

/* Peers come and go, so the figures swing. A leak lifts the late lows above the early highs. */
static void check_flat(const struct run *run, size_t elder, size_t field, int64_t slack,
                       const char *what)
{
    int64_t early = 0, late = INT64_MAX;

    for (unsigned i = 0; i < SAMPLES; i++) {
        int64_t value = *(const int64_t *)((const char *)&run->samples[i][elder] + field);

        if (i < SAMPLES / 3 && value > early)
            early = value;
        if (i >= SAMPLES * 5 / 6 && value < late)
            late = value;
    }
    CHECK_THAT(late <= early + slack, "member %u's %s grew from %" PRId64 " to %" PRId64,
               elders[elder], what, early, late);
}

static void conclude(const struct run *run)
{
    static const char *const names[TALLIES] = {"writes",        "reads",  "cancels", "messages",
                                               "registrations", "leases", "revoked", "lost"};

    printf("      %u kills, %u departures, %u resets", run->kills, run->departures, run->resets);
    for (int i = 0; i < TALLIES; i++)
        printf(", %" PRIu64 " %s", shm->tallies[i], names[i]);
    printf("\n");
    if (run->relay)
        check_relay(run->relay);
    CHECK_THAT(run->resets || !run->cuts, "no connection was cut");
    for (int i = 0; i < REVOKED; i++)
        CHECK_THAT(shm->tallies[i], "there were no %s", names[i]);
    for (size_t e = 0; e < T_COUNT(elders); e++) {
        check_flat(run, e, offsetof(struct usage, descriptors), 2, "descriptors");
        check_flat(run, e, offsetof(struct usage, threads), 2, "threads");
        if (usage_is_inflated())
            continue;
        check_flat(run, e, offsetof(struct usage, mappings), 16, "mappings");
        check_flat(run, e, offsetof(struct usage, resident), 8 * MIB, "memory");
    }
}

T_CASE(chaos)
{
    struct run *run = t_alloc(sizeof(*run));
    int64_t length = setting("HAUL_TEST_CHAOS_SECONDS", usage_is_inflated() ? 10 : 30) * SECOND;

    if (t_config.local == T_CUDA || t_config.remote == T_CUDA)
        t_skip("the model needs host memory");
    run->random = t_config.seed;
    run->cuts = !strcmp(t_config.engine, "auto") && can_cut();
    create_shm(run);
    if (!strcmp(t_config.engine, "auto"))
        start_relay(run);
    for (unsigned i = 0; i < MEMBERS; i++)
        start(run, i);
    await_connections(run);

    int64_t began = t_now();

    for (unsigned samples = 0; samples < SAMPLES;) {
        t_deadline(60);
        t_sleep(250 * MS * t_config.scale + 10 * shm->pause);
        check_all_live(run);
        while (samples < SAMPLES && t_now() - began >= length * (samples + 1) / SAMPLES)
            sample(run, samples++, t_now() - began);
        strike(run);
    }
    for (unsigned i = 0; i < MEMBERS; i++) {
        shm->members[i].life++;
        t_send_u64(run->members[i], 0);
    }
    for (unsigned i = 0; i < MEMBERS; i++)
        t_join(run->members[i]);
    conclude(run);
}
