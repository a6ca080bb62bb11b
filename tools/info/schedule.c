/*
 * Orders each stage of the checks from their initiators, and gives up on those that hang.
 *
 * All checks connect at once, so that dead rails cost one timeout together. Checks that share no
 * endpoint verify at once. Speeds are measured one at a time, in equal shares of the time left.
 */
#include "tools/info/schedule.h"

#include <poll.h>
#include <stdlib.h>

#include "tools/info/budget.h"

/* The share of the section's time after which each stage starts nothing more. */
static const double last_starts[STAGE_COUNT] = {0.6, 0.8, 0.95};
/* Of its share, a measurement gets this much. The rest is for filling and comparing. */
#define MEASURING 0.6

struct run {
    const struct plan *plan;
    const char *section;
    enum stage stage;
    double last_start;
    double end;
};

static bool waits(const struct run *run, const struct check *check)
{
    return !check->is_over && !check->runs && check->stage == run->stage;
}

static void set_running(struct check *check, bool runs)
{
    check->runs = check->from->is_busy = runs;
    if (check->stage != STAGE_CONNECT)
        check->to->is_busy = runs;
}

static double measuring_seconds(const struct run *run)
{
    unsigned left = 0;

    FOR_EACH_CHECK(at, run->plan, run->section)
        left += waits(run, at);
    return MEASURING * (run->end - now()) / (left ? left : 1);
}

static void start(const struct run *run, struct check *check)
{
    static const char *const names[STAGE_COUNT] = {"connect", "verify", "speed"};
    double seconds = run->stage == STAGE_SPEED ? measuring_seconds(run) : 0;
    struct facts order = {0};

    note(&order, "stage", "%s", names[run->stage]);
    note_number(&order, "check", check->number);
    if (run->stage == STAGE_CONNECT) {
        facts_append(&order, &check->to->state);
        note_number(&order, "flags", check->flags);
    } else if (run->stage == STAGE_VERIFY) {
        note(&order, "interface", "%s", check->interface ?: "");
        if (on_gpu(check->from->memory) || on_gpu(check->to->memory))
            note(&order, "busy", "yes");
    } else {
        note_figure(&order, "seconds", seconds);
        if (check_is_within_a_gpu(check))
            note(&order, "device_copy", "yes");
    }
    worker_send(&check->from->worker, &order);
    check->deadline = deadline_of(HUNG_SHARE + seconds / test_seconds, run->end);
    set_running(check, true);
}

/* The first check that needs a broken endpoint fails. The others could only repeat that. */
static bool end_if_broken(struct check *check, struct endpoint *endpoint)
{
    const char *reason = noted(&endpoint->state, "reason");

    if (!*reason)
        return false;
    check_end(check, endpoint->is_blamed ? "not reached" : "failed", NULL, "%s: %s", endpoint->name,
              reason);
    endpoint->is_blamed = true;
    return true;
}

/* Returns how many checks run. */
static size_t start_what_can(const struct run *run)
{
    size_t running = 0;

    FOR_EACH_CHECK(at, run->plan, run->section)
        running += at->runs;
    FOR_EACH_CHECK(at, run->plan, run->section) {
        if (!waits(run, at) || end_if_broken(at, at->from) || end_if_broken(at, at->to) ||
            now() > run->last_start || at->from->is_busy ||
            (run->stage != STAGE_CONNECT && at->to->is_busy) ||
            (run->stage == STAGE_SPEED && running))
            continue;
        start(run, at);
        running++;
    }
    return running;
}

static void give_up(struct check *check, struct endpoint *endpoint, const char *reason)
{
    endpoint_give_up(endpoint, reason);
    endpoint->is_blamed = true;
    check->is_over = true;
}

static void take_report(const struct run *run, struct check *check)
{
    struct facts report = {0};
    enum reception reception = worker_receive(&check->from->worker, 0, &report);
    const char *reason = noted(&report, "reason");

    FOR_EACH_FACT(at, &report)
        note(&check->found, at->key, "%s", at->value);
    if (reception == RECEIVED && !*noted(&report, "done")) {
        check->deadline = deadline_of(HUNG_SHARE, run->end);
    } else if (reception == RECEIVED) {
        set_running(check, false);
        check->is_over = *reason;
        check->stage += !*reason;
        if (*noted(&report, "silent") && run->stage != STAGE_CONNECT)
            give_up(check, check->to, reason);
        if (*noted(&report, "stuck"))
            give_up(check, check->from, reason);
    } else if (reception == ENDED) {
        set_running(check, false);
        give_up(check, check->from, reason);
    } else if (now() >= check->deadline) {
        bool hangs = check->deadline < run->end;

        set_running(check, false);
        if (hangs)
            check_end(check, "failed", NULL, "%s: its process hangs", check->from->name);
        give_up(check, check->from, hangs ? "its process hangs" : "the time ran out");
    }
    facts_free(&report);
}

static void await_reports(const struct run *run, size_t running)
{
    struct pollfd *watched = allocate(running, sizeof(*watched));
    double deadline = run->end;
    size_t count = 0;

    FOR_EACH_CHECK(at, run->plan, run->section) {
        if (at->runs) {
            watched[count++] = (struct pollfd){at->from->worker.fd, POLLIN};
            deadline = at->deadline < deadline ? at->deadline : deadline;
        }
    }
    poll(watched, count, milliseconds_until(deadline));
    free(watched);
    FOR_EACH_CHECK(at, run->plan, run->section)
        if (at->runs)
            take_report(run, at);
}

/* An engine that `auto` has taken is not tested twice, since a long path takes seconds. */
static void find_twins(const struct run *run)
{
    const struct check *automatic = NULL;

    FOR_EACH_CHECK(at, run->plan, run->section) {
        if (at->is_over || at->stage != STAGE_VERIFY)
            continue;
        if (same(at->item, "auto"))
            automatic = at;
        else if (automatic && at->from->engine && !*at->from->rail && at->to == automatic->to &&
                 same(noted(&at->found, "path"), noted(&automatic->found, "path")))
            at->twin = automatic;
        at->is_over = at->twin;
    }
}

void schedule_run(const struct plan *plan, const char *section, double end)
{
    double beginning = now();

    for (enum stage stage = 0; stage < STAGE_COUNT; stage++) {
        const struct run run = {plan, section, stage,
                                beginning + last_starts[stage] * (end - beginning), end};

        for (size_t running; (running = start_what_can(&run));)
            await_reports(&run, running);
        if (stage == STAGE_CONNECT)
            find_twins(&run);
    }
}
