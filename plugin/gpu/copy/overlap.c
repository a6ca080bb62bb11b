/* Cuts a copy by tiles into two launches, of which the first uploads the second's page numbers. */
#include "plugin/gpu/copy/overlap.h"

#include "plugin/base/util.h"

/* Fewer numbers are uploaded in little more time than another launch takes. */
#define MIN_PAGES 131072
#define FIRST_SHARE 7

bool hw_gpu_overlap_suits(const struct hw_gpu_copy *copy)
{
    return copy->tiles.layer_vectors && copy->pages.count >= MIN_PAGES;
}

/* The whole vectors that hold the bytes from `begin` to `end` of `numbers`. */
static struct hw_gpu_entry vectors_of(struct hw_piece numbers, uint64_t begin, uint64_t end)
{
    begin -= begin % HW_GPU_VECTOR;
    return (struct hw_gpu_entry){numbers.to + begin, numbers.from + begin,
                                 (uint32_t)hw_round_up(end - begin, HW_GPU_VECTOR)};
}

int hw_gpu_launch_overlapped(const struct hw_gpu_launch_config *config,
                             const struct hw_gpu_copy *copy, struct hw_piece head,
                             struct hw_piece numbers)
{
    uint32_t first = copy->pages.count / FIRST_SHARE;
    uint64_t early = first * sizeof(uint32_t);
    uint64_t half = numbers.length / 2;
    struct hw_piece pieces[] = {
        head, {numbers.to, numbers.from, early}, {numbers.to + half, numbers.from + half, early}};
    struct hw_gpu_copy part = *copy;
    int status = hw_gpu_upload_pieces(config, pieces, HW_COUNT(pieces));

    part.tiles.layer_vectors = first * copy->tiles.page_vectors;
    part.few[0] = vectors_of(numbers, early, half);
    part.few[1] = vectors_of(numbers, half + early, numbers.length);
    if (!status)
        status = hw_gpu_launch_fetching(config, &part);
    part.tiles.layer_vectors = copy->tiles.layer_vectors - part.tiles.layer_vectors;
    part.pages.to += first;
    part.pages.from += first;
    return status ? status : hw_gpu_launch(config, &part);
}
