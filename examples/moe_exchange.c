/*
 * A mixture-of-experts exchange between N processes. This file starts them and checks their result
 * against a computation of its own. moe_rank.h has dispatch and combine, and moe_rings.h the rings.
 */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "moe_rank.h"

/* Memory shared with the parent. It stands for a launcher: no token moves through it. */
struct shm {
    pthread_barrier_t barrier;
    struct report {
        char blob[65536];
        size_t blob_length;
        uint32_t output[STEPS][MAX_TOKENS][HIDDEN];
        int empty_channels, wraps;
    } ranks[MAX_RANKS];
};

static struct shm *shm;

static void connect_ranks(struct rank *rank, haul_agent_t agent, struct inbox *inboxes)
{
    struct report *own = &shm->ranks[rank->index];

    own->blob_length = sizeof(own->blob);
    OK(haul->blob_export(agent, NULL, own->blob, &own->blob_length));
    pthread_barrier_wait(&shm->barrier);
    for (int p = 0; p < rank->count; p++) {
        haul_peer_t peer;

        OK(haul->peer_load(agent, shm->ranks[p].blob, shm->ranks[p].blob_length, &peer));

        uint64_t outbox = peer_address(peer, "inbox") + rank->index * sizeof(struct inbox);

        for (int c = 0; c < CHANNELS; c++)
            rank->channels[p * CHANNELS + c] =
                (struct channel){agent, peer, c, &inboxes[p], outbox};
    }
}

static void run_rank(int index, int count)
{
    static struct rank rank;
    struct report *report = &shm->ranks[index];
    haul_agent_t agent;

    load_haulway();
    OK(haul->agent_create(NULL, &agent));

    struct inbox *inboxes = new_region(agent, "inbox", count * sizeof(*inboxes));

    rank.index = index;
    rank.count = count;
    rank.memory = new_region(agent, NULL, offsetof(struct outgoing, guests[count * MAX_TOKENS]));
    connect_ranks(&rank, agent, inboxes);

    for (int step = 0; step < STEPS; step++) {
        int tokens = token_count(index, step);

        for (int t = 0; t < tokens; t++)
            make_token(&rank.memory->own[t], count, index, step, t);
        run_step(&rank, step, tokens);
        for (int t = 0; t < tokens; t++)
            memcpy(report->output[step][t], rank.memory->own[t].values, HIDDEN * sizeof(uint32_t));
    }
    report->empty_channels = rank.empty_channels;
    for (int n = 0; n < count * CHANNELS; n++)
        report->wraps += (int)(rank.channels[n].sent / SLOTS);

    /* Another rank may still be returning slots to this one. */
    pthread_barrier_wait(&shm->barrier);
    OK(haul->agent_destroy(agent));
    free(rank.memory);
    free(inboxes);
}

/* The ranks die with this process, so one failure ends them all. */
static void run_ranks(int count)
{
    pthread_barrierattr_t shared;
    pid_t parent = getpid();
    int status;

    shm = mmap(NULL, sizeof(*shm), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shm == MAP_FAILED)
        err(1, "mmap");
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shm->barrier, &shared, count);
    for (int index = 0; index < count; index++) {
        pid_t child = fork();

        if (child < 0)
            err(1, "fork");
        if (child > 0)
            continue;
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
            exit(1);
        run_rank(index, count);
        exit(0);
    }
    while (wait(&status) > 0)
        if (status != 0)
            errx(1, "a rank failed");
}

/* Returns the number of tokens. */
static int check_rank(int index, int count)
{
    struct token token;
    int tokens = 0;

    for (int step = 0; step < STEPS; step++) {
        for (int t = 0; t < token_count(index, step); t++, tokens++) {
            make_token(&token, count, index, step, t);
            for (int i = 0; i < HIDDEN; i++)
                if (shm->ranks[index].output[step][t][i] != run_experts(&token, i, 0, count - 1))
                    errx(1, "rank %d, step %d, token %d, value %d is wrong", index, step, t, i);
        }
    }
    return tokens;
}

/* Returns the number of ranks. */
static int parse_flags(int argc, char **argv)
{
    long count = 4;

    for (int i = 1; i < argc; i += 2) {
        char *rest = "";

        if (i + 1 < argc && strcmp(argv[i], "--engine") == 0)
            setenv("HAULWAY_ENGINE", argv[i + 1], 1);
        else if (i + 1 < argc && strcmp(argv[i], "--ranks") == 0)
            count = strtol(argv[i + 1], &rest, 10);
        else
            count = 0;
        if (*rest || count < 1 || count > MAX_RANKS)
            errx(2, "usage: moe_exchange [--engine auto|local|ucx|verbs] [--ranks 1..%d]",
                 MAX_RANKS);
    }
    return (int)count;
}

int main(int argc, char **argv)
{
    int count = parse_flags(argc, argv), tokens = 0, empty_channels = 0, wraps = 0;

    stay_on_loopback();
    run_ranks(count);
    for (int index = 0; index < count; index++) {
        tokens += check_rank(index, count);
        empty_channels += shm->ranks[index].empty_channels;
        wraps += shm->ranks[index].wraps;
    }
    printf("%d ranks, %d tokens, %d empty channels, %d ring wraps: every value matches\n", count,
           tokens, empty_channels, wraps);
    return 0;
}
