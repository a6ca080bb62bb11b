/* What the TCP engine spreads a transfer over, and when `auto` takes that engine. */
#include <sched.h>
#include <stdatomic.h>

#include "test/faults/rig/isolate.h"
#include "test/networks/hosts.h"

#define SIZE (16 * MIB)
#define LARGE_PACKETS "meta length gt 1000"
#define PACKETS_WITH_DATA "tcp flags & psh != 0"

struct ends {
    struct host *near, *far;
    struct side *initiator, *target;
};

enum counter { CONNECTIONS, DIRECT_BYTES, THREAD_BYTES };

static STEP(count)
{
    static const char *const names[] = {"connections", "direct_bytes", "thread_bytes"};

    return (int64_t)t_metric(me->agent, "tcp", names[arg]);
}

static STEP(bytes_sent_on_rail)
{
    FILE *file = fopen(text_of("/sys/class/net/rail%d/statistics/tx_bytes", (int)arg), "re");
    char line[32];

    CHECK(file && fgets(line, sizeof(line), file));
    fclose(file);
    return strtoll(line, NULL, 10);
}

static STEP(listen_everywhere)
{
    return unsetenv("HAULWAY_BIND");
}

static struct ends start_on_rails(const char *initiator, const char *target)
{
    struct ends e;

    two_hosts(&e.near, &e.far);
    cable("rail0", e.near, "10.77.10.1", e.far, "10.77.10.2");
    cable("rail1", e.near, "10.77.11.1", e.far, "10.77.11.2");
    e.initiator =
        SIDE_APART("initiator", initiator, 0, SIZE, listen_everywhere, .wrapper = e.near->wrapper);
    e.target = SIDE_APART("target", target, 0, SIZE, listen_everywhere, .wrapper = e.far->wrapper);
    side_load(e.initiator, e.target);
    return e;
}

/* Streams come up while data already flows, so one transfer may end before they do. */
static bool both_rails_carry_a_write(struct ends e)
{
    int64_t first = ASK(e.initiator, bytes_sent_on_rail, 0);
    int64_t second = ASK(e.initiator, bytes_sent_on_rail, 1);

    ASK(e.initiator, move_whole, HAUL_WRITE);
    return ASK(e.initiator, bytes_sent_on_rail, 0) - first > (int64_t)SIZE / 4 &&
           ASK(e.initiator, bytes_sent_on_rail, 1) - second > (int64_t)SIZE / 4;
}

NETWORK_CASE(streams_and_threads_share_a_large_transfer)
{
    struct ends e = start_on_rails("tcp_streams=4 tcp_threads=2", "tcp_threads=2");

    CHECK_SOON((expect_working(e.initiator, e.target), ASK(e.target, count, CONNECTIONS) >= 4));
    CHECK(ASK(e.initiator, count, DIRECT_BYTES) >= (int64_t)SIZE);
    CHECK(ASK(e.initiator, count, THREAD_BYTES) > 0 && ASK(e.target, count, THREAD_BYTES) > 0);
}

/* Connections take eight classes in turn, each of which is limited by itself. */
static void limit_each_flow(const struct host *host)
{
    on(host, "tc qdisc add dev eth0 root handle 1: htb; for i in 1 2 3 4 5 6 7 8; do tc class add "
             "dev eth0 parent 1: classid 1:\\$i htb rate 160mbit burst 256k cburst 256k quantum "
             "65536; done");
    on(host,
       "nft 'add table ip flows; add chain ip flows out { type filter hook output priority 0; }; "
       "add rule ip flows out ct mark 0 ct mark set numgen inc mod 8 offset 1; "
       "add rule ip flows out meta priority set ct mark map { 1 : 1:1, 2 : 1:2, 3 : 1:3, "
       "4 : 1:4, 5 : 1:5, 6 : 1:6, 7 : 1:7, 8 : 1:8 }'");
}

static STEP(keep_to_one_cpu)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    return sched_setaffinity(0, sizeof(cpus), &cpus) || listen_everywhere(me, 0);
}

/* One CPU asks for one stream. The second is a trial, and a fourth shows that the trial won. */
NETWORK_CASE(streams_are_added_where_each_flow_is_limited)
{
    struct host *near, *far;

    if (!shell_works("unshare --net tc qdisc add dev lo root htb"))
        t_skip("tc or the kernel lacks htb");
    two_hosts(&near, &far);
    limit_each_flow(near);

    struct side *initiator =
        SIDE_APART("initiator", "", 0, SIZE, keep_to_one_cpu, .wrapper = near->wrapper);
    struct side *target =
        SIDE_APART("target", "", 0, SIZE, listen_everywhere, .wrapper = far->wrapper);

    side_load(initiator, target);
    CHECK_SOON((ASK(initiator, move_whole, HAUL_WRITE), ASK(target, count, CONNECTIONS) >= 4));
    ASK(target, expect_filled, initiator->card.seed);
}

NETWORK_CASE(streams_take_the_nics_that_the_target_names)
{
    struct ends e = start_on_rails("", "devices=rail0,rail1");

    CHECK_SOON(both_rails_carry_a_write(e));
    expect_working(e.initiator, e.target);
}

NETWORK_CASE(streams_leave_the_nics_that_die)
{
    struct ends e = start_on_rails("devices=rail0,rail1 log_level=error", "");

    CHECK_SOON(both_rails_carry_a_write(e));
    for (int rail = 0; rail < 2; rail++) {
        rule(e.far, "input", text_of("iifname rail%d drop", rail));
        expect_working(e.initiator, e.target);
    }
}

