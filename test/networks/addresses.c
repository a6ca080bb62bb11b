/* Hosts with many addresses, dead ones, late ones and changing ones, and lists of devices. */
#include <stdatomic.h>

#include "test/networks/hosts.h"

/* Packets to 10.88.0.0/16 vanish. */
static void add_black_hole(const struct host *near)
{
    on(near, "ip route add 10.88.0.0/16 via 10.77.0.254; "
             "ip neighbour add 10.77.0.254 lladdr 02:00:00:00:00:01 dev eth0");
}

static void connect_past_dead_addresses(struct host *near, struct host *far)
{
    cable("eth0", near, NEAR, far, FAR);
    add_black_hole(near);

    struct side *initiator = side_on(near, "initiator", LONG_TIMEOUT, 0);
    struct side *target = side_on(far, "target", LONG_TIMEOUT, 0);
    int64_t start = t_now();

    side_load(initiator, target);
    introduce(initiator, target);
    check_took("connected", start, 300);
    expect_all_crosses(initiator, target);

    /* The dead addresses must not keep the death from showing. */
    start = t_now();
    t_kill(target->process);
    ASK(initiator, prepare_whole, HAUL_WRITE);
    ASK(initiator, post, 0);
    CHECK(ASK(initiator, finish, 0) < 0);
    check_took("noticed the kill", start, 1000);
}

NETWORK_CASE(address_behind_forty_dead_interfaces)
{
    struct host *far = host_new();

    on(far,
       "for i in \\$(seq 40); do echo link add n\\$i up type veth peer name m\\$i; "
       "echo link set m\\$i up; echo address add 10.88.\\$i.2/24 dev n\\$i; done | ip -batch -");
    await_carrier(far, "n40");
    connect_past_dead_addresses(host_new(), far);
}

/* As a Kubernetes node has one address for each service. */
NETWORK_CASE(address_behind_an_interface_with_hundreds)
{
    struct host *far = host_new();

    on(far, "ip link add services up type veth peer name stub; ip link set stub up; "
            "seq 250 | sed 's|.*|address add 10.88.0.&/32 dev services|' | ip -batch -");
    await_carrier(far, "services");
    connect_past_dead_addresses(host_new(), far);
}

static void take_addresses(const char *section, const char *item, const char *key,
                           const char *value, void *arg)
{
    if (!strcmp(key, "addresses"))
        *(const char **)arg = text_of("%s", value);
}

static void check_first_address(const struct side *side, const char *want)
{
    const char *list = "";

    CHECK_OK(haul->blob_describe(side->blob.data, side->blob.length, take_addresses, &list));
    CHECK_THAT(!strncmp(list, want, strlen(want)), "the blob lists %s", list);
}

NETWORK_CASE(address_order_is_named_then_default_route)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    cable("eth1", near, "10.78.0.1", far, "10.78.0.2");
    on(far, "ip route add default via 10.78.0.1");
    check_first_address(side_on(far, "plain", NULL, 0), "10.78.0.2:");
    check_first_address(side_on(far, "named", "devices=eth0", 0), FAR ":");
    check_first_address(side_on(far, "excluded", "devices=^eth1", 0), FAR ":");
}

NETWORK_CASE(address_on_a_link_that_comes_up_late)
{
    struct host *near = host_new();
    struct host *far = host_new();
    struct side *initiator = side_on(near, "initiator", NULL, 0);
    struct side *target = side_on(far, "target", NULL, 0);

    cable("eth0", near, NEAR, far, FAR);
    side_export(target);
    side_load(initiator, target);
    expect_all_crosses(initiator, target);
}

static void readdress(const struct host *host, const char *address)
{
    on(host, "ip address flush dev eth0; ip address add %s/24 dev eth0", address);
}

NETWORK_CASE(address_changes_between_peers)
{
    struct host *near, *far;

    two_hosts(&near, &far);

    struct side *target = side_on(far, "target", NULL, 0);

    for (int i = 0; i < 2; i++) {
        struct side *initiator = side_on(near, "initiator", NULL, 0);

        readdress(far, text_of("10.77.0.%d", 3 + i));
        side_export(target);
        side_load(initiator, target);
        expect_all_crosses(initiator, target);
        side_end(initiator);
    }
}

static void expect_resumption(struct side *initiator, struct side *target)
{
    int64_t start = t_now();

    introduce(initiator, target);
    check_took("resumed", start, 1000);
    expect_all_crosses(initiator, target);
}

NETWORK_CASE(moved_ends_keep_their_link)
{
    struct host *near, *far;

    two_hosts(&near, &far);

    struct side *initiator = side_on(near, "initiator", LONG_TIMEOUT, 0);
    struct side *target = side_on(far, "target", LONG_TIMEOUT, 0);

    side_load(initiator, target);
    expect_all_crosses(initiator, target);
    readdress(near, "10.77.0.3");
    expect_resumption(initiator, target);
    readdress(far, "10.77.0.4");
    side_export(target);
    side_load(initiator, target);
    expect_resumption(initiator, target);
}

NETWORK_CASE(moved_to_a_spare_cable)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    cable("eth1", near, "10.78.0.1", far, "10.78.0.2");

    struct side *initiator = side_on(near, "initiator", LONG_TIMEOUT, 0);
    struct side *target = side_on(far, "target", LONG_TIMEOUT, 0);

    side_load(initiator, target);
    expect_all_crosses(initiator, target);
    on(far, "ip link set eth0 down");
    expect_resumption(initiator, target);
}

NETWORK_CASE(devices_as_people_type_them)
{
    static const char *const lists[] = {"all", "^docker0",  "=eth0",
                                        "eth", "eth9;eth0", "[\"eth0\",\"lo\"]"};
    struct host *near, *far;

    two_hosts(&near, &far);
    for (size_t i = 0; i < T_COUNT(lists); i++) {
        const char *options = text_of("log_level=error devices=%s", lists[i]);
        struct side *initiator = side_on(near, "initiator", options, 0);
        struct side *target = side_on(far, "target", options, 0);

        t_context("with %s", options);
        side_load(initiator, target);
        expect_working(initiator, target);
    }
}

static void count_warning(int level, const char *line, void *count)
{
    if (level > HAUL_LOG_WARN)
        return;
    CHECK_HAS(line, "nothing matches \"eht0\"; this host has eth0, lo");
    ++*(atomic_int *)count;
}

static STEP(count_warnings)
{
    static atomic_int count;

    CHECK_OK(haul->log_callback(count_warning, &count));
    CHECK(!unsetenv("HAULWAY_BIND") && !unsetenv("UCX_NET_DEVICES"));
    return count;
}

NETWORK_CASE(typo_in_devices_warns_once_and_finds_a_path)
{
    struct host *near, *far;

    two_hosts(&near, &far);

    struct side *sides[2];

    for (int i = 0; i < 2; i++) {
        sides[i] = SIDE_APART(i ? "target" : "initiator", "engine=auto devices=eht0",
                              .before = count_warnings, .wrapper = (i ? far : near)->wrapper);
        CHECK_EQ(ASK(sides[i], count_warnings, 0), 1);
    }
    side_load(sides[0], sides[1]);
    expect_all_crosses(sides[0], sides[1]);
    CHECK_EQ(ASK(sides[0], count_warnings, 0) + ASK(sides[1], count_warnings, 0), 2);
}
