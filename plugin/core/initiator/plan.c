/* Turns a transfer's description into checked plans, one for each pair of kinds of memory. */
#include "plugin/core/initiator/plan.h"

#include "plugin/base/error.h"
#include "plugin/core/initiator/plan_overlap.h"
#include "plugin/gpu/gpu.h"

static struct hw_plan finish_part(struct part_builder *part_builder)
{
    struct hw_plan plan = part_builder->plan;

    if (plan.seg_count && plan.seg_count < part_builder->room / 2) {
        struct hw_seg *shrunk = realloc(plan.segs, plan.seg_count * sizeof(*shrunk));

        plan.segs = shrunk ? shrunk : plan.segs;
    }
    plan.local = part_builder->sides[LOCAL].extents.items;
    plan.local_count = (uint32_t)part_builder->sides[LOCAL].extents.count;
    plan.remote = part_builder->sides[REMOTE].extents.items;
    plan.remote_count = (uint32_t)part_builder->sides[REMOTE].extents.count;
    hw_array_free(&part_builder->sides[LOCAL].index);
    hw_array_free(&part_builder->sides[REMOTE].index);
    return plan;
}

static void free_plan(struct hw_plan *plan)
{
    for (uint32_t i = 0; i < plan->local_count; i++)
        hw_region_ref_put(hw_region_ref_of(plan->local[i]));
    for (uint32_t i = 0; i < plan->remote_count; i++)
        hw_region_ref_put(hw_region_ref_of(plan->remote[i]));
    free((void *)plan->local);
    free((void *)plan->remote);
    free(plan->segs);
}

static void free_parts(struct hw_xfer *xfer)
{
    for (unsigned i = 0; i < xfer->part_count; i++) {
        free_plan(&xfer->parts[i].plan);
        free(xfer->parts[i].why);
    }
    free(xfer->parts);
    xfer->parts = NULL;
    xfer->part_count = 0;
}

/* Makes the transfer's parts from the builder's, unless `status` is a failure. */
static int finish(struct builder *builder, int status)
{
    struct hw_xfer *xfer = builder->xfer;
    size_t count = builder->part_builders.count;

    free_parts(xfer);
    if (!status && count && !(xfer->parts = calloc(count, sizeof(*xfer->parts))))
        status = hw_no_memory("a transfer");
    for (size_t i = 0; i < count; i++) {
        struct hw_plan plan =
            finish_part(&((struct part_builder *)builder->part_builders.items)[i]);

        if (status)
            free_plan(&plan);
        else
            xfer->parts[xfer->part_count++] = (struct hw_part){.plan = plan, .xfer = xfer};
    }
    hw_array_free(&builder->part_builders);
    return status;
}

int hw_plan_build(struct hw_xfer *xfer, const struct haul_xfer_params *params)
{
    struct builder builder = {.xfer = xfer, .ids = {params->local_regions, params->remote_regions}};

    if (!params->local_regions != !params->remote_regions)
        return hw_fail(HAUL_EINVAL, "give both local_regions and remote_regions, or neither");
    if (params->local_regions && params->block_count)
        return hw_fail(HAUL_EINVAL, "local_regions are for layers, and a list of blocks has none");

    int status = finish(&builder, params->group_count        ? hw_plan_add_groups(&builder, params)
                                  : hw_plan_is_paged(params) ? hw_plan_add_paged(&builder, params)
                                                             : hw_plan_add_list(&builder, params));

    if (status || xfer->allowed || params->local_regions || !hw_plan_is_shadowed(xfer))
        return status;
    builder = (struct builder){.xfer = xfer};
    return finish(&builder, hw_plan_add_each(&builder, params));
}

void hw_plan_free(struct hw_xfer *xfer)
{
    free_parts(xfer);
    for (struct hw_paging *next; xfer->pagings; xfer->pagings = next) {
        next = xfer->pagings->next;
        hw_gpu_pinned_put(xfer->pagings->pinned);
        free(xfer->pagings);
    }
    xfer->bytes = 0;
}
