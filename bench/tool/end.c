/* What both ends do for each shape: a registered pool, and the exchange of blobs. */
#include "bench/tool/end.h"

#include <stdlib.h>
#include <string.h>

struct layout job_layout(const struct job *job, bool target)
{
    return layout_open(job->shape.blocks, job->shape.bytes, job->layers, target ? 2 : 1);
}

bool end_is_source(const struct end *end)
{
    return end->target == (end->job.op == HAUL_READ);
}

static void open_memory(struct end *end)
{
    static const uint64_t zero;

    end->layout = job_layout(&end->job, end->target);
    end->pool = pool_open(end->job.memory, end->job.gpu, layout_size(&end->layout) + sizeof(zero));
    content_fill(&end->pool, &end->layout, end_is_source(end) ? CONTENT_FIRST : CONTENT_BLANK);

    char *counter = end->pool.base + layout_size(&end->layout);
    struct haul_region_params params = {
        .size = sizeof(params), .address = end->pool.base, .length = end->pool.size};

    if (on_gpu(end->pool.memory))
        cuda_copy(end->pool.gpu, counter, &zero, sizeof(zero));
    else
        memcpy(counter, &zero, sizeof(zero));
    must(haul->region_register(end->agent, &params, &end->region), "register the pool");
}

void send_blob(int control, haul_agent_t agent, const struct haul_blob_params *params)
{
    size_t length = 0;

    must(haul->blob_export(agent, params, NULL, &length), "size the blob");
    void *blob = allocate(length, 1);

    must(haul->blob_export(agent, params, blob, &length), "export the blob");
    control_put_bytes(control, blob, length);
    free(blob);
}

static void put_blob(const struct end *end)
{
    struct haul_blob_params params = {.size = sizeof(params),
                                      .flags = HAUL_BLOB_SELECT,
                                      .regions = &end->region,
                                      .region_count = end->region != 0};

    send_blob(end->control, end->agent, &params);
    control_put(end->control, (uintptr_t)end->pool.base);
}

static void get_blob(struct end *end)
{
    end->peer_blob = control_get_bytes(end->control, &end->peer_blob_length);
    end->peer_base = control_get(end->control);
    must(haul->peer_load(end->agent, end->peer_blob, end->peer_blob_length, &end->peer),
         "load the other end's blob");
}

void end_open(struct end *end, const struct job *job)
{
    bool both_ways = job->mode == MODE_SIGNAL;

    end->job = *job;
    if (job->mode != MODE_NOTIFY_RATE)
        open_memory(end);
    if (end->target)
        put_blob(end);
    else
        get_blob(end);
    if (both_ways && end->target)
        get_blob(end);
    else if (both_ways)
        put_blob(end);
}

void region_close(haul_region_t region)
{
    int status, tries = 0;

    do
        status = haul->region_deregister(region);
    while (status == HAUL_EBUSY && ++tries < 10);
    must(status, "deregister a region");
}

void end_close(struct end *end)
{
    if (end->peer_blob)
        must(haul->peer_unload(end->peer, end->peer_blob, end->peer_blob_length),
             "unload the other end's blob");
    free(end->peer_blob);
    if (end->region)
        region_close(end->region);
    pool_close(&end->stand_in);
    pool_close(&end->pool);
    layout_close(&end->layout);
    *end = (struct end){.control = end->control, .target = end->target, .agent = end->agent};
}

void end_refill(const struct end *end)
{
    if (end_is_source(end))
        content_fill(&end->pool, &end->layout, CONTENT_SECOND);
}

uint64_t end_check(const struct end *end)
{
    return end_is_source(end) ? 0 : content_check(&end->pool, &end->layout);
}

struct haul_post_params signal_params(const struct end *end)
{
    return (struct haul_post_params){.size = sizeof(struct haul_post_params),
                                     .flags = HAUL_POST_SIGNAL_ADD,
                                     .signal_address = end->peer_base + layout_size(&end->layout),
                                     .signal_value = 1};
}
