/* haulway-bench: starts the ends, and runs each shape. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/tool/work.h"

static struct end ends[MAX_THREADS];

static size_t target_count(void)
{
    return flags.mode == MODE_GROWTH ? (flags.peers - 1) / PEERS_PER_TARGET + 1 : flags.threads;
}

/* Each peer takes a descriptor, and the usual soft limit is 1,024. */
static void allow_all_descriptors(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit))
        die("cannot read the limit on descriptors: %s", strerror(errno));
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit))
        die("cannot raise the limit on descriptors: %s", strerror(errno));
}

/* Forks before any library is loaded: neither an agent nor CUDA survives a fork. */
static int start_target(size_t earlier)
{
    pid_t parent = getpid();
    int sockets[2];

    control_pair(sockets);

    pid_t child = fork();

    if (child < 0)
        die("cannot start the target: %s", strerror(errno));
    if (child > 0) {
        close(sockets[1]);
        return sockets[0];
    }
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
        _exit(EXIT_FAILURE);
    program_invocation_short_name = "haulway-bench (target)";
    close(sockets[0]);
    for (size_t i = 0; i < earlier; i++)
        close(ends[i].control);
    load_library();
    run_target(sockets[1]);
    exit(EXIT_SUCCESS);
}

static void reap_targets(void)
{
    int status;

    while (wait(&status) > 0)
        if (status != 0)
            die("a target failed as it ended");
}

static uint64_t run_initiator(void)
{
    static uint64_t (*const modes[MODE_COUNT])(struct end *, struct shape) = {
        [MODE_TRANSFER] = mode_transfer,
        [MODE_SIGNAL] = mode_transfer,
        [MODE_PREPARE] = mode_prepare,
        [MODE_NOTIFY_RATE] = mode_notify_rate,
        [MODE_NOTIFY_LATENCY] = mode_notify_latency,
        [MODE_SCALE] = mode_scale,
        [MODE_GROWTH] = mode_growth,
        [MODE_PRIORITY] = mode_priority,
        [MODE_LEASE] = mode_lease};
    uint64_t bad = 0;

    for (size_t i = 0; i < target_count(); i++)
        greet_target(ends[i].control);

    haul_agent_t agent = initiator_agent(ends[0].control);

    for (size_t i = 0; i < target_count(); i++)
        ends[i].agent = agent;
    for (size_t i = 0; i < flags.shape_count; i++) {
        progress_start(flags.shapes[i]);
        bad += modes[flags.mode](ends, flags.shapes[i]);
    }
    agent_close(agent);
    for (size_t i = 0; i < target_count(); i++)
        give_order(&ends[i], ORDER_QUIT, 0);
    return bad;
}

int main(int argc, char **argv)
{
    flags_parse(argc, argv);

    const char *key = option_value(flags.options, flags.option_count, "key", "HAULWAY_KEY");

    signal(SIGPIPE, SIG_IGN);
    if (flags.mode == MODE_GROWTH)
        allow_all_descriptors();
    if (flags.listen) {
        load_library();
        run_target(control_accept(flags.listen, key));
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; !flags.connect && i < target_count(); i++)
        ends[i].control = start_target(i);
    load_library();
    if (flags.connect)
        ends[0].control = control_connect(flags.connect, key);

    uint64_t bad = run_initiator();

    reap_targets();
    if (bad)
        die("%" PRIu64 " bytes were wrong", bad);
    return EXIT_SUCCESS;
}
