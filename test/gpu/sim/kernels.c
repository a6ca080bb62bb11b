/* Simulated modules, and the library's kernels as C functions. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/base/util.h"
#include "test/gpu/sim/stream.h"

static atomic_uint widest_launch, copy_launches, tile_launches, sort_launches;

static bool is_pass(enum kind kind)
{
    return kind >= UPDATE_KERNEL && kind <= CLEAR_KERNEL;
}

static void reach_description(struct hw_gpu_copy *copy)
{
    copy->entries = sim_reach((uintptr_t)copy->entries);
    copy->pages.to = sim_reach((uintptr_t)copy->pages.to);
    copy->pages.from = sim_reach((uintptr_t)copy->pages.from);
}

static void run_copy(struct hw_gpu_short_copy *args, bool is_short)
{
    struct hw_gpu_copy *copy = &args->copy;

    reach_description(copy);
    /* Backwards, since a GPU promises no order. */
    for (uint32_t i = copy->row_count; i--;) {
        struct hw_gpu_row row = is_short ? hw_gpu_short_row_at(args, i) : hw_gpu_row_at(copy, i);

        memmove(sim_reach(row.to), sim_reach(row.from), row.length);
    }
}

static void run_sort(const struct hw_gpu_sort_args *args)
{
    const uint32_t *in = sim_reach((uintptr_t)args->in);
    uint32_t *out = sim_reach((uintptr_t)args->out);
    struct hw_gpu_sort_counts *counts = sim_reach((uintptr_t)args->counts);
    uint32_t starts[HW_GPU_SORT_GROUPS] = {0};

    for (uint32_t group = 1; group < HW_GPU_SORT_GROUPS; group++)
        starts[group] = starts[group - 1] + counts->pages[group - 1];
    for (uint32_t i = args->count; i--;) {
        uint32_t group = hw_gpu_sort_group(args, in[args->count + i]);

        if (args->places) {
            uint32_t position = starts[group] + counts->placed[group]++;

            out[position] = in[i];
            out[args->count + position] = in[args->count + i];
        } else {
            counts->pages[group]++;
        }
    }
}

/* Its `to` and `from` are the grid's width and height. A GPU faults on an unaligned vector. */
static void run_tiles(struct operation *op)
{
    bool is_short = op->kind == SHORT_TILE_KERNEL;
    const struct hw_gpu_tiles *tiles = is_short ? &op->packed.tiles : &op->args.copy.tiles;

    if (!is_short)
        reach_description(&op->args.copy);
    for (uint32_t layer = (uint32_t)op->from; layer--;) {
        for (uint32_t i = (uint32_t)hw_min(op->to * HW_GPU_TILE, tiles->layer_vectors); i--;) {
            struct hw_gpu_row row = is_short ? hw_gpu_short_vector_at(&op->packed, layer, i)
                                             : hw_gpu_vector_at(&op->args.copy, layer, i);

            if ((row.to | row.from) % HW_GPU_VECTOR)
                abort();
            memcpy(sim_reach(row.to), sim_reach(row.from), HW_GPU_VECTOR);
        }
    }
}

/* The uploads come last, since the tiles must not depend on them. */
static void run_fetching(struct operation *op)
{
    op->to -= HW_GPU_FETCHERS;
    run_tiles(op);
    for (const struct hw_gpu_entry *upload = op->args.copy.few; upload < op->args.copy.few + 2;
         upload++) {
        if ((upload->to | upload->from | upload->length) % HW_GPU_VECTOR)
            abort();
        memcpy(sim_reach(upload->to), sim_reach(upload->from), upload->length);
    }
}

static void run_counter(const struct hw_gpu_counter_args *args)
{
    _Atomic uint64_t *counter = sim_reach(args->counter);

    if (args->op == HW_GPU_COUNTER_ADD)
        *counter += args->operand;
    else if (args->op == HW_GPU_COUNTER_SET)
        *counter = args->operand;
    else
        *(uint64_t *)sim_reach(args->operand) = *counter;
}

/* Its `to` is when it began to wait, and `from` the word that it saw then. */
bool sim_try_cue(struct operation *op)
{
    uint32_t round = *(uint32_t *)sim_reach(op->cue.round);
    struct hw_cue_slot *slot =
        (struct hw_cue_slot *)sim_reach(op->cue.slots) + round % HW_CUE_ROUNDS;
    uint64_t word = __atomic_load_n(&slot->arrived, __ATOMIC_ACQUIRE);
    int status = hw_cue_wait_status(word, round, op->cue.layers);

    if (!op->cue.status) {
        __atomic_store_n(&slot->released, hw_cue_word(round, HAUL_OK, op->cue.layers),
                         __ATOMIC_RELEASE);
        return true;
    }
    if (!op->to || word != op->from)
        op->to = (uint64_t)hw_now();
    op->from = word;
    if (status == HAUL_PENDING &&
        (slot->gave_up == round || (uint64_t)hw_now() - op->to > op->cue.timeout_ns)) {
        __atomic_store_n(&slot->gave_up, round, __ATOMIC_RELAXED);
        status = HAUL_ETIMEDOUT;
    }
    if (status != HAUL_PENDING)
        *(int32_t *)sim_reach(op->cue.status) = status;
    return status != HAUL_PENDING;
}

