/* Chooses the checks between two machines, and says why others cannot be made. */
#include "tools/info/between.h"

#include <string.h>

#include "tools/info/client.h"
#include "tools/info/survey.h"

/* Each takes a process. */
#define MAX_RAILS 64
#define RDMA_PATH "verbs/rdma"
#define LEAVE_OUT "if it is not meant to be used, leave it out with the option devices"

struct planner {
    struct plan *plan;
    const struct machines *machines;
    struct check model; /* to the server's first agent */
    bool has_rdma;      /* at both ends */
};

static const struct engine {
    const char *name;
    const char *remedy; /* for when it starts at both ends, and does not reach the peer */
} local = {"local", "run both in one network namespace, with notify=auto"},
  verbs = {"verbs", "each machine needs an active port that the other's reaches, with the same MTU "
                    "and a GID of the same kind: compare the nic sections of haulway-info"},
  ucx = {"ucx",
         "over TCP, set engine=ucx on both, set "
         "UCX_TCP_PORT_RANGE and open it both ways; or use engine=auto, which needs none of it"},
  tcp = {"tcp", "each interface in devices needs a route to the other machine, and the server's "
                "ports in bind must be open"};

static struct check *add_known(const struct planner *planner, const char *item)
{
    return plan_check(planner->plan, (struct check){BETWEEN_SECTION}, "%s", item);
}

/* Adds what stands for one of the server's endpoints here. */
static struct endpoint *far_endpoint(const struct planner *planner, struct endpoint model,
                                     const char *name)
{
    FOR_EACH_FACT(at, planner->machines->far)
        if (same(at->section, "endpoint") && same(at->item, name) && !same(at->key, "address"))
            note(&model.state, at->key, "%s", at->value);
    if (!*noted(&model.state, "blob") && !*noted(&model.state, "reason"))
        note(&model.state, "reason", "the server did not start it");
    return plan_endpoint(planner->plan, model, "the peer's %s", name);
}

static struct check *add(const struct planner *planner, struct check model, const char *item)
{
    struct check *check = plan_check(planner->plan, model, "%s", item);
    const char *no_port = noted(&check->to->state, "no_port");

    if (*no_port && !planner->machines->share_memory)
        check_end(check, "not reached",
                  "the server needs a port for each GPU and rail: give it a range such as "
                  "--option bind=:7000-7099, and open that",
                  "%s", no_port);
    return check;
}

/* Adds a check with an initiator of its own, which has only that engine, and only that rail. */
static struct check *add_alone(const struct planner *planner, const struct engine *engine,
                               const char *rail, struct endpoint *to, const char *item)
{
    struct endpoint from = {.engine = engine->name};
    struct check model = planner->model;

    snprintf(from.rail, sizeof(from.rail), "%s", rail);
    model.from = plan_endpoint(planner->plan, from, "%s", item);
    model.to = to;
    model.remedy = engine->remedy;
    model.direct = engine == &verbs ? RDMA_PATH : NULL;
    if (engine == &tcp && *rail)
        model.interface = *to->rail ? to->rail : model.from->rail;
    return add(planner, model, item);
}

/* A port that is down looks the same whether its cable has failed or it never had one. */
static void explain_unused_port(struct check *check, const struct facts *machine,
                                const struct fact *port)
{
    const char *unused = facts_get(machine, "nic", port->item, "not_used");

    if (same(port->value, "down"))
        check_end(
            check, "failed",
            "check its cable and switch port, and on InfiniBand the subnet manager; " LEAVE_OUT,
            "the port %s is down", port->item);
    else if (strstr(unused, "beside a NIC of"))
        check_end(check, "skipped", NULL, "%s", unused);
    else
        check_end(check, "failed", "see the port in ibv_devinfo and show_gids; " LEAVE_OUT, "%s",
                  *unused ? unused : port->value);
}

/*
 * Without one interface of its own, the initiator would spread its streams over all of them. So it
 * takes the one that the kernel routes through.
 */
