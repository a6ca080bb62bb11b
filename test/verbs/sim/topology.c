/* Which NICs are nearest to a GPU or a NUMA node. */
#include "plugin/topo/topo.h"
#include "test/verbs/sim/sysfs.h"

static uint64_t nearest_nics(const char *root, const struct hw_place *from)
{
    struct hw_place nics[V_DEVICES];
    const struct hw_place *places[V_DEVICES];
    char name[16];

    for (int i = 0; i < V_DEVICES; i++) {
        snprintf(name, sizeof(name), "sim%d", i);
        hw_topo_find_nic(root, name, &nics[i]);
        places[i] = &nics[i];
    }
    return hw_topo_nearest(from, places, V_DEVICES);
}

/* Each GPU has `share` nearest NICs, which it shares with as many GPUs. */
static void check_layout(enum v_layout layout, int share)
{
    const char *root = v_sysfs(layout);
    struct hw_place place;
    char address[16];

    for (int gpu = 0; gpu < V_DEVICES; gpu++) {
        t_context("placing GPU %d", gpu);
        v_gpu_address(gpu, address);
        hw_topo_find_pci(root, address, &place);
        CHECK_EQ(place.node, gpu / 4);
        CHECK_EQ(nearest_nics(root, &place), ((1u << share) - 1) << (gpu - gpu % share));
    }
    CHECK_EQ(nearest_nics(root, &(struct hw_place){.node = 0}), 0x0f);
    CHECK_EQ(nearest_nics(root, &(struct hw_place){.node = 1}), 0xf0);
}

T_CASE(topology_of_nested_switches)
{
    check_layout(V_NESTED, 1);
}

T_CASE(topology_of_shared_switches)
{
    check_layout(V_SWITCHED, 2);
}

T_CASE(topology_of_shared_root_complexes)
{
    check_layout(V_ROOTED, 2);
}

T_CASE(topology_of_numa_nodes_alone)
{
    check_layout(V_FLAT, 4);
}

T_CASE(topology_unknown_prefers_nothing)
{
    const char *root = v_sysfs(V_NESTED);
    struct hw_place place;
    cpu_set_t cpus;

    hw_topo_find_pci(root, "0000:ff:00.0", &place);
    CHECK_EQ(nearest_nics(root, &place), 0xff);
    CHECK_EQ(nearest_nics(root, &(struct hw_place){.node = 2}), 0xff);
    CHECK(!hw_topo_node_cpus(root, 2, &cpus));
    CHECK(hw_topo_node_cpus(root, 1, &cpus));
    CHECK(CPU_ISSET(1, &cpus) && CPU_COUNT(&cpus) == 1);
}
