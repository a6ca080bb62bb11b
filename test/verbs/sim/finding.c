/* Untidy fabrics, and a site's settings: the engine must find a way by itself. */
#include "test/verbs/sim/scene.h"

#define ANY_ENGINE "engine=auto notify=tcp "

static void roce(int nic, int plane, const char *address)
{
    sim.nics[nic].plane = plane;
    sim.nics[nic].addresses[0] = "fe80::1";
    sim.nics[nic].addresses[1] = address;
}

static void unset(void *name)
{
    unsetenv(name);
}

static void set(const char *name, const char *value)
{
    setenv(name, value, 1);
    t_defer(unset, (void *)name);
}

T_CASE(finds_the_gid_of_its_own_namespace_on_each_rail)
{
    sim_start(V_FLAT);
    keep_nics(0x7, 0);
    sim.nics[0] = (struct sim_nic){"sim0", .addresses = {"fe80::1", "10.0.0.1", "10.0.0.7"}, 0x3};
    sim.nics[1] = (struct sim_nic){"sim1", .addresses = {"10.0.1.7", "10.0.1.1"}, 0x2};
    sim.nics[2] = (struct sim_nic){"sim2", .addresses = {"10.0.2.1"}, 0x1};

    struct scene scene = scene_of(HOST, HOST, RDMA);

    expect_rails(&scene, 0x3, 0x3);
    CHECK_HAS(v_fact(scene.target, "sim0", "gid_ipv4"), "10.0.0.7 (index 5)");
    CHECK_HAS(v_fact(scene.target, "sim1", "gid_ipv4"), "10.0.1.7 (index 1)");
    CHECK_HAS(v_fact(scene.target, "sim2", "not_used"), "network namespace");
    CHECK_EQ(sim.destroyed, 0);
}

/* Three isolated rails, each end in a /24 of its own. */
static void routed_rails(void)
{
    static const char *const addresses[][2] = {
        {"10.0.1.1", "10.0.2.1"}, {"10.1.1.1", "10.1.2.1"}, {"10.2.1.1", "10.2.2.1"}};

    sim_start(V_FLAT);
    sim.loses_silently = true;
    for (int i = 0; i < 3; i++) {
        roce(i, i, addresses[i][0]);
        roce(FAR + i, i, addresses[i][1]);
    }
}

T_CASE(finds_routed_rails_beside_a_port_without_ipv4)
{
    routed_rails();
    keep_nics(0x7, 0x7);
    roce(0, 10, NULL);
    roce(FAR, 11, NULL);

    struct scene scene = two_hosts(HOST, RDMA);

    expect_rails(&scene, 0x6, 0x6);
}

T_CASE(finds_routed_rails_when_one_is_missing)
{
    routed_rails();
    keep_nics(0x7, 0x6);

    struct scene scene = two_hosts(HOST, RDMA);

    expect_rails(&scene, 0x6, 0x6);
}

T_CASE(finds_routed_rails_in_another_order)
{
    routed_rails();
    keep_nics(0x7, 0x7);
    roce(FAR, 2, "10.2.2.1");
    roce(FAR + 2, 0, "10.0.2.1");

    struct scene scene = two_hosts(HOST, RDMA);

    expect_rails(&scene, 0x7, 0x7);
}

/* InfiniBand's addresses say nothing, and the names are in the opposite order. */
T_CASE(finds_isolated_rails_by_pci_order)
{
    sim_start(V_FLAT);
    sim.loses_silently = true;
    for (int i = 0; i < V_DEVICES; i++) {
        sim.nics[i].plane = sim.nics[FAR + i].plane = i;
        snprintf(sim.nics[FAR + i].name, sizeof(sim.nics->name), "rev%d", V_DEVICES - 1 - i);
    }

    struct scene scene = two_hosts(HOST, RDMA);

    expect_rails(&scene, 0xff, 0xff);
}

/* Whichever two rails meet, and whether the others fail at once, late or never. */
T_CASE(finds_the_only_two_rails_that_meet)
{
    static const int ends[][2] = {{0, 7}, {6, 1}, {3, 4}, {7, 7}};

    for (size_t i = 0; i < T_COUNT(ends); i++) {
        sim_start(V_FLAT);
        sim.loses_silently = i == 0;
        sim.resolve_us = i == 1 ? 100000 : 0;
        for (int k = 0; k < SIM_NICS; k++)
            sim.nics[k].plane = k == ends[i][0] || k == FAR + ends[i][1] ? 0 : 1 + k;

        struct scene scene = two_hosts(HOST, BASE);

        CHECK_STR(move(&scene, HAUL_WRITE, 0, 1, SIZE).path, "verbs/rdma");
        CHECK_STR(move(&scene, HAUL_READ, 0, 4096, 64).path, "verbs/staged");
        CHECK(sim.bytes[ends[i][0]][FAR + ends[i][1]] >= SIZE);
        t_cleanup();
    }
}

