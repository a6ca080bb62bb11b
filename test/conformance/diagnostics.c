/* Descriptions, metrics, logs and the table itself. */
#include "test/conformance/suite.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

T_CASE(report_table_and_versions)
{
    void *library = dlopen(t_config.library, RTLD_NOW | RTLD_NOLOAD);
    haul_get_api_fn get_api = library ? (haul_get_api_fn)dlsym(library, "haul_get_api") : NULL;

    if (!get_api)
        FAIL("%s", dlerror());
    CHECK(get_api(HAUL_ABI_VERSION) == haul);
    CHECK(!get_api(0) && !get_api(HAUL_ABI_VERSION + 1));
    CHECK_EQ(haul->size, sizeof(*haul));
    CHECK_EQ(haul->version, HAUL_ABI_VERSION);
    for (size_t at = offsetof(struct haul_api, release); at < sizeof(*haul); at += sizeof(void *)) {
        void *entry;

        memcpy(&entry, (const char *)haul + at, sizeof(entry));
        CHECK_THAT(entry, "the table has no entry at offset %zu", at);
    }
    dlclose(library);
}

T_CASE(report_status_names)
{
    CHECK_STR(haul->status_name(HAUL_OK), "HAUL_OK");
    CHECK_STR(haul->status_name(HAUL_PENDING), "HAUL_PENDING");
    CHECK_STR(haul->status_name(HAUL_EBUSY), "HAUL_EBUSY");
    CHECK_STR(haul->status_name(HAUL_EIO), "HAUL_EIO");
    for (int status = HAUL_EIO; status < 0; status++) {
        CHECK_HAS(haul->status_name(status), "HAUL_E");
        for (int other = HAUL_EIO; other < status; other++)
            CHECK(strcmp(haul->status_name(status), haul->status_name(other)) != 0);
    }
    CHECK(haul->status_name(INT32_MIN) && haul->status_name(INT32_MAX));
}

T_CASE(report_default_name)
{
    char host[128] = "", name[256];

    CHECK(!gethostname(host, sizeof(host) - 1));
    snprintf(name, sizeof(name), "%s:%d", host, (int)getpid());
    CHECK_STR(t_agent_info(t_agent(NULL, 0, NULL)).name, name);
}

static const char *description_of(haul_agent_t agent)
{
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);

    CHECK(stream);
    CHECK_OK(haul->describe(agent, append_fact, stream));
    fclose(stream);
    return t_defer(free, text);
}

T_CASE(report_describes_options_and_engines_but_no_key)
{
    const char *text = description_of(t_agent(NULL, 0, "spin=77us key=correct-horse"));

    CHECK_HAS(text, "option/spin/value=77us");
    CHECK_HAS(text, "engine/local/");
    CHECK_HAS(text, "engine/verbs/");
    CHECK_HAS(text, "engine/ucx/");
    CHECK(!strstr(text, "correct-horse"));
    CHECK_HAS(description_of(0), "option/timeout/");
}

T_ROLE(configured)
{
    CHECK_HAS(description_of(t_agent(NULL, 0, LOCAL_ONLY " spin=")), "option/spin/value=11us");
    CHECK_HAS(description_of(t_agent(NULL, 0, LOCAL_ONLY " spin=22us")), "option/spin/value=22us");
}

T_CASE(report_an_option_overrides_its_variable)
{
    t_join(t_spawn_with("configured", NULL, (const char *[]){"env", "HAULWAY_SPIN=11us", NULL}));
}

struct totals {
    uint64_t bytes, transfers, errors, latency;
};

/* The first of two totals sums the engines' counters, and the second those of the peer. */
static void add_metric(const struct haul_metric *metric, void *arg)
{
    struct totals *totals = (struct totals *)arg + !strcmp(metric->peer, "target");

    CHECK(metric->size >= sizeof(*metric));
    if (metric->rail[0])
        return;
    totals->bytes += strcmp(metric->name, "bytes") ? 0 : metric->value;
    totals->transfers += strcmp(metric->name, "transfers") ? 0 : metric->value;
    totals->errors += strcmp(metric->name, "errors") ? 0 : metric->value;
    totals->latency += strcmp(metric->name, "latency_ns") ? 0 : metric->value;
}

