/* Untidy fabrics in the guest. test/verbs/sim has more of them. */
#include <unistd.h>

#include "test/verbs/rig.h"

#define OTHERS "*1,*2,*3,*4,*5,*6"

static void add_to_guest(const char *what, const char *path)
{
    v_own_rails();
    if (access(path, F_OK))
        v_rails("%s", what);
    t_barrier(t_other);
}

T_ROLE(in_a_pod)
{
    haul_agent_t agent = t_agent("pod", 0, "devices=rxe_a0,rxe_a1");

    CHECK_HAS(v_fact(agent, "rxe_a0", "gid_ipv4"), "198.18.0.7 ");
    CHECK_HAS(v_fact(agent, "rxe_a1", "not_used"), "network namespace");
}

/* This kernel's Soft-RoCE sends only from the first namespace, so no data moves. */
T_CASE(fabric_in_a_network_namespace)
{
    static const char *const enter[] = {"nsenter", "--net=/run/netns/pod", NULL};

    v_need_guest();
    v_rails("pod");
    t_join(t_spawn_with("in_a_pod", "", enter));
    CHECK_HAS(v_fact(t_agent("host", 0, NULL), "rxe_a0", "gid_ipv4"), "198.18.0.1 ");
}

static void routed(const char *ours, const char *theirs, const char *rails)
{
    add_to_guest("routed", "/sys/class/infiniband/rxe_b5");

    struct t_link link = t_link(t_other, 256 * KIB, T_ONE_WAY, t_initiator ? ours : theirs);
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 256, KIB);

    for (; *rails; rails++)
        v_until_used(&link, xfer, 256 * KIB, (char[]){*rails, 0});
    CHECK_EQ(v_metric(link.agent, "errors", ""), 0);
}

T_PAIR(fabric_with_a_port_without_ipv4)
{
    routed(V_RDMA " devices=rxe_a4,rxe_a2,rxe_a3", V_RDMA " devices=rxe_b5,rxe_b2,rxe_b3", "23");
}

T_PAIR(fabric_with_a_missing_rail)
{
    routed(V_RDMA " devices=rxe_a2,rxe_a3", V_RDMA " devices=rxe_b3", "3");
}

T_PAIR(fabric_in_another_order)
{
    routed(V_RDMA " devices=rxe_a2,rxe_a3", V_RDMA " devices=rxe_b3,rxe_b2", "23");
}

/* The site's variable excludes devices and names none, so a port that is down lies dormant. */
T_PAIR(fabric_with_a_late_port)
{
    v_own_rails();
    if (t_initiator)
        v_set_rail(0, false);
    t_barrier(t_other);
    setenv("UCX_NET_DEVICES", t_initiator ? "^rxe_b*," OTHERS : "^rxe_a*," OTHERS, 1);

    struct t_link link = t_link(t_other, 256 * KIB, T_ONE_WAY, "engine=verbs,tcp devices= " V_RDMA);
    haul_xfer_t xfer = v_scatter(&link, HAUL_WRITE, 256, KIB);

    setenv("UCX_NET_DEVICES", "lo", 1);
    v_round(&link, xfer, HAUL_WRITE, 256 * KIB, NULL);
    if (t_initiator) {
        CHECK_HAS(t_xfer_info(xfer).path, "tcp/");
        v_set_rail(0, true);
        CHECK_SOON(!t_run(xfer = v_scatter(&link, HAUL_WRITE, 16, KIB), NULL) &&
                   !strcmp(t_xfer_info(xfer).path, "verbs/rdma"));
    }
    t_barrier(t_other);
    v_round(&link, v_scatter(&link, HAUL_READ, 256, KIB), HAUL_READ, 256 * KIB, NULL);
}

static haul_xfer_t visitor(const char *options, struct t_blob blob, struct t_buf *from,
                           const struct t_buf *to)
{
    haul_agent_t agent = t_agent("visitor", 0, options);

    t_region(agent, from);
    return t_prepare(t_load(agent, blob), HAUL_WRITE,
                     &(struct haul_block){from->address, to->address, to->size}, 1);
}

/* Returns the microseconds that a healthy peer's first transfer takes beside so many. */
static int64_t beside_unreachable_peers(int count)
{
    struct t_buf *from = t_buf(T_HOST, 4 * KIB, 1);
    struct t_buf *to = t_buf(T_HOST, 4 * KIB, 0);
    haul_agent_t target = t_agent("target", 0, "devices=rxe_b0");
    haul_xfer_t lost[16];

    t_region(target, to);

    struct t_blob blob = t_export(target, NULL);
    haul_xfer_t healthy = visitor("devices=rxe_a0", blob, from, to);

    for (int i = 0; i < count; i++)
        lost[i] = visitor("devices=rxe_a6", blob, from, to);
    for (int i = 0; i < count; i++)
        CHECK_POSTED(haul->xfer_post(lost[i], NULL));
    t_sleep(count ? 1000000 : 100000);

    int64_t start = t_now();

    CHECK_OK(t_run(healthy, NULL));

    int64_t took = t_now() - start;

    CHECK_FILLED(to, 1);
    for (int i = 0; i < count; i++)
        CHECK_ERROR(haul->xfer_wait(lost[i], t_timeout()), HAUL_ENOPATH, "no route");
    t_cleanup();
    return took;
}

/* bench/verbs takes the figures. */
T_CASE(fabric_with_unreachable_peers)
{
    v_need_guest();
    if (access("/sys/class/infiniband/rxe_a6", F_OK))
        v_rails("lost");
    beside_unreachable_peers(0);
    printf("alone %" PRId64 "\n", beside_unreachable_peers(0));
    printf("beside %" PRId64 "\n", beside_unreachable_peers(16));
}
