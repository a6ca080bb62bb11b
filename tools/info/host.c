/* Chooses the checks within a host, and runs them for --local. */
#include "tools/info/host.h"

#include <string.h>

#include "tools/info/agents.h"
#include "tools/info/budget.h"
#include "tools/info/report.h"
#include "tools/info/schedule.h"
#include "tools/info/survey.h"
#include "tools/info/verdict.h"

#define NO_GPUS "To do without GPUs, set CUDA_VISIBLE_DEVICES to an empty string"
#define NO_RDMA "To do without RDMA, set HAULWAY_ENGINE=local,tcp"

static struct check *add_known(struct plan *plan, const char *item)
{
    return plan_check(plan, (struct check){HOST_SECTION}, "%s", item);
}

/* A driver that is there and does not start is a fault. No driver, a stub or no device is not. */
static void explain_no_gpu(struct plan *plan, const struct facts *machine)
{
    const char *reason = facts_get(machine, "gpu", "cuda", "reason");
    struct check *check = add_known(plan, "gpu");

    if (starts(reason, "cuInit") && !strstr(reason, "(CUDA error 100)") &&
        !strstr(reason, "(CUDA error 34)"))
        check_end(check, "failed",
                  "see whether nvidia-smi works, and on NVSwitch that nvidia-fabricmanager runs",
                  "%s", reason);
    else if (*noted(machine, "given_gpu") && !*noted(machine, "gpus_chosen"))
        check_end(check, "failed", "install the libcuda.so.1 of the running driver. " NO_GPUS,
                  "there is an NVIDIA GPU, but Haulway cannot use it: %s", reason);
    else
        check_end(check, "skipped", NULL, "no GPU: %s", *reason ? reason : "CUDA lists none");
}

/* Hardware fails if it is named and absent, or present and without its software. */
static void explain_unusable(struct plan *plan, const struct facts *machine)
{
    const char *missing = facts_get(machine, "interface", "", "missing");
    const char *no_verbs = facts_get(machine, "engine", "verbs", "reason");
    const char *devices = noted(machine, "devices");
    bool takes_any_nic = !starts(no_verbs, "the option engine") &&
                         (!*devices || *devices == '^' || same(devices, "all"));

    if (*missing)
        check_end(add_known(plan, "devices"), "failed",
                  "correct HAULWAY_DEVICES, or bring the device up: ibv_devices and ip address "
                  "list those that exist",
                  "the option devices names %s, but there is no such RDMA device, or interface "
                  "with an address",
                  missing);
    if (*noted(machine, "driverless_gpu") && !*noted(machine, "gpus_chosen"))
        check_end(add_known(plan, "gpu driver"), "failed",
                  "install NVIDIA's driver, and see that nvidia-smi lists the GPU. " NO_GPUS,
                  "the GPU at PCI address %s does not have NVIDIA's driver",
                  noted(machine, "driverless_gpu"));
    if (takes_any_nic && *noted(machine, "driverless_nic"))
        check_end(add_known(plan, "rdma driver"), "failed",
                  "load it, as with modprobe mlx5_ib. " NO_RDMA,
                  "the NIC at PCI address %s has no RDMA driver", noted(machine, "driverless_nic"));
    else if (*noted(machine, "given_nic") && machine_has_rdma(machine) && *no_verbs &&
             !machine_names_interfaces(machine))
        check_end(add_known(plan, "rdma driver"), "failed",
                  "install libibverbs1 and ibverbs-providers, and see that ibv_devinfo shows an "
                  "active port. " NO_RDMA,
                  "there is an RDMA NIC, but Haulway cannot use it: %s", no_verbs);
}

static void plan_gpus(struct plan *plan, struct check model, struct endpoint *shared, bool serves)
{
    int count = machine_gpus(model.near);
    struct endpoint gpu = {.memory = MEMORY_CUDA, .is_public = serves};

    model.direct = machine_lacks(model.near, "local") ? NULL : "local/cuda-ipc";
    for (gpu.gpu = 0; gpu.gpu < count; gpu.gpu++)
        plan_endpoint(plan, gpu, "gpu %d", gpu.gpu);
    for (int from = 0; from < count; from++) {
        model.from = plan_gpu(plan, from);
        for (int to = 0; to < count; to++) {
            if (to == from && count > 1)
                continue;
            model.to = to != from ? plan_gpu(plan, to)
                                  : plan_endpoint(plan, (struct endpoint){.memory = MEMORY_CUDA},
                                                  "the second process on gpu 0");
            plan_check(plan, model, "gpu %d to gpu %d", from, to);
        }
        model.to = shared;
        plan_check(plan, model, "gpu %d to host memory", from);
    }
    if (count == 1)
        check_end(add_known(plan, "gpu pairs"), "skipped", NULL, "there is only one GPU");
}

void host_plan(struct plan *plan, const struct facts *machine, bool serves)
{
    struct check model = {HOST_SECTION, .near = machine, .far = machine};

    model.from = plan_endpoint(plan, (struct endpoint){.memory = MEMORY_SHARED}, "shared memory");
    model.to = plan_endpoint(plan, (struct endpoint){.memory = MEMORY_HOST}, "host memory");
    plan_check(plan, model, "host memory");
    plan_gpus(plan, model, model.from, serves);
    if (*noted(machine, "reason"))
        check_end(add_known(plan, "drivers"), "failed", NULL, "%s", noted(machine, "reason"));
    else if (!machine_gpus(machine))
        explain_no_gpu(plan, machine);
    explain_unusable(plan, machine);
}

bool test_host(struct printer *printer)
{
    double start = now(), end = start + test_seconds - LAST_SECONDS;
    double surveyed = deadline_of(SURVEY_SHARE, end);
    struct survey survey = {0};
    struct plan plan = {0};
    struct facts results = {0};

    option_follow("localhost:");
    survey_start(&survey, surveyed);
    survey_await(&survey, surveyed);
    host_plan(&plan, &survey.machine, false);
    plan_start(&plan, deadline_of(START_SHARE, end));
    schedule_run(&plan, HOST_SECTION, end);
    verdicts_add(&plan, HOST_SECTION, &results);
    plan_close(&plan);
    survey_close(&survey);
    return report(printer, &results, start, false);
}
