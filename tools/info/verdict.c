/* Turns what a check has found into its result, reason and remedy. */
#include "tools/info/verdict.h"

#include <string.h>

#include "tools/info/ceiling.h"
#include "tools/info/speed.h"

/* A path that no CPU slows down fails below this share of its link's rate. */
#define LEAST_PERCENT 50
/* Above this share the bytes went another way, such as Grace's link to its GPU. */
#define MOST_PERCENT 115
/* `auto` fails if one of its rails alone is this many times as fast. */
#define FAR_SLOWER 4

#define ACS "boot with iommu=pt, and turn PCIe ACS off (lspci -vvv shows it as ACSCtl: SrcValid+)"
#define FABRIC                                                                                     \
    "check the cable and the switch port. Both ends need the same MTU and partition, and on RoCE " \
    "GIDs whose addresses reach each other: compare the nic sections of haulway-info"
#define DRIVER                                                                                     \
    "look in that machine's dmesg for Xid or NIC errors, and try nvidia-smi and ibv_devinfo. If "  \
    "it is only slow, raise --seconds"
#define PTX                                                                                        \
    "kernels need a GPU from Turing on, and a driver for CUDA 11.8 or later with its "             \
    "libnvidia-ptxjitcompiler"
#define REPORT "do not use this path until the fault is found, and report it with this output"

/* The first whose symptom is in the reason applies. */
static const struct {
    const char *symptom, *remedy;
} remedies[] = {
    {"RLIMIT_MEMLOCK", "raise the memlock limit: ulimit -l unlimited, or for a container "
                       "--ulimit memlock=-1"},
    {"nvidia-peermem", "run modprobe nvidia-peermem; or for dma-buf use NVIDIA's open kernel "
                       "modules, with Linux 5.12 and rdma-core 34 or later"},
    {"IOMMU", ACS},
    {"writes flushed", "upgrade NVIDIA's driver to one that can flush GPUDirect writes"},
    {"cannot map the peer's memory",
     "see nvidia-smi topo -p2p rw, and on NVSwitch that nvidia-fabricmanager runs. For GPUs that "
     "have no peer access, --option disable=local/cuda-ipc accepts the slower path"},
    {"old bytes",
     "writes overtake each other on the way to this memory: update the drivers, and over RDMA turn "
     "forced PCIe relaxed ordering off in the NIC's firmware. Until it passes, set staging=always"},
    {"wrong bytes", "look in dmesg for PCIe and ECC errors; " ACS "; " REPORT},
    {"landed after", "revocation does not hold here: " REPORT},
    {"did not fail after", "revocation does not hold here: " REPORT},
    {"MTU too large", "give both machines and the switches between them the same MTU"},
    {"has no RoCE v2 GID", "give the port's interface an IP address in this network namespace"},
    {"has no GID", "set verbs_gid_index to an index that show_gids lists, or to auto"},
    {"no rail reaches", FABRIC},
    {"no rail shares", FABRIC},
    {"cuModuleLoadData", PTX},
    {"cannot load the kernel", PTX},
    {"out of memory", "stop the programs that fill the GPU: the test needs about 1 GB of each"},
    {"busy or unavailable", "stop the program that has the GPU, or set nvidia-smi -c DEFAULT"},
    {"hangs", DRIVER},
    {"did not answer", DRIVER},
    {"did not end", DRIVER},
    {"was killed", "look in that machine's dmesg for the cause, such as a lack of memory"},
    {"is lost", "see whether haulway-info still runs there, and what it has printed. On a machine "
                "that is overloaded, raise the option timeout"},
    {"time ran out", "raise --seconds, or test fewer devices at a time"},
};

static const char *remedy_of(const struct check *check)
{
    for (size_t i = 0; i < COUNT(remedies); i++)
        if (strstr(noted(&check->found, "reason"), remedies[i].symptom))
            return remedies[i].remedy;
    return check->remedy ? check->remedy : DRIVER;
}

/* The library's reasons for the path, from that for the direct path or its engine on. */
static const char *why_not_direct(const struct check *check)
{
    const char *why = noted(&check->found, "why");

    return strstr(why, check->direct) ?: strstr(why, "verbs: ") ?: why;
}

/* Whether the library says that an option has ruled the direct path out. */
static bool is_unwanted(const struct check *check)
{
    const char *why = noted(&check->found, "why");
    const char *refusal = strstr(why, check->direct);

    return (refusal && starts(refusal + strlen(check->direct), ": the option ")) ||
           (starts(check->direct, "local/") && strstr(why, "has set notify=tcp"));
}

static const char *slow_remedy(const struct check *check, const struct ceiling *link)
{
    if (starts(noted(&check->found, "path"), "local/"))
        return starts(link->name, "PCIe")
                   ? "stop other work on the GPUs, and see nvidia-smi topo -m; " ACS
                   : "stop other work on the GPUs, and see nvidia-smi nvlink -e for errors";
    if (on_gpu(check->from->memory) || on_gpu(check->to->memory))
        return "if the rails alone are fast, see in nvidia-smi topo -m that the GPU and its NIC "
               "share a PCIe switch; " ACS;
    return "stop other traffic, and compare with ib_write_bw. Look at the port's error counters, "
           "the MTU, and on RoCE the switch's PFC and ECN for verbs_traffic_class";
}

