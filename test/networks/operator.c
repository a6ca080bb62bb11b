/* haulway-info tests two hosts, and says what is wrong between them. */
#include "test/faults/rig/isolate.h"
#include "test/networks/hosts.h"

static const char *info_on(const struct host *host, const char *flags)
{
    const char *build = getenv("HAUL_TEST_BUILD");

    return text_of(
        "nsenter --net --mount --wd=. --target %d env -u HAULWAY_BIND -u UCX_NET_DEVICES "
        "HAULWAY_KEY=secret timeout 58 %s/tools/haulway-info %s",
        host->pid, build ? build : ".", flags);
}

/*
 * jq's `filter` must hold. In it, f(ITEM; KEY) is the value of that fact. The caller has a single
 * port, as in a container that publishes one.
 */
static void expect_report(const struct host *near, const struct host *far, bool connects,
                          const char *filter)
{
    shell(
        "%s & server=$!; %s | jq -e 'debug | def f($i; $k): .[] | select(.item == $i and .key == "
        "$k).value; %s'; status=$?; %s $server; exit $status",
        info_on(far, "--option devices=eth0 --serve :7000"),
        info_on(near, "--json --option devices=eth0,eth1 --option bind=:7001 --peer " FAR ":7000"),
        filter, connects ? "wait" : "kill");
}

static void dead_rail_and_firewall(void)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    cable("eth1", near, "10.78.0.1", host_new(), "10.78.0.2");
    rule(near, "input", NEW_CONNECTION " reject with tcp reset");
    expect_report(
        near, far, true,
        "[f(\"auto\", \"tcp on eth0\", \"tcp on eth1\", \"ucx\"; \"works\")] == "
        "[\"yes\", \"yes\", \"no\", \"no\"] and "
        "[f(\"tcp on eth1\", \"tcp to peer\\u0027s eth0\", \"ucx\", \"\"; \"result\")] == "
        "[\"failed\", \"passed\", \"skipped\", \"failed\"]");
}

static void closed_port(void)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    rule(far, "input", NEW_CONNECTION " tcp dport != 7000 reject with tcp reset");
    expect_report(near, far, false, "f(\"\"; \"remedy\") | contains(\"bind=\")");
}

static void slow_link(void)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    for (int i = 0; i < 2; i++)
        on(i ? far : near, "tc qdisc add dev eth0 root tbf rate 40mbit burst 128k latency 200ms");
    /* The server has a single port, which does for `auto` and not for its rail. */
    shell("%s & %s | jq -e 'debug | select(any(.value == \"not reached\") and "
          "any(.value | contains(\"bind=\"))) | map(select(.item == \"auto\")) | from_entries | "
          ".limit == \"network\" and (.round_trip_us | tonumber > 0) and "
          "all(.write_gbyte_per_s, .read_gbyte_per_s; tonumber | . > 0 and . < 0.006)' && wait $!",
          info_on(far, "--option bind=:7001 --option devices=eth0 --serve :7000"),
          info_on(near, "--json --option engine=tcp --peer " FAR ":7000"));
}

static void slow_rail_and_one_down(void)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    cable("eth1", near, "10.78.0.1", far, "10.78.0.2");
    cable("eth2", near, "10.79.0.1", far, "10.79.0.2");
    on(far, "ip link set eth2 down");
    for (int i = 0; i < 2; i++)
        on(i ? far : near, "tc qdisc add dev eth1 root tbf rate 100mbit burst 128k latency 50ms");
    shell("%s & %s | jq -e 'debug | def f($i; $k): .[] | select(.item == $i and .key == $k).value; "
          "def to($i; $k): f(\"tcp to peer\\u0027s \" + $i; $k); "
          "def rate($i): to($i; \"write_gbyte_per_s\") | tonumber; "
          "rate(\"eth1\") < 0.014 and rate(\"eth0\") > 2 * rate(\"eth1\") and "
          "(to(\"eth2\"; \"reason\") | contains(\"is down\")) and "
          "if 5 * ([f(\"auto\"; \"write_gbyte_per_s\", \"read_gbyte_per_s\") | tonumber] | max) < "
          "rate(\"eth0\") "
          "then [f(\"auto\"; \"remedy\") | contains(\"eth1\")] == [true] else true end' && wait $!",
          info_on(far, "--option devices=eth0,eth1,eth2 --serve :7000"),
          info_on(near, "--json --option engine=tcp --option devices=eth0,eth1,eth2 --peer " FAR
                        ":7000"));
}

/* The namespace has no route to a name server. */
static void wrong_names(void)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    shell("%s | grep 'cannot resolve that name'", info_on(near, "--peer nosuch.invalid:7000"));
    shell("%s & %s | grep 'no engine in common' && wait $!", info_on(far, "--serve :7001"),
          info_on(near, "--option engine=local --peer " FAR ":7001"));
    on(far, "mount -t tmpfs none /mnt && echo 127.0.1.1 b >/mnt/hosts && mount --bind /mnt/hosts "
            "/etc/hosts");
    shell("{ %s 2>&1 & } | { head -2; %s >/dev/null; } | tr '\\n' ' ' | "
          "grep 'resolves to the loopback .* listening on 127.0.1.1:7000'",
          info_on(far, "--serve b:7000"), info_on(far, "--option engine=local --peer b:7000"));
}

static void run_with_jq(void (*body)(void))
{
    if (!shell_works("command -v jq"))
        t_skip("jq is not installed");
    net_run(body);
}

T_CASE(operator_sees_a_dead_rail_and_a_firewall)
{
    run_with_jq(dead_rail_and_firewall);
}

T_CASE(operator_finds_a_slow_rail_and_one_that_is_down)
{
    run_with_jq(slow_rail_and_one_down);
}

T_CASE(operator_mistypes_a_name_or_an_engine)
{
    net_run(wrong_names);
}

T_CASE(operator_learns_that_a_slow_network_is_the_limit)
{
    run_with_jq(slow_link);
}

T_CASE(operator_learns_that_the_port_of_the_link_is_closed)
{
    run_with_jq(closed_port);
}
