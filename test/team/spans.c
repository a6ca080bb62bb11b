/* What a team tells kernels about the GPU that holds a span. */
#include "test/team/gpu_rig.h"

T_ROLE(span_owner)
{
    g_enter();
    t_link(t_other, MIB, T_ONE_WAY, NULL);
    t_barrier(t_other);
}

/* The arguments are variables of the simulated driver, in the process that owns the span. */
static uint64_t traits_with(const char *gpu, const char *fault)
{
    g_sim_fault("");
    g_enter();

    struct t_process *owner =
        t_spawn_with("span_owner", "", (const char *[]){"env", gpu, fault, NULL});
    struct t_link link = t_link(owner, MIB, T_ONE_WAY, NULL);
    struct team team = team_of_link(&link, TEAM());
    struct haul_device_span span;

    CU(cuMemcpyDtoH, &span, (uintptr_t)team.device.remotes, sizeof(span));
    CHECK(span.address);
    t_barrier(owner);
    t_join(owner);
    t_cleanup();
    return span.traits & (HAUL_SPAN_NEAR | HAUL_SPAN_ATOMIC);
}

static void check_traits(const char *fault)
{
    CHECK_EQ(traits_with("HAUL_TEST_GPU_NAME=simulated", fault), HAUL_SPAN_NEAR | HAUL_SPAN_ATOMIC);
    CHECK_EQ(traits_with("HAUL_TEST_GPU_NAME=nvlink", fault), HAUL_SPAN_ATOMIC);
    CHECK_EQ(traits_with("HAUL_TEST_GPU_NAME=pcie", fault), 0);
    CHECK_EQ(traits_with("HAUL_TEST_GPU_NAME=unknown", fault), 0);
}

T_CASE(span_on_a_hidden_gpu_has_its_traits)
{
    check_traits("HAUL_TEST_GPU_FAULT=");
}

T_CASE(span_on_a_gpu_without_a_sample_has_them_too)
{
    check_traits("HAUL_TEST_GPU_FAULT=full");
}