static void bring_up(int nic)
{
    sim.nics[nic].down = false;
    sim_event(nic, IBV_EVENT_PORT_ACTIVE);
}

T_CASE(finds_ports_that_come_up_later)
{
    sim_start(V_FLAT);
    keep_nics(0x3, 0x3);
    listen_to_log();
    sim.nics[0].down = sim.nics[1].down = sim.nics[FAR + 1].down = true;
    sim.nics[1].plane = sim.nics[FAR + 1].plane = 1;

    struct scene scene = two_hosts(HOST, ANY_ENGINE V_RDMA);

    CHECK_HAS(move(&scene, HAUL_WRITE, 0, 1, SIZE).path, "tcp/");
    CHECK_HAS(warned(), "sim0 is down");
    bring_up(0);
    expect_rails(&scene, 0x1, 0x1);
    bring_up(1);
    CHECK_SOON(!v_fact(scene.initiator, "sim1", "not_used")[0]);
    expect_rails(&scene, 0x1, 0x1);
    bring_up(FAR + 1);
    expect_rails(&scene, 0x3, 0x3);
}

T_CASE(warns_of_a_fall_back_to_tcp)
{
    static const struct {
        uint32_t peer_nics;
        const char *options, *warning;
    } causes[] = {
        {0x2, "", "no rail reaches the peer"},
        {0, "", "no RDMA device"},
        {0x1, "verbs_gid_index=9", "no GID at index 9"},
        {0x1, "devices=^sim", ""},
    };
    char options[128];

    for (size_t i = 0; i < T_COUNT(causes); i++) {
        sim_start(V_FLAT);
        keep_nics(0x1, causes[i].peer_nics);
        listen_to_log();
        sim.nics[FAR + 1].plane = 1;
        snprintf(options, sizeof(options), ANY_ENGINE "%s", causes[i].options);

        struct scene scene = two_hosts(HOST, options);

        CHECK_HAS(move(&scene, HAUL_WRITE, 0, 1, SIZE).path, "tcp/");
        CHECK_HAS(warned(), causes[i].warning);
        CHECK(causes[i].warning[0] || !warned()[0]);
        t_cleanup();
    }
}

/* The second search never ends, so a transfer that waited for it would not either. */
T_CASE(transfers_do_not_wait_for_a_second_search)
{
    if (!getenv("HAUL_TEST_VERBS_FULL"))
        t_skip("it takes 10 s; set HAUL_TEST_VERBS_FULL");
    sim_start(V_FLAT);
    keep_nics(0x1, 0x1);
    listen_to_log();
    sim.nics[FAR].plane = 1;

    struct scene scene = two_hosts(HOST, ANY_ENGINE "timeout=100s");

    CHECK_HAS(move(&scene, HAUL_WRITE, 0, 1, 8).path, "tcp/");
    sim.resolve_us = 3 * t_timeout();
    for (int i = 0; !sim.resolving; i++) {
        CHECK(i < 100);
        t_sleep(200000);
        CHECK_HAS(move(&scene, HAUL_WRITE, 0, 1, 8).why, "no rail reaches the peer");
    }
    CHECK_HAS(move(&scene, HAUL_WRITE, 0, 1, 8).path, "tcp/");
    CHECK(sim.resolving);
    sim.resolve_us = 1;
}

T_CASE(site_chooses_the_devices)
{
    static const struct {
        const char *variable, *options;
        uint32_t rails;
        const char *source;
    } sites[] = {
        {"sim1:1,sim2:1", RDMA, 0x6, "UCX_NET_DEVICES"},
        {"^sim0:1,sim3:1", RDMA, 0x6, "UCX_NET_DEVICES"},
        {"sim1:1,eth0", RDMA, 0x2, "UCX_NET_DEVICES"},
        {"eth0", RDMA, 0xf, "default"},
        {"all", RDMA, 0xf, "UCX_NET_DEVICES"},
        {"sim0:1", RDMA "devices=^sim0", 0xe, "option devices"},
    };

    for (size_t i = 0; i < T_COUNT(sites); i++) {
        sim_start(V_FLAT);
        keep_nics(0xf, 0);
        setenv("UCX_NET_DEVICES", sites[i].variable, 1);

        struct scene scene = scene_of(HOST, HOST, sites[i].options);

        setenv("UCX_NET_DEVICES", "lo", 1);
        expect_rails(&scene, sites[i].rails, sites[i].rails);
        CHECK_STR(v_fact(scene.target, "sim1", "chosen_by"), sites[i].source);
        t_cleanup();
    }
}