static void plan_peers_interface(const struct planner *planner, struct endpoint rail,
                                 const char *item)
{
    const struct facts *near = planner->machines->near;
    const char *address = facts_get(planner->machines->far, "interface", rail.rail, "address");
    const char *own = NULL;
    struct facts route = {0};
    char target[96];

    snprintf(target, sizeof(target), "%s:1", address);
    note_addresses(&route, target);
    FOR_EACH_FACT(at, near)
        if (same(at->section, "interface") && same(at->value, noted(&route, "own_address")))
            own = at->item;
    if (!own)
        check_end(add_known(planner, item), "failed", "add a route to it; " LEAVE_OUT,
                  "no interface of this machine has a route to %s", address);
    else if (machine_names_interfaces(near) && !*facts_get(near, "interface", own, "named"))
        check_end(add_known(planner, item), "skipped", NULL,
                  "the route to it is through %s, which the option devices leaves out", own);
    else
        add_alone(planner, &tcp, own, far_endpoint(planner, rail, rail.rail), item);
    facts_free(&route);
}

static void plan_rails(const struct planner *planner, const struct engine *engine, bool of_peer)
{
    const struct facts *machine = of_peer ? planner->machines->far : planner->machines->near;
    unsigned started = 0;

    FOR_EACH_FACT(at, machine) {
        bool in_use = same(machine_rail(machine, at) ?: "", engine->name);
        struct endpoint rail = {0};
        char item[sizeof(planner->model.item)];

        snprintf(item, sizeof(item), "%s %s %s", engine->name, of_peer ? "to peer's" : "on",
                 at->item);
        snprintf(rail.rail, sizeof(rail.rail), "%s", at->item);
        if (in_use && started++ >= MAX_RAILS)
            check_end(add_known(planner, item), "not reached", "test fewer devices at a time",
                      "a test takes %d rails of a machine at most", MAX_RAILS);
        else if (in_use && same(facts_get(machine, at->section, at->item, "state"), "down"))
            check_end(add_known(planner, item), "failed",
                      "see ip link there, and check its cable; " LEAVE_OUT,
                      "the interface %s is down", at->item);
        else if (in_use && of_peer && engine == &tcp)
            plan_peers_interface(planner, rail, item);
        else if (in_use && of_peer)
            add_alone(planner, engine, "", far_endpoint(planner, rail, at->item), item);
        else if (in_use)
            add_alone(planner, engine, at->item, planner->model.to, item);
        else if (engine == &verbs && same(at->section, "nic") && same(at->key, "state"))
            explain_unused_port(add_known(planner, item), machine, at);
    }
}

/* Returns false if both machines have the engine. RDMA ports that it cannot use are a fault. */
static bool explain_absence(const struct planner *planner, const struct engine *engine)
{
    const struct machines *machines = planner->machines;
    bool here = machine_lacks(machines->near, engine->name);
    const struct facts *machine = here ? machines->near : machines->far;
    bool is_fault = engine == &verbs && planner->has_rdma;

    if (!machine_lacks(machine, engine->name))
        return false;
    check_end(add_known(planner, engine->name), is_fault ? "failed" : "skipped",
              is_fault
                  ? "install libibverbs1 and ibverbs-providers, give a container "
                    "/dev/infiniband, and see that ibv_devinfo shows an active port with a GID. "
                    "To use TCP, set engine=local,tcp"
                  : facts_get(machine, "engine", engine->name, "remedy"),
              "%s%s%s", here ? "" : "at the peer, ",
              is_fault ? "there are RDMA ports, but Haulway cannot use them: " : "",
              facts_get(machine, "engine", engine->name, "reason"));
    return true;
}

static void plan_engine(const struct planner *planner, const struct engine *engine)
{
    if (explain_absence(planner, engine))
        return;
    /* `auto` takes UCX only where verbs has failed, which is a finding of its own. */
    add_alone(planner, engine, "", planner->model.to, engine->name)->is_optional =
        engine == &ucx && !strcasestr(noted(planner->machines->near, "engines"), "ucx");
    plan_rails(planner, engine, false);
    plan_rails(planner, engine, true);
}

