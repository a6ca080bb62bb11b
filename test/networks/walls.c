/* Where a notification gets through, so does data: past look-alike bridges, NAT and firewalls. */
#include <sys/socket.h>

#include "test/networks/hosts.h"

/* With engine=ucx, a wall means a refusal that names it. Both agents must outlive that. */
static STEP(expect_refusal)
{
    prepare_whole(me, HAUL_WRITE);
    CHECK_ERROR(t_run(me->xfer, NULL), HAUL_ENOPATH, "UCX needs both hosts to reach each other");
    return 0;
}

static void cross_wall(struct side *initiator, struct side *target)
{
    side_load(initiator, target);
    if (strcmp(t_config.engine, "ucx")) {
        expect_all_crosses(initiator, target);
        return;
    }
    ASK(initiator, expect_refusal, 0);
    introduce(initiator, target);
}

static void add_bridge(const struct host *host)
{
    on(host, "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0; "
             "ip link add c0 up master docker0 type veth peer name c1; ip link set c1 up");
    await_carrier(host, "c0");
    await_carrier(host, "docker0");
}

NETWORK_CASE(bridge_with_the_same_address_on_both_hosts)
{
    struct host *near = host_new();
    struct host *far = host_new();

    add_bridge(near);
    add_bridge(far);
    cable("eth0", near, NEAR, far, FAR);

    struct side *a = side_on(near, "a", NULL, 0);
    struct side *b = side_on(far, "b", NULL, 0);

    side_load(a, b);
    side_load(b, a);
    expect_all_crosses(a, b);
    expect_all_crosses(b, a);
}

/* The server has an address for each, and UCX would give both clients the same one. */
NETWORK_CASE(bridge_host_serves_two_separate_networks)
{
    struct host *near, *far;
    struct host *other = host_new();

    two_hosts(&near, &far);
    cable("eth1", other, "10.78.0.1", far, "10.78.0.2");

    struct side *target = side_on(far, "target", NULL, 0);
    struct side *initiators[] = {side_on(near, "a", NULL, 0), side_on(other, "b", NULL, 0)};

    for (int i = 0; i < 4; i++) {
        side_load(initiators[i % 2], target);
        expect_all_crosses(initiators[i % 2], target);
    }
}

static void client_behind_firewall(const char *verdict)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    rule(near, "input", text_of(NEW_CONNECTION " %s", verdict));

    struct side *target = side_on(far, "target", NULL, 0);
    struct side *initiator = side_on(near, "initiator", NULL, 0);

    cross_wall(initiator, target);
    side_end(initiator);
    side_end(target);
}

/* Now it is the initiator that cannot call UCX's port. */
NETWORK_CASE(wall_opens_one_port_of_the_server)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    rule(far, "input", NEW_CONNECTION " tcp dport != 7000 drop");
    cross_wall(side_on(near, "initiator", NULL, 0), side_on(far, "target", "bind=:7000", 0));
}

NETWORK_CASE(wall_refuses_calls_to_the_client)
{
    client_behind_firewall("reject with tcp reset");
}

NETWORK_CASE(wall_drops_calls_to_the_client)
{
    client_behind_firewall("drop");
}

static STEP(listening_ports)
{
    int count = 0;

    for (int fd = 3; fd < 256; fd++) {
        int listens = 0, family = AF_UNIX;

        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof(listens)});
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof(family)});
        count += listens && family != AF_UNIX;
    }
    return count;
}

static STEP(expect_tcp_engine)
{
    prepare_whole(me, HAUL_WRITE);
    CHECK_OK(t_run(me->xfer, NULL));
    CHECK_STR(t_xfer_info(me->xfer).path, "tcp/staged");
    return 0;
}

static STEP(expect_no_path)
{
    prepare_whole(me, HAUL_WRITE);
    CHECK_ERROR(t_run(me->xfer, NULL), HAUL_ENOPATH, "ucx: ");
    return 0;
}

/* As in a container without /dev/infiniband. UCX_NET_DEVICES names the interface. */
static void list_an_unusable_nic(const struct host *host)
{
    on(host,
       "mount -t tmpfs none /sys/class; cd /sys/class; mkdir -p net infiniband/idle0/ports/1; "
       "echo 4: ACTIVE >infiniband/idle0/ports/1/state; ln -s /sys/devices/virtual/net/* net");
}

static void count_ports(void)
{
    static const struct {
        const char *options;
        step_fn *expect;
        bool has_one_port;
    } initiators[] = {
        {"engine=auto", expect_tcp_engine, true},
        {"engine=auto devices=eth0,idle0", expect_tcp_engine, true},
        {"engine=auto disable=tcp/staged", expect_no_path, true},
        {"engine=ucx,tcp", expect_tcp_engine, true},
        {"engine=ucx", expect_no_path, false},
    };
    struct host *near, *far;

    two_hosts(&near, &far);
    list_an_unusable_nic(near);
    list_an_unusable_nic(far);

    struct side *target = side_on(far, "target", "engine=auto devices=eth0,idle0", 0);

    for (size_t i = 0; i < T_COUNT(initiators); i++) {
        struct side *initiator = side_on(near, "initiator", initiators[i].options, 0);

        t_context("the initiator has %s", initiators[i].options);
        side_load(initiator, target);
        ASK(initiator, initiators[i].expect, 0);
        CHECK_EQ(ASK(initiator, listening_ports, 0) == 1, initiators[i].has_one_port);
        CHECK_EQ(ASK(target, listening_ports, 0), 1);
    }
}

T_CASE(wall_needs_one_port_unless_ucx_is_named)
{
    if (strcmp(t_config.engine, "ucx"))
        t_skip("it needs UCX");
    net_run(count_ports);
}

NETWORK_CASE(wall_opens_a_range_that_ranks_share)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    rule(far, "input", NEW_CONNECTION " tcp dport != 7000-7002 reject with tcp reset");

    struct side *initiator = side_on(near, "initiator", NULL, 0);

    for (int rank = 0; rank < 3; rank++)
        cross_wall(initiator, side_on(far, "rank", "bind=:7000-7002", 0));
}

/* A container with an address that every container has. Its host masquerades it. */
static struct host *container_on(const struct host *host)
{
    struct host *container = host_new();

    cable("inner", container, "172.17.0.2", host, "172.17.0.1");
    on(container, "ip route add default via 172.17.0.1");
    on(host, "echo 1 >/proc/sys/net/ipv4/ip_forward");
    rule(host, "postrouting", "oifname eth0 masquerade");
    return container;
}

NETWORK_CASE(wall_of_nat_on_both_sides_with_one_published_port)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    rule(far, "prerouting", "iifname eth0 tcp dport 9000 dnat to 172.17.0.2:7000");
    cross_wall(side_on(container_on(near), "initiator", NULL, 0),
               side_on(container_on(far), "target", "bind=:7000 advertise=" FAR ":9000", 0));
}

NETWORK_CASE(ipv6_alone)
{
    struct host *near, *far;

    two_hosts(&near, &far);
    on(near, "ip -4 address flush dev eth0; ip address add fd77::1/64 dev eth0 nodad");
    on(far, "ip -4 address flush dev eth0; ip address add fd77::2/64 dev eth0 nodad");

    struct side *initiator = side_on(near, "initiator", NULL, 0);
    struct side *target = side_on(far, "target", NULL, 0);

    side_load(initiator, target);
    expect_all_crosses(initiator, target);
}
