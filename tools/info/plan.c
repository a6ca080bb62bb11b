/* Keeps the lists of endpoints and checks. */
#include "tools/info/plan.h"

#include <stdarg.h>
#include <stdlib.h>

struct endpoint *plan_endpoint(struct plan *plan, struct endpoint model, const char *format, ...)
{
    struct endpoint **end = &plan->endpoints;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(model.name, sizeof(model.name), format, arguments);
    va_end(arguments);
    while (*end)
        end = &(*end)->next;
    *end = allocate(1, sizeof(**end));
    **end = model;
    return *end;
}

struct endpoint *plan_gpu(const struct plan *plan, int gpu)
{
    struct endpoint *at = plan->endpoints;

    while (!on_gpu(at->memory) || at->gpu != gpu)
        at = at->next;
    return at;
}

void plan_start(const struct plan *plan, double deadline)
{
    for (struct endpoint *at = plan->endpoints; at; at = at->next)
        if (!at->state.count)
            endpoint_start(at);
    for (struct endpoint *at = plan->endpoints; at; at = at->next)
        if (!at->state.count)
            endpoint_await(at, deadline);
}

struct check *plan_check(struct plan *plan, struct check model, const char *format, ...)
{
    struct check **end = &plan->checks;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(model.item, sizeof(model.item), format, arguments);
    va_end(arguments);
    model.number = plan->check_count++;
    while (*end)
        end = &(*end)->next;
    *end = allocate(1, sizeof(**end));
    **end = model;
    return *end;
}

void check_end(struct check *check, const char *result, const char *remedy, const char *format, ...)
{
    char reason[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    note(&check->found, "result", "%s", result);
    note(&check->found, "reason", "%s", reason);
    if (remedy)
        note(&check->found, "remedy", "%s", remedy);
    check->is_over = true;
}

const char *gpu_fact(const struct facts *machine, const struct endpoint *endpoint, const char *key)
{
    char item[16];

    snprintf(item, sizeof(item), "%d", endpoint->gpu);
    return on_gpu(endpoint->memory) ? facts_get(machine, "gpu", item, key) : "";
}

bool check_is_within_a_gpu(const struct check *check)
{
    const char *address = gpu_fact(check->near, check->from, "pci");

    return starts(noted(&check->found, "path"), "local/") && *address &&
           same(address, gpu_fact(check->far, check->to, "pci"));
}

void plan_close(struct plan *plan)
{
    for (struct endpoint *at; (at = plan->endpoints); free(at)) {
        plan->endpoints = at->next;
        worker_stop(&at->worker);
        facts_free(&at->state);
    }
    for (struct check *at; (at = plan->checks); free(at)) {
        plan->checks = at->next;
        facts_free(&at->found);
    }
}
