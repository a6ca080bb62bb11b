/* A counting sort of a list's segments, or of a paged plan's pages. */
#include "plugin/gpu/copy/sort.h"

#include <stdlib.h>

#include "plugin/base/util.h"
#include "plugin/gpu/copy/pages.h"

#define GROUPS 4096
/* A group spans 16 MiB. A first pass by 4 KiB pages also orders the blocks within each group. */
#define GROUP_SHIFT 24
#define FINE_SHIFT 12
#define MIN_GROUPS 4
#define MIN_SEGMENTS 4096
#define MAX_BLOCK (32 * HW_KIB)
#define MIN_ENGINE_SEGMENTS 256
#define MAX_ENGINE_BLOCK (512 * HW_KIB)

static size_t group_of(uint64_t address, unsigned shift)
{
    return (address >> shift) % GROUPS;
}

/* Turns the groups' sizes into their first positions. False if so few have any that all is near. */
static bool lay_out(uint32_t *groups)
{
    uint32_t position = 0;
    unsigned used = 0;

    for (size_t i = 0; i < GROUPS; i++) {
        uint32_t size = groups[i];

        groups[i] = position;
        position += size;
        used += size > 0;
    }
    return used >= MIN_GROUPS;
}

static struct hw_plan *sort_pages(struct hw_cursor *at, unsigned shift)
{
    const struct hw_plan *old = at->plan;
    uint64_t count = old->page_count;
    uint32_t groups[GROUPS] = {0};

    for (uint64_t i = 0; i < count; i++)
        groups[group_of(old->remote_pages[i] * old->remote_stride, shift)]++;

    struct hw_plan *plan =
        lay_out(groups) ? malloc(sizeof(*plan) + 2 * count * sizeof(uint32_t)) : NULL;

    if (!plan)
        return NULL;

    uint32_t *pages = (uint32_t *)(plan + 1);

    for (uint64_t i = 0; i < count; i++) {
        uint32_t position = groups[group_of(old->remote_pages[i] * old->remote_stride, shift)]++;

        pages[position] = old->local_pages[i];
        pages[count + position] = old->remote_pages[i];
    }
    *plan = *old;
    plan->pages_pinned = false;
    plan->local_pages = pages;
    plan->remote_pages = pages + count;
    at->plan = plan;
    return plan;
}

static struct hw_plan *sort_segments(struct hw_cursor *at, unsigned shift)
{
    uint32_t groups[GROUPS] = {0};
    uint64_t count = 0;
    struct hw_seg seg;

    for (struct hw_cursor walk = *at; hw_cursor_next(&walk, UINT64_MAX, &seg); count++)
        groups[group_of(seg.remote, shift)]++;

    struct hw_plan *plan = lay_out(groups) ? malloc(sizeof(*plan) + count * sizeof(seg)) : NULL;

    if (!plan)
        return NULL;
    *plan = (struct hw_plan){.segs = (struct hw_seg *)(plan + 1),
                             .seg_count = count,
                             .segments = count,
                             .bytes = at->left};
    while (hw_cursor_next(at, UINT64_MAX, &seg))
        plan->segs[groups[group_of(seg.remote, shift)]++] = seg;
    *at = hw_cursor_start(plan);
    return plan;
}

static bool is_worth_it(const struct hw_cursor *at, uint64_t segments)
{
    return segments >= MIN_SEGMENTS && at->left / segments <= MAX_BLOCK;
}

/* Other page numbers suit only whole layers. */
static bool goes_by_pages(const struct hw_cursor *at, uint64_t segments)
{
    return hw_gpu_pages_suit(at, segments) && hw_cursor_has_whole_layers(at);
}

bool hw_gpu_sorts_itself(const struct hw_cursor *at, uint64_t segments)
{
    return at->plan->pages_pinned && is_worth_it(at, segments) && goes_by_pages(at, segments);
}

static struct hw_plan *sort_plan(struct hw_cursor *at, uint64_t segments, unsigned shift)
{
    if (goes_by_pages(at, segments))
        return sort_pages(at, shift);
    return at->plan->rows ? NULL : sort_segments(at, shift);
}

struct hw_plan *hw_gpu_sort(struct hw_cursor *at, uint64_t segments)
{
    if (!is_worth_it(at, segments) || hw_gpu_sorts_itself(at, segments))
        return NULL;
    return sort_plan(at, segments, GROUP_SHIFT);
}

struct hw_plan *hw_gpu_sort_for_engines(struct hw_cursor *at, uint64_t segments)
{
    if (segments < MIN_ENGINE_SEGMENTS || at->left / segments > MAX_ENGINE_BLOCK)
        return NULL;

    struct hw_plan *first = sort_plan(at, segments, FINE_SHIFT);
    struct hw_plan *second = sort_plan(at, segments, GROUP_SHIFT);

    if (!second)
        return first;
    free(first);
    return second;
}

static void group_pieces(struct hw_piece *out, const struct hw_piece *in, size_t count,
                         bool by_source, unsigned shift)
{
    uint32_t groups[GROUPS] = {0};

    for (size_t i = 0; i < count; i++)
        groups[group_of(by_source ? in[i].from : in[i].to, shift)]++;
    lay_out(groups);
    for (size_t i = 0; i < count; i++)
        out[groups[group_of(by_source ? in[i].from : in[i].to, shift)]++] = in[i];
}

void hw_gpu_sort_pieces(struct hw_piece *pieces, struct hw_piece *scratch, size_t count,
                        bool by_source)
{
    group_pieces(scratch, pieces, count, by_source, FINE_SHIFT);
    group_pieces(pieces, scratch, count, by_source, GROUP_SHIFT);
}
