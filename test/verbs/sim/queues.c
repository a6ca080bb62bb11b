/* The simulated NICs' queues. They fail the test where a real one would overflow. */
#include <sys/eventfd.h>
#include <unistd.h>

#include "test/verbs/sim/sim.h"

static LIST_HEAD(, sim_cq) cqs;
static LIST_HEAD(, sim_qp) qps;

static struct ibv_comp_channel *create_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = calloc(1, sizeof(*channel));

    CHECK(channel);
    channel->fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    return channel;
}

static int destroy_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    free(channel);
    return 0;
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *own,
                                struct ibv_comp_channel *channel, int vector)
{
    struct sim_cq *cq = calloc(1, sizeof(*cq));

    CHECK(cq && size <= (int)T_COUNT(cq->entries));
    cq->ibv =
        (struct ibv_cq){.context = context, .channel = channel, .cq_context = own, .cqe = size};
    sim_lock();
    LIST_INSERT_HEAD(&cqs, cq, entry);
    sim_unlock();
    return &cq->ibv;
}

static int destroy_cq(struct ibv_cq *ibv)
{
    struct sim_cq *cq = (struct sim_cq *)ibv;

    sim_lock();
    LIST_REMOVE(cq, entry);
    while (cq->events) {
        sim_unlock();
        sched_yield();
        sim_lock();
    }
    sim_unlock();
    free(cq);
    return 0;
}

void sim_complete(struct ibv_cq *ibv, struct ibv_wc wc, unsigned requests)
{
    struct sim_cq *cq = (struct sim_cq *)ibv;

    CHECK_THAT(cq->tail - cq->head < (unsigned)ibv->cqe, "a completion queue overflowed");
    cq->requests[cq->tail % T_COUNT(cq->entries)] = requests;
    cq->entries[cq->tail++ % T_COUNT(cq->entries)] = wc;
    if (cq->armed) {
        cq->armed = false;
        cq->raised = true;
        eventfd_write(ibv->channel->fd, 1);
    }
}

static int poll_cq(struct ibv_cq *ibv, int most, struct ibv_wc *out)
{
    struct sim_cq *cq = (struct sim_cq *)ibv;
    int count = 0;

    sim_lock();
    for (; count < most && cq->head != cq->tail; cq->head++) {
        out[count++] = cq->entries[cq->head % T_COUNT(cq->entries)];
        cq->queued -= cq->requests[cq->head % T_COUNT(cq->entries)];
    }
    sim_unlock();
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited)
{
    sim_lock();
    ((struct sim_cq *)cq)->armed = true;
    sim_unlock();
    return 0;
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **out, void **own)
{
    struct sim_cq *cq;
    eventfd_t one;

    if (eventfd_read(channel->fd, &one))
        return -1;
    sim_lock();
    LIST_FOREACH(cq, &cqs, entry) {
        if (cq->ibv.channel == channel && cq->raised) {
            cq->raised = false;
            cq->events++;
            *out = &cq->ibv;
            *own = cq->ibv.cq_context;
            break;
        }
    }
    sim_unlock();
    return cq ? 0 : -1;
}

static void ack_cq_events(struct ibv_cq *cq, unsigned count)
{
    sim_lock();
    ((struct sim_cq *)cq)->events -= count;
    sim_unlock();
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
    static uint32_t numbers;
    struct sim_qp *qp = calloc(1, sizeof(*qp));

    CHECK(qp && attr->send_cq == attr->recv_cq);
    sim_lock();
    qp->ibv = (struct ibv_qp){
        .context = pd->context, .pd = pd, .send_cq = attr->send_cq, .qp_num = ++numbers};
    qp->cap = attr->cap;
    qp->ordinal = ((struct sim_context *)pd->context)->made++;
    sched_getaffinity(0, sizeof(cpu_set_t), &sim.cpus[sim_nic_of(pd->context)]);
    LIST_INSERT_HEAD(&qps, qp, entry);
    sim_unlock();
    return &qp->ibv;
}

struct sim_qp *sim_find_qp(uint32_t number)
{
    struct sim_qp *qp;

    LIST_FOREACH(qp, &qps, entry)
        if (qp->ibv.qp_num == number)
            break;
    return qp;
}

static int modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
    struct sim_context *context = (struct sim_context *)ibv->context;
    struct sim_qp *qp = (struct sim_qp *)ibv;

    sim_lock();
    CHECK_EQ(attr->qp_state, ibv->state + 1);
    ibv->state = attr->qp_state;
    if (!context->used)
        sim.first_used = qp->ordinal;
    context->used = true;
    if (mask & IBV_QP_DEST_QPN) {
        const struct sim_qp *peer = sim_find_qp(attr->dest_qp_num);

        CHECK(!peer || attr->ah_attr.dlid == 1 + sim_nic_of(peer->ibv.context));
        qp->peer = attr->dest_qp_num;
        sim.last_path = attr->ah_attr;
    }
    sim_unlock();
    return 0;
}

/* What it still holds is lost, so that a missing flush cannot go unseen. */
static int destroy_qp(struct ibv_qp *ibv)
{
    struct sim_qp *qp = (struct sim_qp *)ibv;

    sim_lock();
    LIST_REMOVE(qp, entry);
    sim_unlock();
    for (struct sim_write *write = SLIST_FIRST(&qp->held), *next; write; write = next) {
        next = SLIST_NEXT(write, entry);
        free(write);
    }
    free(qp);
    return 0;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
    struct sim_qp *qp = (struct sim_qp *)ibv;

    sim_lock();
    for (; request; request = request->next) {
        CHECK_THAT(++qp->receives <= qp->cap.max_recv_wr, "a receive queue overflowed");
        qp->receive_id = request->wr_id;
    }
    sim_unlock();
    return 0;
}

static const char *wc_status_str(enum ibv_wc_status status)
{
    return "a simulated failure";
}

void sim_fill_queue_ops(struct ibv_context_ops *ops)
{
    ops->poll_cq = poll_cq;
    ops->req_notify_cq = req_notify_cq;
    ops->post_send = sim_post_send;
    ops->post_recv = post_recv;
}

void sim_fill_queue_api(void)
{
    hv_api.ibv_create_comp_channel = create_channel;
    hv_api.ibv_destroy_comp_channel = destroy_channel;
    hv_api.ibv_create_cq = create_cq;
    hv_api.ibv_destroy_cq = destroy_cq;
    hv_api.ibv_get_cq_event = get_cq_event;
    hv_api.ibv_ack_cq_events = ack_cq_events;
    hv_api.ibv_create_qp = create_qp;
    hv_api.ibv_modify_qp = modify_qp;
    hv_api.ibv_destroy_qp = destroy_qp;
    hv_api.ibv_wc_status_str = wc_status_str;
}
