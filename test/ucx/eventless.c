/*
 * The engine on a transport that raises no events, as UCX's srd on EFA. It is UCX over loopback
 * with its events hidden: this shows that an agent is woken, not that EFA works.
 */
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "test/ucx/common.h"
#include "ucx_backend/library.h"

#define SIZE (4 * MIB)

const bool t_loads_library_itself = true;

/* The initiator's worker, then the target's. Only ucp_worker_signal() makes `fd` readable. */
static struct worker {
    ucp_worker_h _Atomic handle;
    int fd;
    atomic_uint arms;
} workers[2];

static struct worker *find(ucp_worker_h handle)
{
    return &workers[handle != workers[0].handle];
}

static ucs_status_t get_efd(ucp_worker_h handle, int *fd)
{
    struct worker *worker = find(NULL);

    *fd = worker->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    worker->handle = handle;
    return UCS_OK;
}

static ucs_status_t send_signal(ucp_worker_h handle)
{
    return eventfd_write(find(handle)->fd, 1) ? UCS_ERR_IO_ERROR : UCS_OK;
}

static ucs_status_t arm(ucp_worker_h handle)
{
    eventfd_t signals;

    find(handle)->arms++;
    return eventfd_read(find(handle)->fd, &signals) ? UCS_OK : UCS_ERR_BUSY;
}

static void print_info(ucp_ep_h ep, FILE *report)
{
    fputs("#  lane[0]:  0:srd/rdmap0s6:1.0 md[1]  -> md[1]/ib/sysdev[255] rma_bw#0 am\n", report);
}

static struct t_buf *add_buffer(haul_agent_t agent, uint64_t seed)
{
    struct t_buf *buf = t_buf(T_HOST, SIZE, seed);

    t_region(agent, buf);
    return buf;
}

T_CASE(a_target_that_gets_no_events_is_woken_and_still_sleeps)
{
    const char *options = OVER_UCX " ucx_window=256K";

    haul = haul_get_api(HAUL_ABI_VERSION);

    haul_agent_t target = t_agent("target", 0, options);
    struct t_link link = {.agent = t_agent("initiator", 0, options)};
    struct t_buf *far = add_buffer(target, T_TARGET_SEED);

    hw_ucx.ucp_worker_get_efd = get_efd;
    hw_ucx.ucp_worker_signal = send_signal;
    hw_ucx.ucp_worker_arm = arm;
    hw_ucx.ucp_ep_print_info = print_info;
    link.buf = add_buffer(link.agent, T_INITIATOR_SEED);
    link.remote = far->address;
    link.peer = t_load(link.agent, t_export(target, NULL));
    t_move(&link, HAUL_READ, 0, 0, SIZE / 2);
    CHECK_BYTES(link.buf, 0, SIZE / 2, T_TARGET_SEED, 0);
    t_sleep(1200000);

    unsigned arms = workers[1].arms;
    uint64_t wakes = t_metric(target, "ucx", "wakes_received");
    haul_xfer_t xfer = t_prepare_one(&link, HAUL_WRITE, SIZE / 2, SIZE / 2, SIZE / 2);

    t_sleep(300000);
    CHECK_THAT(workers[1].arms - arms < 15, "it woke %u times", workers[1].arms - arms);
    CHECK_OK(t_run(xfer, NULL));
    CHECK(t_metric(target, "ucx", "wakes_received") > wakes);
    CHECK_STR(t_xfer_info(xfer).path, "ucx/staged");
    CHECK_BYTES(far, SIZE / 2, SIZE / 2, T_INITIATOR_SEED, SIZE / 2);
}