T_PAIR(report_metrics_count_transfers)
{
    struct t_link link = stalled_link(64 * KIB, 0, NULL);
    struct totals totals[2] = {{0}};
    haul_xfer_t xfer;

    if (!t_initiator)
        return;
    xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, 1000);
    CHECK_POSTED(haul->xfer_post(xfer, NULL));
    CHECK_OK(haul->xfer_cancel(xfer));
    t_thaw(t_other);
    CHECK_OK(t_run(xfer, NULL));
    t_move(&link, HAUL_READ, 0, 0, 60000);
    CHECK_OK(haul->metrics(link.agent, add_metric, totals));
    for (size_t i = 0; i < 2; i++) {
        t_context("summing by %s", i ? "peer" : "engine");
        CHECK_EQ(totals[i].bytes, 61000);
        CHECK_EQ(totals[i].transfers, 2);
        CHECK(totals[i].latency > 0);
    }
    CHECK_EQ(totals[1].errors, 1);
}

T_CASE(report_metrics_as_prometheus_text)
{
    struct t_buf *buf = t_buf(t_memory(), 64 * KIB, 1);
    haul_agent_t agent = t_agent("a\"b\\c", 0, NULL);
    size_t length = 0, small = 10;
    char *text;

    t_region(agent, buf);
    CHECK_OK(try_block(t_load(agent, t_export(agent, NULL)), HAUL_WRITE, buf->address,
                       buf->address + 32 * KIB, 12345));
    CHECK_OK(haul->metrics_text(agent, NULL, &length));
    CHECK_STATUS(haul->metrics_text(agent, t_alloc(small), &small), HAUL_ESPACE);
    CHECK(small > 10);
    length += KIB;
    text = memset(t_alloc(length), 'x', length);
    CHECK_OK(haul->metrics_text(agent, text, &length));
    CHECK_EQ(length, strlen(text) + 1);
    CHECK_HAS(text, "# TYPE haulway_");
    CHECK_HAS(text, "peer=\"a\\\"b\\\\c\"");
    CHECK_HAS(text, "} 12345\n");
}

static void count_line(int level, const char *line, void *count)
{
    CHECK(level >= HAUL_LOG_ERROR && level <= HAUL_LOG_DEBUG);
    CHECK(line[0] && !strchr(line, '\n'));
    ++*(atomic_int *)count;
}

T_CASE(report_log_lines_reach_the_callback)
{
    struct t_buf *buf = t_buf(t_memory(), 16, 0);
    atomic_int count = 0;
    haul_agent_t agent;

    CHECK_OK(haul->log_callback(count_line, &count));
    agent = t_agent(NULL, 0, "log_level=debug");
    t_region(agent, buf);
    CHECK_OK(try_block(t_load(agent, t_export(agent, NULL)), HAUL_WRITE, buf->address,
                       buf->address + 8, 8));
    t_cleanup();
    restore_log();
    CHECK(count > 0);
}

T_CASE(report_keeps_the_metrics_in_a_folder)
{
    char folder[] = "/tmp/haulway-test-XXXXXX";
    char path[128], line[128] = "";
    struct haul_option option = {"metrics_dir", folder};
    struct haul_agent_params params = {sizeof(params), .options = &option, .option_count = 1};
    haul_agent_t agent;

    CHECK_ERROR(haul->agent_create(&params, &agent), HAUL_EINVAL, "metrics_dir");
    CHECK(mkdtemp(folder));
    CHECK_OK(haul->agent_create(&params, &agent));
    snprintf(path, sizeof(path), "%s/haulway-%016" PRIx64 ".prom", folder, t_agent_info(agent).id);

    FILE *file = fopen(path, "re");

    CHECK(file && fgets(line, sizeof(line), file) && !fclose(file));
    CHECK_STR(line, "# TYPE haulway_engine_bytes_total counter\n");
    CHECK_OK(haul->agent_destroy(agent));
    CHECK(!remove(folder));
}
