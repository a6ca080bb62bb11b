/* A baseline that moves the job's blocks over a plain TCP connection, with writev() and readv(). */
#include <limits.h>
#include <sys/uio.h>

#include "bench/tool/baseline.h"

void tcp_baseline_ready(struct end *end)
{
    if (!on_gpu(end->pool.memory) || end->stand_in.base)
        return;
    end->stand_in = pool_open(MEMORY_HOST, 0, layout_size(&end->layout));
    content_fill(&end->stand_in, &end->layout, CONTENT_FIRST);
}

static void move_vector(const struct end *end, struct iovec *vector, int count)
{
    while (count) {
        ssize_t moved = end_is_source(end) ? writev(end->control, vector, count)
                                           : readv(end->control, vector, count);

        if (moved <= 0)
            control_broke(moved);
        for (; count && (size_t)moved >= vector->iov_len; vector++, count--)
            moved -= (ssize_t)vector->iov_len;
        if (count) {
            vector->iov_base = (char *)vector->iov_base + moved;
            vector->iov_len -= moved;
        }
    }
}

static void move_blocks(const struct end *end)
{
    const struct layout *layout = &end->layout;
    char *base = end->stand_in.base ? end->stand_in.base : end->pool.base;
    struct iovec vector[IOV_MAX];
    int count = 0;

    for (uint64_t layer = 0; layer < layout->layers; layer++) {
        for (uint64_t page = 0; page < layout->pages; page++) {
            vector[count].iov_base = base + block_offset(layout, layer, page);
            vector[count].iov_len = layout->bytes;
            if (++count == IOV_MAX) {
                move_vector(end, vector, count);
                count = 0;
            }
        }
    }
    move_vector(end, vector, count);
}

static void pass_word(const struct end *end)
{
    if (end_is_source(end))
        control_get(end->control);
    else
        control_put(end->control, 0);
}

/* One word goes against the data: a read's request, or a write's answer. */
void tcp_baseline_round(const struct end *end)
{
    if (end->job.op == HAUL_READ)
        pass_word(end);
    move_blocks(end);
    if (end->job.op == HAUL_WRITE)
        pass_word(end);
}
