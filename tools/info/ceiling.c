/* Follows a check's path through both machines' facts, to its slowest link. */
#include "tools/info/ceiling.h"

#include <stdlib.h>
#include <string.h>

#include "tools/info/survey.h"

static double number(const struct facts *machine, const char *section, const char *item,
                     const char *key)
{
    return strtod(facts_get(machine, section, item, key), NULL);
}

/* The slower of two links in a row. An unknown one is passed over. */
static struct ceiling slower(struct ceiling a, struct ceiling b)
{
    struct ceiling result = !b.gbps || (a.gbps && a.gbps <= b.gbps) ? a : b;

    result.is_in_reach = (!a.gbps || a.is_in_reach) && (!b.gbps || b.is_in_reach);
    return result;
}

/* As slower(), where the rate says nothing unless both are known. */
static struct ceiling slower_of_both(struct ceiling a, struct ceiling b)
{
    return a.gbps && b.gbps ? slower(a, b) : (struct ceiling){0};
}

static struct ceiling pcie(const struct facts *machine, const char *section, const char *item)
{
    static const double lane_gbps[] = {0.25, 0.5, 0.985, 1.969, 3.938, 7.563, 15.125};
    double generation = number(machine, section, item, "pcie_generation");
    double width = number(machine, section, item, "pcie_width");
    double most = number(machine, section, item, "pcie_max_width");
    struct ceiling link = {.is_in_reach = true};

    for (size_t i = 0; i < COUNT(lane_gbps); i++)
        if (generation == (double)i + 1)
            link.gbps = lane_gbps[i] * width;
    if (width < most)
        snprintf(link.name, sizeof(link.name), "PCIe %g x%g of x%g", generation, width, most);
    else
        snprintf(link.name, sizeof(link.name), "PCIe %g x%g", generation, width);
    return link;
}

static struct ceiling gpu_pcie(const struct facts *machine, const struct endpoint *endpoint)
{
    char item[16];

    snprintf(item, sizeof(item), "%d", endpoint->gpu);
    return on_gpu(endpoint->memory) ? pcie(machine, "gpu", item) : (struct ceiling){0};
}

static struct ceiling nvlink(const struct facts *machine, const struct endpoint *endpoint,
                             const char *to)
{
    char key[64];

    snprintf(key, sizeof(key), "nvlink %s", to);
    return (struct ceiling){strtod(gpu_fact(machine, endpoint, key), NULL), "NVLink", true};
}

static struct ceiling within_a_host(const struct check *check)
{
    struct ceiling from = gpu_pcie(check->near, check->from), to = gpu_pcie(check->far, check->to);

    if (check_is_within_a_gpu(check))
        return (struct ceiling){noted_figure(&check->found, "link_gbyte_per_s"), "device copy",
                                true};
    if (!on_gpu(check->from->memory) || !on_gpu(check->to->memory))
        return slower(from, to);

    struct ceiling wired = nvlink(check->near, check->from, gpu_fact(check->far, check->to, "pci"));
    struct ceiling switched = slower_of_both(nvlink(check->near, check->from, "switch"),
                                             nvlink(check->far, check->to, "switch"));

    return wired.gbps ? wired : switched.gbps ? switched : slower_of_both(from, to);
}

/* Whether a list with commas has an element that is the word, or begins with it and a space. */
static bool lists(const char *list, const char *word)
{
    for (const char *at = list; at; at = strchr(at, ',')) {
        at += strspn(at, ", ");
        if (starts(at, word) && strchr(", ", at[strlen(word)]))
            return true;
    }
    return false;
}

static bool is_nearest(const struct facts *machine, const char *rail, const struct endpoint *gpu)
{
    char item[16];

    snprintf(item, sizeof(item), "%d", gpu->gpu);
    return lists(facts_get(machine, "nic", rail, "nearest_to_gpus"), item);
}

void ceiling_note_peer_nics(struct check *check)
{
    FOR_EACH_FACT(at, check->far) {
        const char *list = noted(&check->found, "peer_nics");

        if (on_gpu(check->to->memory) && same(at->section, "nic") && machine_rail(check->far, at) &&
            is_nearest(check->far, at->item, check->to))
            note(&check->found, "peer_nics", "%s%s%s", list, *list ? "," : "", at->item);
    }
}

/* A port with no PCI device, such as Soft-RoCE's, states a rate that it never has. */
static struct ceiling port(const struct facts *machine, const char *rail)
{
    double gbit = number(machine, "nic", rail, "gbit_per_s");
    struct ceiling link = {gbit / 8, "", *facts_get(machine, "nic", rail, "pci")};

    snprintf(link.name, sizeof(link.name), "%s %gG", facts_get(machine, "nic", rail, "link"), gbit);
    return slower(link, pcie(machine, "nic", rail));
}

/* One machine's ports side by side: those of the list, or with "" all that are in use. */
static struct ceiling ports(const struct facts *machine, const char *list)
{
    struct ceiling all = {0}, one = {0};
    unsigned count = 0;

    FOR_EACH_FACT(at, machine) {
        if (!same(at->section, "nic") || !machine_rail(machine, at) ||
            (*list && !lists(list, at->item)))
            continue;
        one = port(machine, at->item);
        all.gbps += one.gbps;
        all.is_in_reach = one.is_in_reach;
        count++;
    }
    snprintf(all.name, sizeof(all.name), "%u x %.48s", count, one.name);
    return count > 1 ? all : one;
}

static struct ceiling over_rdma(const struct check *check)
{
    const char *far = *check->to->rail ? check->to->rail : noted(&check->found, "peer_nics");
    struct ceiling link =
        slower_of_both(ports(check->near, noted(&check->found, "nics")), ports(check->far, far));

    if (!link.gbps)
        return link;
    /* Over several rails, the limit of host memory is the memory itself. */
    link.is_in_reach &= on_gpu(check->from->memory) || on_gpu(check->to->memory) ||
                        *check->from->rail || *check->to->rail;
    return slower(link,
                  slower(gpu_pcie(check->near, check->from), gpu_pcie(check->far, check->to)));
}

/* The endpoint's own interface; else those that `devices` names; else the one that the link uses.
 */
static struct ceiling interfaces(const struct facts *machine, const struct endpoint *endpoint)
{
    struct ceiling link = {0};
    double gbit = 0;
    bool named = false;

    FOR_EACH_FACT(at, machine) {
        if (same(at->section, "interface") && machine_rail(machine, at) &&
            (!*endpoint->rail || same(at->item, endpoint->rail))) {
            gbit += number(machine, "interface", at->item, "gbit_per_s");
            named = true;
        }
    }
    FOR_EACH_FACT(at, machine)
        if (!named && same(at->section, "interface") && same(at->key, "address") &&
            same(at->value, noted(machine, "link_address")))
            gbit = number(machine, "interface", at->item, "gbit_per_s");
    link.gbps = gbit / 8;
    snprintf(link.name, sizeof(link.name), "interface %gG", gbit);
    return link;
}

struct ceiling ceiling_of(const struct check *check)
{
    const char *path = noted(&check->found, "path");
    struct ceiling link = {0};

    if (starts(path, "local/"))
        link = within_a_host(check);
    else if (starts(path, "verbs/"))
        link = over_rdma(check);
    else if (starts(path, "tcp/") && check->near != check->far)
        link = slower(interfaces(check->near, check->from), interfaces(check->far, check->to));
    link.is_in_reach &= same(path, "local/cuda-ipc") || same(path, "verbs/rdma");
    return link;
}
