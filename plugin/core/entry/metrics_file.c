/*
 * The option metrics_dir. A host such as NIXL gives its users no way to call metrics(), so a thread
 * keeps them in a file, in the form that the textfile collector of Prometheus's node exporter
 * reads.
 */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/sys.h"
#include "plugin/core/entry/report.h"

#define PERIOD HW_SECOND

static int get_text(struct hw_agent *agent, char **text)
{
    size_t length = 4 * HW_KIB;
    int status = HAUL_ESPACE;

    for (*text = NULL; status == HAUL_ESPACE; length *= 2) {
        free(*text);
        *text = malloc(length);
        status = *text ? hw_metrics_text(agent, *text, &length) : hw_no_memory("the counters");
    }
    return status;
}

/* By way of a draft, so that a reader never sees half a file. */
static int replace(const char *path, const char *text)
{
    char temporary[PATH_MAX + 8];

    snprintf(temporary, sizeof(temporary), "%s.new", path);

    FILE *file = fopen(temporary, "we");
    bool written = file && fputs(text, file) >= 0;

    if (file && !fclose(file) && written && !rename(temporary, path))
        return HAUL_OK;
    hw_set_error("option metrics_dir: cannot write %s: %m", path);
    unlink(temporary);
    return HAUL_ERESOURCE;
}

static int write_metrics(struct hw_agent *agent, const char *path)
{
    char *text;
    int status = get_text(agent, &text);

    if (!status)
        status = replace(path, text);
    free(text);
    return status;
}

static void *keep_writing(void *arg)
{
    struct hw_agent *agent = arg;
    struct hw_metrics_file *file = &agent->metrics_file;
    bool was_failing = false;

    for (;;) {
        hw_futex_wait(&file->stopping, 0, PERIOD);
        if (file->stopping)
            return NULL;

        bool failing = write_metrics(agent, file->path);

        if (failing && !was_failing)
            hw_log(HAUL_LOG_WARN, "%s", hw_error());
        was_failing = failing;
    }
}

static void remove_file(struct hw_metrics_file *file)
{
    unlink(file->path);
    free(file->path);
    file->path = NULL;
}

int hw_metrics_file_start(struct hw_agent *agent)
{
    struct hw_metrics_file *file = &agent->metrics_file;
    const char *given = hw_option_text(&agent->config.options, "metrics_dir");
    char folder[PATH_MAX];
    char *path;

    if (!given[0])
        return HAUL_OK;
    /* The program may change its working directory later. */
    if (!realpath(given, folder))
        return hw_fail(HAUL_EINVAL, "option metrics_dir: \"%s\": %m", given);
    if (asprintf(&path, "%s/haulway-%016" PRIx64 ".prom", folder, agent->self.contact.id) < 0)
        return hw_no_memory("the path of the metrics");
    file->path = path;

    int status = write_metrics(agent, path);

    if (!status)
        status = hw_thread_start(&file->thread, "haulway-metrics", keep_writing, agent);
    if (status)
        remove_file(file);
    return status;
}

void hw_metrics_file_stop(struct hw_agent *agent)
{
    struct hw_metrics_file *file = &agent->metrics_file;

    if (!file->path)
        return;
    file->stopping = 1;
    hw_futex_wake(&file->stopping);
    pthread_join(file->thread, NULL);
    remove_file(file);
}
