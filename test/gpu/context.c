/* The library leaves the caller's context, and a graph that it captures, as they are. */
#include "test/gpu/helpers.h"

#define SIZE MIB
#define BLOCKS 100

static CUcontext current(void)
{
    CUcontext context;

    CU(cuCtxGetCurrent, &context);
    return context;
}

/* Has the calling thread make every kind of driver call. */
static void work_within(struct t_buf *from, struct t_buf *to, CUcontext context)
{
    haul_agent_t agent = t_agent("agent", 0, "progress_thread=off");
    struct haul_block blocks[BLOCKS];

    t_region(agent, from);
    t_region(agent, to);
    CHECK(current() == context);
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = (struct haul_block){from->address + i * 100, to->address + 8 + i * 200, 100};

    haul_xfer_t xfer = t_prepare(t_load(agent, t_export(agent, NULL)), HAUL_WRITE, blocks, BLOCKS);

    CHECK_OK(t_run(xfer, T_POST(.flags = HAUL_POST_SIGNAL_ADD, .signal_address = to->address,
                                .signal_value = 42)));
    CHECK_EQ(t_counter(agent, to, 0), 42);
    CHECK_OK(haul->xfer_release(xfer));
    CHECK(current() == context);
}

T_CASE(context_is_not_needed)
{
    struct t_buf *to = t_buf(T_CUDA, SIZE, 0);

    work_within(t_buf(T_CUDA, SIZE, 1), to, NULL);
    CHECK_BYTES(to, 208, 100, 1, 100);
}

static void destroy_context(void *context)
{
    CU(cuCtxDestroy, context);
}

T_CASE(context_of_the_callers_own_stays_current)
{
    CUresult (*create)(CUcontext *, unsigned, CUdevice);
    CUcontext context;

    if (g_simulated())
        t_skip("the simulated driver has one context");

    struct t_buf *to = t_buf(T_CUDA, SIZE, 0);

    create = (__typeof__(create))t_cuda_symbol("cuCtxCreate_v2");
    CHECK_EQ(create(&context, 0, t_config.gpu), CUDA_SUCCESS);
    t_defer(destroy_context, context);
    work_within(t_buf(T_CUDA, SIZE, 1), to, context);
    CHECK_BYTES(to, 208, 100, 1, 100);
}

T_CASE(context_capturing_a_graph_is_not_disturbed)
{
    if (g_simulated())
        t_skip("the simulated driver has no graphs");
    g_enter();

    struct t_buf *from = t_buf(T_CUDA, SIZE, 1);
    struct t_buf *to = t_buf(T_CUDA, SIZE, 0);
    haul_agent_t agent = t_agent("waiter", 0, NULL);
    CUstream stream = g_stream();
    CUgraph graph;

    t_region(agent, to);
    CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CU(cuMemcpyAsync, to->address + SIZE / 2, from->address, 8, stream);
    work_within(from, to, current());
    CHECK_ERROR(haul->stream_wait_counter(agent, stream, t_at(to, 0), 1, 0), HAUL_EINVAL, "graph");

    haul_xfer_t xfer = t_prepare(t_load(agent, t_export(agent, NULL)), HAUL_WRITE, NULL, 0);
    CUevent event;

    CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CU(cuEventRecord, event, stream);
    CHECK_ERROR(haul->xfer_post(xfer, T_POST(.cuda_event = event)), HAUL_EINVAL, "graph");
    CU(cuStreamEndCapture, stream, &graph);
    CU(cuGraphDestroy, graph);
    CU(cuEventRecord, event, stream);
    CHECK_OK(t_run(xfer, T_POST(.cuda_event = event)));
    CU(cuEventDestroy, event);
}