/*
 * Data must reach the link's path before the timeout. `loss` is a filter for rule(). A small
 * transfer has a single stream, which meets the rails one after another.
 */
static void get_past_bad_rails(int count, const char *loss, size_t size)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    for (int i = 0; i < count; i++)
        cable(text_of("rail%d", i), near, text_of("10.77.1%d.1", i), far,
              text_of("10.77.1%d.2", i));

    struct side *initiator = SIDE_APART("initiator", "devices=rail log_level=error", 0, size,
                                        listen_everywhere, .wrapper = near->wrapper);
    struct side *target =
        SIDE_APART("target", "", 0, size, listen_everywhere, .wrapper = far->wrapper);

    rule(near, "input", text_of("iifname != eth0 %s drop", loss));
    side_load(initiator, target);
    expect_working(initiator, target);
}

NETWORK_CASE(streams_leave_a_nic_whose_mtu_is_too_large)
{
    get_past_bad_rails(1, LARGE_PACKETS, SIZE);
}

NETWORK_CASE(streams_leave_a_nic_whose_relay_accepts_and_says_nothing)
{
    get_past_bad_rails(1, PACKETS_WITH_DATA, SIZE);
}

NETWORK_CASE(streams_pass_six_nics_whose_mtu_is_too_large)
{
    get_past_bad_rails(6, LARGE_PACKETS, 256 * KIB);
}

NETWORK_CASE(streams_pass_six_nics_whose_relays_say_nothing)
{
    get_past_bad_rails(6, PACKETS_WITH_DATA, 256 * KIB);
}

NETWORK_CASE(streams_pass_six_nics_behind_a_firewall)
{
    get_past_bad_rails(6, "", 256 * KIB);
}

static STEP(write_all_and_read_a_little)
{
    struct haul_block block = {me->buf->address, me->far.address, 32 * KIB};

    move_whole(me, HAUL_WRITE);

    int64_t start = t_now();

    CHECK_OK(t_run(t_prepare(me->peer, HAUL_READ, &block, 1), NULL));
    check_took("read", start, 2500);
    return 0;
}

/* The target reports progress during the slow write. That must not excuse the read's silence. */
NETWORK_CASE(streams_leave_a_nic_that_delivered_a_moment_ago)
{
    struct ends e = start_on_rails("devices=rail0 tcp_streams=8 log_level=error", "");

    on(e.near, "tc qdisc add dev rail0 root tbf rate 60mbit burst 128k latency 200ms");
    rule(e.near, "input", "iifname rail0 " LARGE_PACKETS " drop");
    ASK(e.initiator, write_all_and_read_a_little, 0);
    ASK(e.target, expect_filled, e.initiator->card.seed);
}

static void count_warning(int level, const char *line, void *count)
{
    *(atomic_int *)count += level == HAUL_LOG_WARN && strstr(line, "does without");
}

static STEP(count_warnings)
{
    static atomic_int count;

    CHECK_OK(haul->log_callback(count_warning, &count));
    return count;
}

static bool rails_alone_carry_a_write_after_a_rest(struct ends e)
{
    t_sleep(1400 * MS);

    int64_t first = ASK(e.initiator, bytes_sent_on_rail, 0);
    int64_t second = ASK(e.initiator, bytes_sent_on_rail, 1);

    ASK(e.initiator, move_whole, HAUL_WRITE);
    first = ASK(e.initiator, bytes_sent_on_rail, 0) - first;
    second = ASK(e.initiator, bytes_sent_on_rail, 1) - second;
    return first > (int64_t)MIB && second > (int64_t)MIB && first + second >= (int64_t)SIZE;
}

NETWORK_CASE(streams_return_to_the_nics_that_recover)
{
    struct ends e = start_on_rails("devices=rail0,rail1 tcp_streams=2", "");

    ASK(e.initiator, count_warnings, 0);
    rule(e.far, "input", "iifname != eth0 reject with tcp reset");
    for (int i = 0; i < 2; i++) {
        t_sleep(i * 1400 * MS);
        expect_working(e.initiator, e.target);
    }
    CHECK_EQ(ASK(e.initiator, count_warnings, 0), 2);
    lift_rules(e.far);
    CHECK_SOON(rails_alone_carry_a_write_after_a_rest(e));
}

static STEP(expect_ucx)
{
    ASK(me, prepare_whole, HAUL_WRITE);
    CHECK_OK(t_run(me->xfer, NULL));
    CHECK_STR(t_xfer_info(me->xfer).path, "ucx/staged");
    return 0;
}

static void give_way_to_ucx(void)
{
    static const char *const options[][2] = {
        {"engine=ucx,tcp disable=tcp/staged", "engine=auto,ucx"},
        {"engine=ucx,tcp", "engine=ucx"},
        {"engine=ucx", "engine=ucx,tcp"}};
    struct host *near, *far;

    two_hosts(&near, &far);
    for (size_t i = 0; i < T_COUNT(options); i++) {
        struct side *initiator = side_on(near, "initiator", options[i][0], 0);

        t_context("from %s to %s", options[i][0], options[i][1]);
        side_load(initiator, side_on(far, "target", options[i][1], 0));
        ASK(initiator, expect_ucx, 0);
    }
}

T_CASE(streams_give_way_to_ucx_where_it_is_named_and_either_end_rules_them_out)
{
    haul_agent_t agent;

    if (t_try_agent("probe", 0, "engine=ucx", &agent))
        t_skip("%s", haul->last_error());
    net_run(give_way_to_ucx);
}
