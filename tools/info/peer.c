/* Leads a test of two machines through its parts, and gives each its time. */
#include "tools/info/peer.h"

#include "tools/info/agents.h"
#include "tools/info/between.h"
#include "tools/info/budget.h"
#include "tools/info/host.h"
#include "tools/info/limit.h"
#include "tools/info/report.h"
#include "tools/info/schedule.h"
#include "tools/info/speed.h"
#include "tools/info/survey.h"
#include "tools/info/verdict.h"

#define PEER_SECTION "peer_host"
/* The server may start 5 s late, and then its name and region must be found. */
#define LINK_SECONDS 8
/* For a request and its answer to travel. */
#define TRAVEL_SECONDS 1.0

struct test {
    double end;
    struct client client;
    struct survey survey;
    struct facts far; /* the server's machine; empty if it has not answered */
    struct plan plan;
    struct facts peer_results;
};

static double before_end(const struct test *test, double deadline)
{
    return deadline < test->end ? deadline : test->end;
}

static void print_link(const struct facts *link, struct printer *printer)
{
    static const char *const keys[] = {"peer", "over", "encryption", "reason", "remedy"};
    /* The table has a column `link`, which is the hardware's. */
    const char *section = printer->json ? "link" : "connection";

    print_fact(section, "", "works", *noted(link, "reason") ? "no" : "yes", printer);
    for (size_t i = 0; i < COUNT(keys); i++)
        if (*noted(link, keys[i]))
            print_fact(section, "", keys[i], noted(link, keys[i]), printer);
    flush_output();
}

/* Both machines survey themselves and start their endpoints at the same time. */
static void prepare(struct test *test)
{
    double answered = deadline_of(SURVEY_SHARE + START_SHARE, test->end) + TRAVEL_SECONDS;
    const struct facts *link = &test->client.link;

    client_send(&test->client, "start", test_seconds);
    survey_await(&test->survey, deadline_of(SURVEY_SHARE, test->end));
    note(&test->survey.machine, "link_address", "%s", noted(link, "own_address"));
    host_plan(&test->plan, &test->survey.machine, false);
    plan_start(&test->plan, deadline_of(START_SHARE, test->end));
    if (client_await(&test->client, before_end(test, answered), &test->far))
        note(&test->far, "link_address", "%s", noted(link, "server_address"));
}

static bool is_one_machine(const struct test *test)
{
    const char *boot = noted(&test->far, "boot_id");

    return *boot && same(boot, noted(&test->survey.machine, "boot_id"));
}

/* Two hosts check themselves at the same time. Two ends on one machine take turns. */
static void check_hosts(struct test *test)
{
    bool take_turns = is_one_machine(test);
    double seconds = HOST_SHARE * (test->end - now()) / (take_turns ? 2 : 1);
    struct facts answer = {0};

    if (take_turns)
        schedule_run(&test->plan, HOST_SECTION, now() + seconds);

    double deadline = now() + seconds;

    client_send(&test->client, "host", seconds);
    if (!take_turns)
        schedule_run(&test->plan, HOST_SECTION, deadline);
    client_await(&test->client, before_end(test, deadline + TRAVEL_SECONDS), &answer);
    FOR_EACH_FACT(at, &answer)
        facts_add(PEER_SECTION, at->item, at->key, at->value, &test->peer_results);
    facts_free(&answer);
}

static void check_between(struct test *test)
{
    const struct machines machines = {&test->survey.machine, &test->far, test->client.address,
                                      same(noted(&test->client.link, "over"), "shared memory")};
    struct check *automatic = between_plan(&test->plan, &machines);

    plan_start(&test->plan, deadline_of(START_SHARE, test->end));
    schedule_run(&test->plan, BETWEEN_SECTION, test->end);
    if (speed_best(&automatic->found))
        limit_find(automatic, &test->client, test->end);
}

static void explain_loss(struct test *test, const char *section, const char *item,
                         const char *result)
{
    const struct facts *link = &test->client.link;

    check_end(plan_check(&test->plan, (struct check){section}, "%s", item), result,
              noted(link, "remedy"), "%s", noted(link, "reason"));
}

static void run(struct test *test, struct facts *results)
{
    prepare(test);
    check_hosts(test);
    if (*noted(&test->client.link, "reason")) {
        explain_loss(test, BETWEEN_SECTION, "auto", "failed");
        explain_loss(test, BETWEEN_SECTION, "engines, rails and GPUs", "not reached");
        explain_loss(test, PEER_SECTION, "all checks", "not reached");
    } else {
        check_between(test);
    }
    verdicts_add(&test->plan, BETWEEN_SECTION, results);
    verdicts_add(&test->plan, HOST_SECTION, results);
    verdicts_add(&test->plan, PEER_SECTION, results);
    facts_append(results, &test->peer_results);
}

bool test_peer(const char *address, struct printer *printer)
{
    double start = now();
    struct test test = {start + test_seconds - LAST_SECONDS};
    struct facts results = {0};

    option_follow(address);
    survey_start(&test.survey, deadline_of(ANSWER_SHARE, test.end));

    bool linked = client_open(&test.client, address, before_end(&test, now() + LINK_SECONDS));

    print_link(&test.client.link, printer);
    if (linked)
        run(&test, &results);

    bool one_machine = is_one_machine(&test);

    plan_close(&test.plan);
    client_close(&test.client);
    survey_close(&test.survey);
    facts_free(&test.far);
    facts_free(&test.peer_results);
    return report(printer, &results, start, one_machine);
}