static haul_agent_t expect_path(const char *options, int gid_index, int class, int level)
{
    struct scene scene = scene_of(HOST, HOST, options);

    move(&scene, HAUL_WRITE, 0, 1, 8);
    CHECK_EQ(sim.last_path.grh.sgid_index, gid_index);
    CHECK_EQ(sim.last_path.grh.traffic_class, class);
    CHECK_EQ(sim.last_path.sl, level);
    return scene.target;
}

T_CASE(site_chooses_the_path)
{
    sim_start(V_FLAT);
    keep_nics(0x1, 0);
    listen_to_log();
    sim.nics[0] = (struct sim_nic){"sim0", .addresses = {"fe80::1", "10.0.0.1", "fd00::1"}};
    CHECK_STR(v_fact(expect_path(RDMA, 3, 106, 0), "sim0", "traffic_class"),
              "106 (default, as in UCX)");

    set("UCX_IB_GID_INDEX", "5");
    set("UCX_IB_TRAFFIC_CLASS", "160");
    set("UCX_IB_SL", "2");

    haul_agent_t agent = expect_path(RDMA, 5, 160, 2);

    CHECK_STR(v_fact(agent, "sim0", "gid_from"), "UCX_IB_GID_INDEX");
    CHECK_STR(v_fact(agent, "sim0", "traffic_class"), "160 (UCX_IB_TRAFFIC_CLASS)");
    CHECK_STR(v_fact(agent, "sim0", "service_level"), "2 (UCX_IB_SL)");
    agent = expect_path(RDMA "verbs_gid_index=auto verbs_traffic_class=0 verbs_service_level=0", 3,
                        0, 0);
    CHECK_STR(v_fact(agent, "sim0", "traffic_class"), "0 (option verbs_traffic_class)");

    set("UCX_IB_TRAFFIC_CLASS", "300");
    set("UCX_IB_SL", "auto");
    expect_path(RDMA, 5, 106, 0);
    CHECK_HAS(warned(), "UCX_IB_TRAFFIC_CLASS=\"300\" is ignored");
}

static void expect_partition(const char *options, unsigned index, const char *fact)
{
    CHECK_STR(v_fact(expect_path(options, 0, 0, 0), "sim0", "pkey"), fact);
    CHECK_EQ(sim.last_pkey_index, index);
}

T_CASE(site_has_partitions)
{
    haul_agent_t agent;

    sim_start(V_FLAT);
    keep_nics(0x1, 0);
    sim.nics[0] = (struct sim_nic){"sim0", .pkeys = {0x7fff, 0, 0x8012, 0x8013}};
    expect_partition(RDMA, 2, "0x8012 at index 2 (default)");
    expect_partition(RDMA "verbs_pkey=0x13", 3, "0x8013 at index 3 (option verbs_pkey)");
    CHECK_ERROR(t_try_agent("a", 0, BASE "verbs_pkey=0x8044", &agent), HAUL_ENOPATH, "0x8044");
    set("UCX_IB_PKEY", "0x13");
    expect_partition(RDMA, 3, "0x8013 at index 3 (UCX_IB_PKEY)");
}

T_CASE(slow_nic_is_left_out_unless_named)
{
    sim_start(V_FLAT);
    keep_nics(0x3, 0);
    sim.nics[0].slow = true;

    struct scene scene = scene_of(HOST, HOST, RDMA);

    expect_rails(&scene, 0x2, 0x2);
    CHECK_HAS(v_fact(scene.target, "sim0", "not_used"), "25 Gbit/s");
    CHECK_STR(v_fact(t_agent("a", 0, RDMA TWO_RAILS), "sim0", "not_used"), "");
}

T_CASE(far_nic_is_reported)
{
    sim_start(V_NESTED);
    listen_to_log();
    sim.dmabuf_nics = 0xff;
    scene_of(0, 1, RDMA TWO_RAILS);
    CHECK_STR(warned(), "");

    struct scene scene = scene_of(6, 0, RDMA "devices=sim0");

    CHECK_HAS(warned(), "GPU 6 is far from sim0");
    CHECK_HAS(v_fact(scene.target, "sim0", "nearest_to_gpus"), "6 (far: across NUMA nodes)");
}
