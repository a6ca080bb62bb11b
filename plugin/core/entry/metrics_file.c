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
#include "plugin/base/workqueue.h"
#include "plugin/core/entry/report.h"

#define PERIOD HW_SECOND

struct hw_metrics_file {
    struct hw_agent *agent;
    pthread_mutex_t lock;
    struct hw_workqueue queue;
    struct hw_work work;
    bool was_failing;
    char path[PATH_MAX + 32];
};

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

/* By way of a temporary file, so that a reader never sees half a file. */
static int replace(const char *path, const char *text)
{
    char temporary[PATH_MAX + 40];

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

static void rewrite(struct hw_workqueue *queue, struct hw_work *work)
{
    struct hw_metrics_file *file = HW_CONTAINER(work, struct hw_metrics_file, work);

    if (queue->stopping)
        return;
    pthread_mutex_unlock(&file->lock);

    bool failing = write_metrics(file->agent, file->path);

    if (failing && !file->was_failing)
        hw_log(HAUL_LOG_WARN, "%s", hw_error());
    file->was_failing = failing;
    pthread_mutex_lock(&file->lock);
    hw_work_add_after(queue, work, PERIOD);
}

int hw_metrics_file_start(struct hw_agent *agent)
{
    const char *given = hw_option_text(&agent->config.options, "metrics_dir");
    char folder[PATH_MAX];

    if (!given[0])
        return HAUL_OK;
    /* The program may change its working directory later. */
    if (!realpath(given, folder))
        return hw_fail(HAUL_EINVAL, "option metrics_dir: \"%s\": %m", given);

    struct hw_metrics_file *file = agent->metrics_file = malloc(sizeof(*file));

    if (!file)
        return hw_no_memory("the file of the metrics");
    *file = (struct hw_metrics_file){agent, PTHREAD_MUTEX_INITIALIZER, .work = {rewrite}};
    hw_workqueue_init(&file->queue, &file->lock, "haulway-metrics", 1);
    snprintf(file->path, sizeof(file->path), "%s/haulway-%016" PRIx64 ".prom", folder,
             agent->self.contact.id);

    int status = write_metrics(agent, file->path);

    pthread_mutex_lock(&file->lock);
    hw_work_add_after(&file->queue, &file->work, PERIOD);
    if (!status)
        status = hw_workqueue_wake(&file->queue, 1);
    pthread_mutex_unlock(&file->lock);
    return status;
}

void hw_metrics_file_stop(struct hw_agent *agent)
{
    struct hw_metrics_file *file = agent->metrics_file;

    if (!file)
        return;
    hw_workqueue_stop(&file->queue);
    unlink(file->path);
    free(file);
}
