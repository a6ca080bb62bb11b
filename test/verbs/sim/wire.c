/* What the simulated NICs do with a work request. */
#include <signal.h>

#include "test/verbs/sim/sim.h"

#define MAX_SGE 30

/* A request whose keys have been checked. */
struct work {
    struct sim_qp *qp, *peer;
    const struct ibv_send_wr *request;
    struct sim_place locals[MAX_SGE];
    struct sim_place remote;
    uint64_t length;
    bool relaxed; /* its remote key lets it pass earlier writes */
};

/* Takes the bytes from their source. */
static struct sim_write *new_write(struct sim_place to, struct sim_place from, size_t length)
{
    struct sim_write *write = calloc(1, sizeof(*write) + length);

    SIM_CHECK(write);
    *write = (struct sim_write){to, length};
    if (!sim_copy(from, write->data, length, false)) {
        free(write);
        return NULL;
    }
    sim.host_bytes += to.gpu < 0 || from.gpu < 0 ? length : 0;
    return write;
}

static void land(struct sim_write *write)
{
    if (sim_hold_for_flush(write))
        return;
    sim_copy(write->to, write->data, write->length, true);
    free(write);
}

/* Lands the writes that went the same way as an access to that GPU, or to the host, does. */
static void push_writes(struct sim_qp *qp, int gpu)
{
    for (struct sim_write **at = &SLIST_FIRST(&qp->held), *write; (write = *at);) {
        if (write->to.gpu == gpu) {
            *at = SLIST_NEXT(write, entry);
            land(write);
        } else {
            at = &SLIST_NEXT(write, entry);
        }
    }
}

static bool run_write(struct work *work)
{
    const struct ibv_send_wr *request = work->request;

    for (int i = 0; i < request->num_sge; work->remote.address += request->sg_list[i++].length) {
        struct sim_write *write =
            new_write(work->remote, work->locals[i], request->sg_list[i].length);

        SLIST_INSERT_HEAD(&work->qp->held, write, entry);
    }
    if (request->opcode != IBV_WR_RDMA_WRITE_WITH_IMM)
        return true;
    SIM_CHECK(work->peer->receives--);
    /* The completion is itself a write to host memory, so earlier writes there land first. */
    push_writes(work->qp, -1);
    sim_complete(work->peer,
                 (struct sim_entry){work->peer->receive_id, request->imm_data, .received = true});
    return true;
}

static bool run_read(struct work *work)
{
    const struct ibv_send_wr *request = work->request;

    if (!sim.reads_pass_writes && !work->relaxed)
        push_writes(work->qp, work->remote.gpu);
    for (int i = 0; i < request->num_sge; work->remote.address += request->sg_list[i++].length) {
        struct sim_write *write =
            new_write(work->locals[i], work->remote, request->sg_list[i].length);

        if (!write)
            return false;
        land(write);
    }
    return true;
}

/* Between processes it is atomic only against other NICs, as on most real ones. */
static bool run_add(struct work *work)
{
    uint64_t add = work->request->wr.atomic.compare_add;
    uint64_t value;

    sim.atomic_requests++;
    if (!work->relaxed)
        push_writes(work->qp, work->remote.gpu);
    if (work->remote.pid == sim_pid) {
        __atomic_fetch_add((uint64_t *)work->remote.address, add, __ATOMIC_SEQ_CST);
        return true;
    }
    return sim_copy(work->remote, &value, sizeof(value), false) &&
           sim_copy(work->remote, &(uint64_t){value + add}, sizeof(value), true);
}

static bool check_local(struct work *work, bool writes)
{
    const struct ibv_send_wr *request = work->request;
    const struct sim_qp *qp = work->qp;
    bool inlined = request->send_flags & IBV_SEND_INLINE;
    bool reaches = true;

    SIM_CHECK(request->num_sge <= (int)qp->cap.max_send_sge);
    for (int i = 0; i < request->num_sge; i++) {
        const struct ibv_sge *sge = &request->sg_list[i];
        const struct sim_mr *mr =
            sim_find_mr(qp, sge->lkey, sge->addr, sge->length, writes ? 0 : IBV_ACCESS_LOCAL_WRITE);

        SIM_CHECK(sge->length && mr && (!inlined || mr->gpu < 0));
        reaches &= (uintptr_t)mr->ibv.addr != sim.bad_address &&
                   !(mr->gpu >= 0 && sim.nics[qp->nic].misses_gpu);
        work->locals[i] = (struct sim_place){sim_pid, mr->gpu, sge->addr + mr->shift};
        work->length += sge->length;
    }
    SIM_CHECK(work->length <= 512 * KIB &&
              (!inlined || (writes && work->length <= qp->cap.max_inline_data)));
    sim.inline_requests += inlined;
    return reaches || inlined;
}

