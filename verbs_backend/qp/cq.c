/* Makes shared completion queues, hands out their CQ slots, and sorts their entries. */
#include "verbs_backend/qp/cq.h"

#include <arpa/inet.h>
#include <stdlib.h>

#define POLL_BATCH 16
/* Providers round a size up to a power of two, less one. The first queues are small. */
#define FIRST_SIZE 2048
#define LAST_SIZE 8192
#define MAX_SLOTS (LAST_SIZE / HV_CQ_SLOT_ENTRIES)

struct hv_cq {
    struct ibv_cq *ibv;
    LIST_ENTRY(hv_cq) in_rail;
    unsigned slot_count;
    uint32_t taken; /* a bit for each CQ slot; under the rail's lock */

    pthread_mutex_t lock;
    atomic_bool armed; /* its next completion raises an event */
    atomic_uint sleepers;
    struct hv_inbox *inboxes[MAX_SLOTS];
};

static void wake_sleeper(struct hv_cq *cq, struct hv_inbox *inbox)
{
    if (!inbox->sleeper)
        return;
    hw_conn_wake(inbox->sleeper);
    inbox->sleeper = NULL;
    cq->sleepers--;
}

/* With the queue's lock. Returns how many entries there were, or -1. */
static int sort(struct hv_cq *cq)
{
    struct ibv_wc wcs[POLL_BATCH];
    int count = ibv_poll_cq(cq->ibv, POLL_BATCH, wcs);

    for (int i = 0; i < count; i++) {
        const struct ibv_wc *wc = &wcs[i];
        union hv_id id = {wc->wr_id};
        struct hv_inbox *inbox = id.cq_slot < MAX_SLOTS ? cq->inboxes[id.cq_slot] : NULL;
        uint32_t value = wc->wc_flags & IBV_WC_WITH_IMM ? ntohl(wc->imm_data) : 0;

        if (!inbox || inbox->count == HV_CQ_SLOT_ENTRIES)
            continue;
        inbox->entries[(inbox->first + inbox->count++) % HV_CQ_SLOT_ENTRIES] =
            (struct hv_completion){id, wc->status, wc->status ? wc->vendor_err : value};
        wake_sleeper(cq, inbox);
    }
    /* Each connection then finds the failure for itself. */
    for (unsigned i = 0; count < 0 && i < cq->slot_count; i++)
        if (cq->inboxes[i])
            wake_sleeper(cq, cq->inboxes[i]);
    return count;
}

static int arm(struct hv_cq *cq)
{
    if (atomic_exchange(&cq->armed, true) || !(errno = ibv_req_notify_cq(cq->ibv, 0)))
        return HAUL_OK;
    cq->armed = false;
    return hw_fail(HAUL_EIO, "cannot ask for completion events: %m");
}

static int create(struct hv_rail *rail, unsigned size, struct hv_cq **out)
{
    unsigned vector = rail->engine->core->agent_id % hw_max(rail->context->num_comp_vectors, 1);
    struct hv_cq *cq = calloc(1, sizeof(*cq));
    char hint[96];

    if (!cq)
        return hw_no_memory("a completion queue");
    pthread_mutex_init(&cq->lock, NULL);
    /* Where memory is short, or the device's queues are, a smaller one will do. */
    for (; !cq->ibv && size > HV_CQ_SLOT_ENTRIES; size /= 2) {
        cq->slot_count = size / HV_CQ_SLOT_ENTRIES;
        cq->ibv = hv_api.ibv_create_cq(rail->context, (int)(cq->slot_count * HV_CQ_SLOT_ENTRIES),
                                       cq, rail->comp_channel, (int)vector);
    }
    if (cq->ibv) {
        *out = cq;
        return HAUL_OK;
    }
    hw_set_error("cannot make a completion queue: %m%s",
                 hv_memlock_hint(errno, hint, sizeof(hint)));
    free(cq);
    return HAUL_ERESOURCE;
}

int hv_cq_slot_get(struct hv_rail *rail, struct hv_queues *queues)
{
    unsigned size = FIRST_SIZE;
    struct hv_cq *cq;

    pthread_mutex_lock(&rail->lock);
    LIST_FOREACH(cq, &rail->cqs, in_rail) {
        if (cq->taken != (1u << cq->slot_count) - 1)
            break;
        size = hw_min(2 * size, LAST_SIZE);
    }
    if (!cq) {
        pthread_mutex_unlock(&rail->lock);

        int status = create(rail, size, &cq);

        if (status)
            return status;
        pthread_mutex_lock(&rail->lock);
        LIST_INSERT_HEAD(&rail->cqs, cq, in_rail);
    }
    queues->cq = cq;
    queues->cq_slot = __builtin_ctz(~cq->taken);
    cq->taken |= 1u << queues->cq_slot;
    pthread_mutex_unlock(&rail->lock);
    return HAUL_OK;
}