void sim_run_kernel(struct operation *op)
{
    if (op->kind == COPY_KERNEL || op->kind == SHORT_KERNEL)
        run_copy(&op->args, op->kind == SHORT_KERNEL);
    else if (op->kind == TILE_KERNEL || op->kind == SHORT_TILE_KERNEL)
        run_tiles(op);
    else if (op->kind == FETCHING_KERNEL)
        run_fetching(op);
    else if (op->kind == SORT_KERNEL)
        run_sort(&op->sort);
    else if (is_pass(op->kind))
        sim_run_pass(op->kind - UPDATE_KERNEL + 1, &op->pass, op->to);
    else if (op->kind == COUNTER_KERNEL)
        run_counter(&op->counter);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_IN_CONTEXT();
    const char *version = strstr(image, ".version ");

    if (sim_has_fault("no-kernels") && !strstr(image, "spin"))
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (sim_has_fault("old-driver") &&
        (!version || strtod(version + strlen(".version "), NULL) > 7.85))
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    sim_drain();
    *module = (CUmodule)image;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    static const enum kind info_kernel = INFO_KERNEL;
    static const struct {
        const char *name;
        enum kind kind;
    } kernels[] = {
        {HW_GPU_COPY_KERNEL, COPY_KERNEL},
        {HW_GPU_SHORT_KERNEL, SHORT_KERNEL},
        {HW_GPU_TILE_KERNEL, TILE_KERNEL},
        {HW_GPU_SHORT_TILE_KERNEL, SHORT_TILE_KERNEL},
        {HW_GPU_FETCHING_KERNEL, FETCHING_KERNEL},
        {HW_GPU_SORT_KERNEL, SORT_KERNEL},
        {HW_GPU_COUNTER_KERNEL, COUNTER_KERNEL},
        {HW_GPU_CUE_KERNEL, CUE_KERNEL},
        {HW_GPU_UPDATE_KERNEL, UPDATE_KERNEL},
        {HW_GPU_APPLY_KERNEL, APPLY_KERNEL},
        {HW_GPU_DIGEST_KERNEL, DIGEST_KERNEL},
        {HW_GPU_CLEAR_KERNEL, CLEAR_KERNEL},
        {"spin", SPIN_KERNEL},
    };

    *hfunc = sim_info_has(name) ? (CUfunction)&info_kernel : NULL;
    for (size_t i = 0; i < HW_COUNT(kernels); i++)
        if (!strcmp(name, kernels[i].name))
            *hfunc = (CUfunction)&kernels[i].kind;
    return *hfunc ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    struct operation op = {*(const enum kind *)f};

    if (!sim_context() || !gridDimX || !gridDimY || gridDimY > UINT16_MAX ||
        blockDimX > HW_GPU_MAX_THREADS)
        return CUDA_ERROR_INVALID_VALUE;
    if (op.kind == SPIN_KERNEL) {
        op.from = gridDimX;
        memcpy(&op.value, *kernelParams, sizeof(op.value));
    } else if (op.kind == INFO_KERNEL) {
        op.to = (uintptr_t)sim_info_launch(*kernelParams);
    } else if (op.kind == CUE_KERNEL) {
        memcpy(&op.cue, *kernelParams, sizeof(op.cue));
    } else if (op.kind == SORT_KERNEL) {
        memcpy(&op.sort, *kernelParams, sizeof(op.sort));
        widest_launch = (unsigned)hw_max(widest_launch, gridDimX);
        sort_launches++;
    } else if (is_pass(op.kind)) {
        op.to = gridDimX;
        memcpy(&op.pass, *kernelParams, sizeof(op.pass));
    } else if (op.kind != COUNTER_KERNEL) {
        memcpy(&op.args, *kernelParams,
               op.kind == SHORT_TILE_KERNEL ? sizeof(op.packed)
               : op.kind == SHORT_KERNEL    ? sizeof(op.args)
                                            : sizeof(op.args.copy));
        op.to = gridDimX;
        op.from = gridDimY;
        widest_launch = (unsigned)hw_max(widest_launch, op.to * op.from);
        tile_launches += op.kind == TILE_KERNEL || op.kind == SHORT_TILE_KERNEL;
        copy_launches++;
    } else {
        memcpy(&op.counter, *kernelParams, sizeof(op.counter));
    }
    return sim_enqueue(hStream, op);
}

unsigned sim_sort_launches(void)
{
    return atomic_exchange(&sort_launches, 0);
}

unsigned sim_widest_launch(void)
{
    return atomic_exchange(&widest_launch, 0);
}

unsigned sim_copy_launches(void)
{
    return atomic_exchange(&copy_launches, 0);
}

unsigned sim_tile_launches(void)
{
    return atomic_exchange(&tile_launches, 0);
}