static bool is_on_another_plane(const struct sim_qp *qp, const struct sim_qp *peer)
{
    return peer && sim.nics[qp->nic].plane != sim.nics[peer->nic].plane;
}

static bool is_reachable(const struct sim_qp *qp, const struct sim_qp *peer)
{
    return peer && !qp->dead && !peer->dead && !is_on_another_plane(qp, peer) &&
           !sim.nics[qp->nic].down && !sim.nics[peer->nic].down &&
           !(qp->limited && peer->limited) &&
           (sim_owner(peer) == sim_pid || !kill(sim_owner(peer), 0));
}

static enum ibv_wc_status run(struct sim_qp *qp, const struct ibv_send_wr *request)
{
    bool adds = request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    bool reads = request->opcode == IBV_WR_RDMA_READ;
    unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    struct work work = {qp, sim_find_qp(qp->peer), request};
    const struct sim_qp *peer = work.peer;

    if (!check_local(&work, !adds && !reads))
        return IBV_WC_LOC_PROT_ERR;
    if (!is_reachable(qp, peer))
        return IBV_WC_RETRY_EXC_ERR;
    SIM_CHECK(peer->ibv.state >= IBV_QPS_RTR && peer->peer == qp->ibv.qp_num);

    uint64_t address = adds ? request->wr.atomic.remote_addr : request->wr.rdma.remote_addr;
    const struct sim_mr *mr =
        sim_find_mr(peer, adds ? request->wr.atomic.rkey : request->wr.rdma.rkey, address,
                    work.length, adds ? IBV_ACCESS_REMOTE_ATOMIC : access);

    if (work.length && !mr)
        return IBV_WC_REM_ACCESS_ERR;
    work.remote =
        (struct sim_place){sim_owner(peer), mr ? mr->gpu : -1, address + (mr ? mr->shift : 0)};
    work.relaxed = mr && mr->access & IBV_ACCESS_RELAXED_ORDERING;
    if (work.remote.gpu >= 0 && sim.nics[peer->nic].misses_gpu)
        return IBV_WC_REM_OP_ERR;
    sim.bytes[qp->nic][peer->nic] += work.length;
    return (adds    ? run_add
            : reads ? run_read
                    : run_write)(&work)
               ? IBV_WC_SUCCESS
               : IBV_WC_RETRY_EXC_ERR;
}

static bool is_skipped(const struct ibv_send_wr *request)
{
    return sim.instant && request->opcode != IBV_WR_RDMA_WRITE_WITH_IMM && request->num_sge &&
           request->sg_list->length >= 4 * KIB;
}

int sim_post_send(struct ibv_qp *ibv, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    struct sim_qp *qp = (struct sim_qp *)ibv;
    unsigned count = 0;

    sim_lock();
    SIM_CHECK(ibv->state >= IBV_QPS_RTS);
    if (sim.loses_silently && is_on_another_plane(qp, sim_find_qp(qp->peer)))
        request = NULL;
    for (; request; request = request->next, count++) {
        enum ibv_wc_status status = ibv->state == IBV_QPS_ERR ? IBV_WC_WR_FLUSH_ERR
                                    : is_skipped(request)     ? IBV_WC_SUCCESS
                                                              : run(qp, request);

        SIM_CHECK(++qp->queued <= qp->cap.max_send_wr);
        qp->silent++;
        if (status)
            ibv->state = IBV_QPS_ERR;
        if (status || request->send_flags & IBV_SEND_SIGNALED) {
            sim_complete(qp, (struct sim_entry){request->wr_id, 0, 0, qp->silent, status});
            qp->silent = 0;
        }
    }
    sim.requests += count;
    sim_unlock();
    return 0;
}