void hv_cq_slot_put(struct hv_rail *rail, struct hv_queues *queues)
{
    struct hv_cq *cq = queues->cq;

    /* What the old queue pair left in it must not reach the CQ slot's next one. */
    pthread_mutex_lock(&cq->lock);
    for (unsigned sorted = 0; sorted < LAST_SIZE && sort(cq) == POLL_BATCH;)
        sorted += POLL_BATCH;
    pthread_mutex_unlock(&cq->lock);

    pthread_mutex_lock(&rail->lock);
    cq->taken &= ~(1u << queues->cq_slot);

    bool empty = !cq->taken;

    if (empty)
        LIST_REMOVE(cq, in_rail);
    pthread_mutex_unlock(&rail->lock);
    if (!empty)
        return;
    hv_api.ibv_destroy_cq(cq->ibv);
    pthread_mutex_destroy(&cq->lock);
    free(cq);
}

struct ibv_cq *hv_cq_of(const struct hv_queues *queues)
{
    return queues->cq->ibv;
}

void hv_cq_slot_set_inbox(const struct hv_queues *queues, struct hv_inbox *inbox)
{
    struct hv_cq *cq = queues->cq;

    pthread_mutex_lock(&cq->lock);
    if (cq->inboxes[queues->cq_slot] && cq->inboxes[queues->cq_slot]->sleeper)
        cq->sleepers--;
    cq->inboxes[queues->cq_slot] = inbox;
    pthread_mutex_unlock(&cq->lock);
}

int hv_cq_slot_poll(const struct hv_queues *queues, struct hv_completion *out, unsigned most)
{
    struct hv_cq *cq = queues->cq;
    unsigned count = 0;
    int sorted = POLL_BATCH;

    pthread_mutex_lock(&cq->lock);

    struct hv_inbox *inbox = cq->inboxes[queues->cq_slot];

    /* An entry of this CQ slot's may lie behind the others', and would raise no event any more. */
    while (!inbox->count && sorted == POLL_BATCH)
        sorted = sort(cq);
    for (; count < most && inbox->count; inbox->count--) {
        out[count++] = inbox->entries[inbox->first];
        inbox->first = (inbox->first + 1) % HV_CQ_SLOT_ENTRIES;
    }
    if (!inbox->count)
        inbox->first = 0; /* keeps to the entries that are in the cache */
    pthread_mutex_unlock(&cq->lock);
    return sorted < 0 ? -1 : (int)count;
}

int hv_cq_slot_arm(const struct hv_queues *queues, struct hw_conn *conn)
{
    struct hv_cq *cq = queues->cq;

    pthread_mutex_lock(&cq->lock);
    cq->sleepers += !cq->inboxes[queues->cq_slot]->sleeper;
    cq->inboxes[queues->cq_slot]->sleeper = conn;

    int status = arm(cq);

    pthread_mutex_unlock(&cq->lock);
    return status;
}

static bool take_event(struct hv_rail *rail)
{
    struct ibv_cq *ibv;
    void *context;

    /* One read: if there are more, the descriptor stays ready. */
    if (hv_api.ibv_get_cq_event(rail->comp_channel, &ibv, &context))
        return false;
    ((struct hv_cq *)context)->armed = false;
    /* Destroying the completion queue waits for this call, which is why it was still there. */
    hv_api.ibv_ack_cq_events(ibv, 1);
    return true;
}

bool hv_rail_dispatch(struct hv_rail *rail, bool arm_first)
{
    struct hv_cq *cq;

    pthread_mutex_lock(&rail->lock);

    /* A rail that has a completion queue is open. Destroying one takes back its events. */
    bool worked = !arm_first && !LIST_EMPTY(&rail->cqs) && take_event(rail);

    LIST_FOREACH(cq, &rail->cqs, in_rail) {
        if (cq->armed || !cq->sleepers)
            continue;
        pthread_mutex_lock(&cq->lock);
        if (arm_first)
            arm(cq);
        for (int count = POLL_BATCH; count == POLL_BATCH; worked |= count > 0)
            count = sort(cq);
        pthread_mutex_unlock(&cq->lock);
    }
    pthread_mutex_unlock(&rail->lock);
    return worked;
}