static void judge_speed(struct check *check)
{
    struct facts *found = &check->found;
    double write = noted_figure(found, "write_gbyte_per_s");
    double read = noted_figure(found, "read_gbyte_per_s");

    if (starts(noted(found, "path"), "verbs/"))
        ceiling_note_peer_nics(check);

    struct ceiling link = ceiling_of(check);
    double percent = link.gbps ? 100 * (write < read ? write : read) / link.gbps : 0;

    note(found, "speed", "measured");
    if (!link.gbps || (percent > MOST_PERCENT && !check_is_within_a_gpu(check))) {
        note(found, "link", "unknown");
        return;
    }
    note(found, "link", "%s", link.name);
    note_figure(found, "link_gbyte_per_s", link.gbps);
    note(found, "percent_of_link", "%.0f", percent);
    if (link.is_in_reach)
        note(found, "speed", percent < LEAST_PERCENT ? "failed" : "passed");
    if (link.is_in_reach && percent < LEAST_PERCENT)
        check_end(check, "failed", slow_remedy(check, &link),
                  "%s reach only %.0f%% of the link's rate (%s)", write < read ? "writes" : "reads",
                  percent, link.name);
}

/* Gives each step that has no result one, and returns the first of them that was not reached. */
static const char *complete_steps(struct check *check)
{
    static const char *const steps[] = {"bytes", "ordering", "busy", "revocation", "speed"};
    bool has_gpu = on_gpu(check->from->memory) || on_gpu(check->to->memory);
    const char *first = NULL;

    for (size_t i = 0; i < COUNT(steps); i++) {
        bool applies = has_gpu || !same(steps[i], "busy");

        if (*noted(&check->found, steps[i]))
            continue;
        note(&check->found, steps[i], applies ? "not reached" : "skipped");
        first = !first && applies ? steps[i] : first;
    }
    return first;
}

static void judge(struct check *check)
{
    struct facts *found = &check->found;
    bool broke = *noted(found, "reason");
    bool falls_back = check->direct && *noted(found, "path") &&
                      !same(noted(found, "path"), check->direct) && !is_unwanted(check);

    if (broke && check->is_optional && check->stage == STAGE_CONNECT) {
        check_end(check, "skipped", check->remedy, "programs with these options do without it: %s",
                  noted(found, "reason"));
        return;
    }
    if (speed_best(found))
        judge_speed(check);

    const char *missing = complete_steps(check);

    if (!broke && falls_back)
        check_end(check, "failed", NULL, "it falls back from %s to %s: %s", check->direct,
                  noted(found, "path"), why_not_direct(check));
    else if (!*noted(found, "reason") && missing)
        check_end(check, "not reached", NULL, "the time ran out before the step %s", missing);
    else if (!*noted(found, "result"))
        note(found, "result", broke ? "failed" : "passed");
}

/* A transfer is spread over all rails, so one slow rail can hold the others up. */
static void compare_with_rails(const struct plan *plan, struct check *check)
{
    const struct check *slow = NULL, *fast = NULL;
    double gbps = speed_best(&check->found);
    char remedy[384];

    FOR_EACH_CHECK(at, plan, check->section) {
        double alone = speed_best(&at->found);

        if (!alone || !at->from || (!*at->from->rail && !*at->to->rail) ||
            !same(noted(&at->found, "path"), noted(&check->found, "path")))
            continue;
        slow = !slow || alone < speed_best(&slow->found) ? at : slow;
        fast = !fast || alone > speed_best(&fast->found) ? at : fast;
    }
    if (!gbps || !fast || *noted(&check->found, "reason") ||
        FAR_SLOWER * gbps > speed_best(&fast->found) ||
        FAR_SLOWER * speed_best(&slow->found) > speed_best(&fast->found))
        return;
    snprintf(remedy, sizeof(remedy),
             "the slow rail is \"%s\", with %.3g GB/s: mend it, or leave it out with the option "
             "devices at both ends",
             slow->item, speed_best(&slow->found));
    note(&check->found, "speed", "failed");
    if (!check->twin)
        note(&check->found, "advice", "%s", remedy);
    check_end(check, "failed", remedy, "all rails together reach %.3g GB/s, but \"%s\" alone %.3g",
              gbps, fast->item, speed_best(&fast->found));
}

static void publish(const struct check *check, struct facts *results)
{
    static const char *const keys[] = {"result",
                                       "works",
                                       "path",
                                       "small_path",
                                       "encryption",
                                       "why",
                                       "nics",
                                       "peer_nics",
                                       "bytes",
                                       "ordering",
                                       "busy",
                                       "revocation",
                                       "speed",
                                       "write_gbyte_per_s",
                                       "read_gbyte_per_s",
                                       "round_trip_us",
                                       "streams",
                                       "link",
                                       "link_gbyte_per_s",
                                       "percent_of_link",
                                       "limit",
                                       "advice",
                                       "reason",
                                       "remedy"};

    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *value = noted(&check->found, keys[i]);

        if (*value && (!same(keys[i], "why") || same(check->item, "auto")))
            facts_add(check->section, check->item, keys[i], value, results);
    }
}

void verdicts_add(const struct plan *plan, const char *section, struct facts *results)
{
    FOR_EACH_CHECK(at, plan, section) {
        if (!at->twin)
            continue;
        FOR_EACH_FACT(fact, &at->twin->found)
            if (!same(fact->key, "why") && !same(fact->key, "limit") && !same(fact->key, "advice"))
                note(&at->found, fact->key, "%s", fact->value);
        at->stage = at->twin->stage;
    }
    FOR_EACH_CHECK(at, plan, section) {
        if (at->from)
            judge(at);
        if (same(at->item, "auto") || at->twin)
            compare_with_rails(plan, at);
        note(&at->found, "works", speed_best(&at->found) ? "yes" : "no");
        if (*noted(&at->found, "reason") && !*noted(&at->found, "remedy") &&
            !same(noted(&at->found, "result"), "skipped"))
            note(&at->found, "remedy", "%s", remedy_of(at));
        publish(at, results);
    }
}
