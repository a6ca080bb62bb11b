/* Transfers to a thread's own slot, checked against its model. */
#include "test/faults/chaos/chaos.h"

#define MOST_BLOCKS 256

/* Disjoint blocks in both memories, in a shuffled order. */
struct shape {
    size_t count, length;
    uint32_t local[MOST_BLOCKS], remote[MOST_BLOCKS];
    size_t stride;
};

static void shuffle(struct actor *actor, uint32_t *pages, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t other = pick(actor, i + 1);

        pages[i] = pages[other];
        pages[other] = (uint32_t)i;
    }
}

static void choose_shape(struct actor *actor, bool whole, struct shape *shape)
{
    size_t pages = (size_t)1 << pick(actor, 9);

    *shape = (struct shape){.stride = SLOT_SIZE / pages};
    shape->count = whole ? pages : 1 + pick(actor, pages);
    shape->length = whole || pick(actor, 2) ? shape->stride : 1 + pick(actor, shape->stride);
    shuffle(actor, shape->local, pages);
    shuffle(actor, shape->remote, pages);
}

static int prepare(struct actor *actor, const struct model *model, uint32_t op,
                   const struct shape *shape, haul_xfer_t *xfer)
{
    uint64_t local = (uintptr_t)actor->buffer;
    uint64_t remote = model->advert.address + actor->slot * SLOT_SIZE;
    struct haul_xfer_params params = {sizeof(params), .op = op};
    struct haul_block blocks[MOST_BLOCKS];

    if (pick(actor, 2)) {
        params.layer_count = 1;
        params.block_length = shape->length;
        params.local = (struct haul_pages){&local, shape->local, shape->count, shape->stride};
        params.remote = (struct haul_pages){&remote, shape->remote, shape->count, shape->stride};
    } else {
        for (size_t i = 0; i < shape->count; i++)
            blocks[i] =
                (struct haul_block){local + shape->local[i] * shape->stride,
                                    remote + shape->remote[i] * shape->stride, shape->length};
        params.blocks = blocks;
        params.block_count = shape->count;
    }
    return haul->xfer_prepare(model->peer, &params, xfer);
}

/* Returns the transfer's status, which is HAUL_ECANCELED only if a cancel came in time. */
static int run(struct actor *actor, haul_xfer_t xfer, const struct haul_post_params *params,
               bool cancel)
{
    int status = haul->xfer_post(xfer, params);

    if (status == HAUL_PENDING && cancel) {
        haul->xfer_wait(xfer, (int64_t)pick(actor, 200));
        CHECK_SOON((status = haul->xfer_cancel(xfer)) != HAUL_EBUSY);
        CHECK_OK(status);
        return haul->xfer_check(xfer);
    }
    return status == HAUL_PENDING ? haul->xfer_wait(xfer, t_timeout()) : status;
}

/* Holds the slot still until its owner has compared it with the notification. */
static void await_check(struct actor *actor, unsigned member, uint64_t serial)
{
    CHECK_SOON(shm->members[member].checked[actor->slot] == serial || is_gone(actor, member));
}

void act_write(struct actor *actor, unsigned member)
{
    struct model *model = &actor->models[member];
    bool cancel = !pick(actor, 6), announce = pick(actor, 2);
    struct shape shape;
    haul_xfer_t xfer;

    choose_shape(actor, !model->known, &shape);
    for (size_t i = 0; i < shape.count; i++) {
        unsigned char *source = actor->buffer + shape.local[i] * shape.stride;

        t_pattern(source, shape.length, t_random(&actor->random), 0);
        memcpy(model->bytes + shape.remote[i] * shape.stride, source, shape.length);
    }
    if (!went_well(actor, member, prepare(actor, model, HAUL_WRITE, &shape, &xfer)))
        return;

    struct note note = {actor->slot, actor->life, ++shm->serial, ++model->counter,
                        announce ? slot_hash(model->bytes) : 0};
    struct haul_post_params params = {
        sizeof(params),
        (announce ? HAUL_POST_NOTIFY : 0) |
            (model->known ? HAUL_POST_SIGNAL_ADD : HAUL_POST_SIGNAL_SET),
        announce ? &note : NULL,
        announce ? sizeof(note) : 0,
        model->advert.address + offsetof(struct pool, counters) + actor->slot * sizeof(uint64_t),
        model->known ? 1 : model->counter};

    params.flags |= (uint32_t[]){0, 0, HAUL_POST_URGENT, HAUL_POST_BACKGROUND}[pick(actor, 4)];

    int status = run(actor, xfer, &params, cancel);

    model->known = status == HAUL_OK;
    if (cancel && status == HAUL_ECANCELED) {
        model->cancelled = note.serial;
        shm->tallies[CANCELS]++;
    } else if (went_well(actor, member, status)) {
        if (announce)
            await_check(actor, member, note.serial);
        shm->tallies[WRITES]++;
    }
    release(xfer);
}

void act_read(struct actor *actor, unsigned member)
{
    struct model *model = &actor->models[member];
    bool cancel = !pick(actor, 6);
    struct shape shape;
    haul_xfer_t xfer;

    CHECK(!model->cancelled || shm->members[member].checked[actor->slot] != model->cancelled);
    choose_shape(actor, false, &shape);
    if (!model->known || !went_well(actor, member, prepare(actor, model, HAUL_READ, &shape, &xfer)))
        return;

    int status = run(actor, xfer, NULL, cancel);

    if (cancel && status == HAUL_ECANCELED) {
        shm->tallies[CANCELS]++;
    } else if (went_well(actor, member, status)) {
        for (size_t i = 0; i < shape.count; i++)
            CHECK_THAT(!memcmp(actor->buffer + shape.local[i] * shape.stride,
                               model->bytes + shape.remote[i] * shape.stride, shape.length),
                       "block %zu of %zu from member %u differs from the model", i, shape.count,
                       member);
        shm->tallies[READS]++;
    }
    release(xfer);
}

void act_notify(struct actor *actor, unsigned member)
{
    struct model *model = &actor->models[member];

    for (uint64_t burst = 1 + pick(actor, 8); burst; burst--) {
        struct note note = {actor->slot, actor->life, .number = ++model->messages};

        if (!went_well(actor, member, haul->notify(model->peer, &note, sizeof(note))))
            return;
    }
}