static void explain_no_gpudirect(const struct planner *planner, bool has_gpu)
{
    const struct machines *machines = planner->machines;
    bool here = !machine_has_rdma(machines->near), there = !machine_has_rdma(machines->far);

    check_end(add_known(planner, "gpudirect"), "skipped", NULL, "%s",
              !has_gpu        ? "neither machine has a GPU"
              : here && there ? "neither machine has an RDMA port in use"
              : here          ? "this machine has no RDMA port in use"
                              : "the peer has no RDMA port in use");
}

/* Each GPU meets the other machine's of the same number. If that has none, its host memory. */
static void plan_gpus(const struct planner *planner, struct endpoint *host_memory)
{
    const struct machines *machines = planner->machines;
    int near = machine_gpus(machines->near), far = machine_gpus(machines->far);
    struct endpoint *targets[MAX_GPUS] = {planner->model.to};
    struct check model = planner->model;
    char text[sizeof(model.item)];

    if (planner->has_rdma) {
        model.flags = HAUL_XFER_NETWORK;
        model.direct = RDMA_PATH;
    }
    model.remedy =
        "see the checks of the engines and rails; the server's ports in bind must be open";
    for (int i = 0; i < far; i++) {
        snprintf(text, sizeof(text), "gpu %d", i);
        targets[i] =
            far_endpoint(planner, (struct endpoint){.memory = MEMORY_CUDA, .gpu = i}, text);
    }
    for (int i = 0; i < near || i < far; i++) {
        model.from = near ? plan_gpu(planner->plan, i % near) : host_memory;
        model.to = targets[far ? i % far : 0];
        snprintf(text, sizeof(text), "%.40s to %.80s", near ? model.from->name : "host memory",
                 model.to->name + strlen("the "));
        add(planner, model, text);
    }
    if (!near != !far && !*noted(near ? machines->far : machines->near, "gpus_chosen"))
        check_end(add_known(planner, "gpus at both ends"), "failed",
                  "see whether nvidia-smi works on the machine without. If it is meant to have "
                  "none, set CUDA_VISIBLE_DEVICES to an empty string there",
                  near ? "this machine has a GPU, and the peer has none"
                       : "the peer has a GPU, and this machine has none");
    if (!planner->has_rdma || near + far == 0)
        explain_no_gpudirect(planner, near + far);
}

static bool both_have(const struct machines *machines, const struct engine *engine)
{
    return !machine_lacks(machines->near, engine->name) &&
           !machine_lacks(machines->far, engine->name);
}

struct check *between_plan(struct plan *plan, const struct machines *machines)
{
    struct planner planner = {plan,
                              machines,
                              {BETWEEN_SECTION, .near = machines->near, .far = machines->far},
                              machine_has_rdma(machines->near) && machine_has_rdma(machines->far)};

    planner.model.to = plan_endpoint(plan, (struct endpoint){0}, "the peer's host memory");
    note(&planner.model.to->state, "address", "%s", machines->address);

    struct check *automatic = plan_check(plan, planner.model, "auto");

    automatic->from = plan_endpoint(plan, (struct endpoint){0}, "auto");
    automatic->remedy =
        both_have(machines, &tcp) || both_have(machines, &verbs) || both_have(machines, &ucx)
            ? "see the check of each engine"
            : "the two have no engine in common that crosses a network: unset HAULWAY_ENGINE at "
              "both ends, or add tcp to it";
    automatic->direct = planner.has_rdma && !machines->share_memory ? RDMA_PATH : NULL;
    if (machines->share_memory)
        plan_engine(&planner, &local);
    plan_engine(&planner, &verbs);
    plan_engine(&planner, &ucx);
    plan_engine(&planner, &tcp);
    plan_gpus(&planner, automatic->from);
    return automatic;
}
