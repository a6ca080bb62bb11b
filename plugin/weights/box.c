/* Turns the program's boxes into those that a pass walks. */
#include <inttypes.h>
#include <stdlib.h>

#include "plugin/base/error.h"
#include "plugin/base/util.h"
#include "plugin/weights/format.h"
#include "plugin/weights/pass.h"

#define MAX_WORDS (UINT64_C(1) << 46)

/* The bytes that one word takes in the tensor. */
static uint64_t step_of(const struct hw_box *box)
{
    return box->from == HAUL_FLOAT64 ? 8 : box->from == HAUL_FLOAT32 ? 4 : box->word_size;
}

/* Adds a dimension on the outside, or folds it into the one that it continues. */
static int add_dim(struct hw_box *box, struct hw_box_dim dim)
{
    struct hw_box_dim *inner = &box->dims[box->dim_count ? box->dim_count - 1 : 0];

    if (__builtin_mul_overflow(box->words, dim.count, &box->words) || box->words > MAX_WORDS)
        return hw_fail(HAUL_ELIMIT, "it has more than 2^46 words");
    if (dim.count == 1)
        return HAUL_OK;
    if (box->dim_count && dim.stride == inner->count * inner->stride &&
        dim.place_stride == inner->count * inner->place_stride)
        inner->count *= dim.count;
    else if (box->dim_count < HW_BOX_DIMS)
        box->dims[box->dim_count++] = dim;
    else
        return hw_fail(HAUL_ELIMIT, "more than %d of its dimensions are not contiguous",
                       HW_BOX_DIMS);
    return HAUL_OK;
}

static int fold(struct hw_box *box, const struct haul_box *given, const struct haul_dim *dims,
                size_t count)
{
    uint64_t step = step_of(box);
    uint64_t tensor_bits = given->tensor;
    uint64_t copy_bits = given->offset;
    int status = add_dim(box, (struct hw_box_dim){given->element_size / box->word_size, step, 1});

    for (size_t i = count; !status && i--;) {
        if (dims[i].count > 1) {
            tensor_bits |= dims[i].local_stride;
            copy_bits |= dims[i].remote_stride;
        }
        status = add_dim(box, (struct hw_box_dim){dims[i].count, dims[i].local_stride,
                                                  dims[i].remote_stride / box->word_size});
    }
    if (!box->dim_count)
        box->dims[box->dim_count++] = (struct hw_box_dim){1, step, 1};
    if (!status && box->words && (tensor_bits % step || copy_bits % box->word_size))
        return hw_fail(HAUL_EINVAL, "its elements are not aligned");
    return status;
}

static void choose_loads(struct hw_box *box, uint64_t copy)
{
    uint64_t tensor_bits = box->tensor;
    uint64_t place_bits = box->place | box->dims[0].count;

    if (box->dims[0].stride != step_of(box) || box->dims[0].place_stride != 1)
        return;
    if (!box->from)
        box->load = box->word_size == 1 ? HW_LOAD_8 : HW_LOAD_16;
    else if (box->from == HAUL_FLOAT32)
        box->load = box->to == HAUL_BFLOAT16 ? HW_LOAD_AS_BF16 : HW_LOAD_AS_F16;
    for (uint32_t i = 1; i < box->dim_count; i++) {
        tensor_bits |= box->dims[i].stride;
        place_bits |= box->dims[i].place_stride;
    }
    box->is_aligned = !((tensor_bits | copy) % (HW_BOX_VECTOR * (uint64_t)box->word_size)) &&
                      !(place_bits % HW_BOX_VECTOR);
}

static int check_types(const struct haul_box *given, uint32_t op)
{
    if (!given->element_size)
        return hw_fail(HAUL_EINVAL, "its element_size is 0");
    if (!given->from && !given->to)
        return HAUL_OK;
    if (op != HAUL_WEIGHTS_UPDATE)
        return hw_fail(HAUL_EINVAL, "only HAUL_WEIGHTS_UPDATE casts");
    if (!given->from || given->from > HAUL_FLOAT64 || given->from == given->to ||
        (given->to != HAUL_FLOAT16 && given->to != HAUL_BFLOAT16) || given->element_size != 2)
        return hw_fail(HAUL_EINVAL, "a cast is from another type to HAUL_FLOAT16 or "
                                    "HAUL_BFLOAT16, with an element_size of 2");
    return HAUL_OK;
}

static int set_delta(struct hw_box *box, const struct haul_box *given, uint32_t op)
{
    if (!given->delta_length || (op != HAUL_WEIGHTS_UPDATE && op != HAUL_WEIGHTS_APPLY))
        return HAUL_OK;
    if (!given->delta || given->delta % 4)
        return hw_fail(HAUL_EINVAL, "its delta is NULL, or not aligned to 4 bytes");
    if (given->delta_length / 2 > UINT32_MAX)
        return hw_fail(HAUL_ELIMIT, "its delta has 8 GiB or more");
    if (given->delta_length / 2 < hw_directory_size(box))
        return hw_fail(HAUL_EINVAL, "its delta needs at least 4 bytes for each %u words", HW_TILE);
    box->delta = given->delta;
    box->delta_size = (uint32_t)(given->delta_length / 2);
    return HAUL_OK;
}

static int add_box(struct hw_pass *pass, const struct haul_weights_params *params, size_t index)
{
    const struct haul_box *given = &params->boxes[index];
    struct hw_box *box = &pass->boxes[index];
    uint8_t word_size = given->element_size % 2 ? 1 : 2;
    int status = check_types(given, pass->op);

    *box = (struct hw_box){.tensor = given->tensor,
                           .place = given->offset / word_size,
                           .words = 1,
                           .first_run = pass->runs,
                           .word_size = word_size,
                           .from = (uint8_t)given->from,
                           .to = (uint8_t)given->to};
    if (!status)
        status =
            fold(box, given, params->dim_count ? params->dims + index * params->dim_count : NULL,
                 params->dim_count);
    if (!status && box->words && !box->tensor)
        status = hw_fail(HAUL_EINVAL, "its tensor is NULL");
    if (!status)
        status = set_delta(box, given, pass->op);
    if (status)
        return hw_fail(status, "box %zu: %s", index, hw_error());
    choose_loads(box, pass->copy);
    if (pass->op != HAUL_WEIGHTS_APPLY || box->delta)
        pass->runs += (hw_box_tiles(box) + HW_RUN_TILES - 1) / HW_RUN_TILES;
    pass->results[index] = (struct haul_box_result){0};
    return pass->runs > INT32_MAX ? hw_fail(HAUL_ELIMIT, "the boxes are too large for one pass")
                                  : HAUL_OK;
}

int hw_pass_start(struct hw_pass *pass, const struct haul_weights_params *params)
{
    bool updates = params->op == HAUL_WEIGHTS_UPDATE;
    int status = HAUL_OK;

    if (params->op < HAUL_WEIGHTS_UPDATE || params->op > HAUL_WEIGHTS_CLEAR)
        return hw_fail(HAUL_EINVAL, "op is %" PRIu32 ", which is no haul_weights_op", params->op);
    if (params->box_count > HAUL_MAX_BLOCKS)
        return hw_fail(HAUL_ELIMIT, "a pass has at most %u boxes", HAUL_MAX_BLOCKS);
    if (params->box_count &&
        (!params->boxes || !params->results || (params->dim_count && !params->dims)))
        return hw_fail(HAUL_EINVAL, "boxes, dims or results is NULL");
    if (updates && (!params->copy || (uintptr_t)params->copy % 2))
        return hw_fail(HAUL_EINVAL, "the copy is NULL, or not aligned");
    *pass = (struct hw_pass){.op = params->op,
                             .copy = updates ? (uintptr_t)params->copy : 0,
                             .boxes = malloc((params->box_count + 1) * sizeof(struct hw_box)),
                             .box_count = params->box_count,
                             .results = params->results};
    if (!pass->boxes)
        return hw_no_memory("the boxes");
    for (size_t i = 0; !status && i < params->box_count; i++)
        status = add_box(pass, params, i);
    if (status)
        free(pass->boxes);
    return status;
}

void hw_pass_finish(struct hw_pass *pass)
{
    for (uint64_t i = 0; i < pass->box_count; i++) {
        uint64_t *length = &pass->results[i].delta_length;

        *length = *length ? 2 * (hw_directory_size(&pass->boxes[i]) + *length) : 0;
    }
    free(pass->boxes);
}
