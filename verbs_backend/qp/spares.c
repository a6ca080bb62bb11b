/*
 * Makes queue pairs ahead of their use.
 *
 * A NIC serves its queue pairs in the order of their numbers. If every agent made them as it met
 * its peers, all would serve the same peer at the same time. So they are made in groups, and each
 * agent hands a group out from a different start.
 */
#include "verbs_backend/qp/qp.h"

#define FIRST_GROUP 4
#define INLINE_SIZE 92 /* as much as fits where the gather list would be */

void hv_queues_destroy(struct hv_rail *rail, struct hv_queues *queues)
{
    if (queues->qp)
        hv_api.ibv_destroy_qp(queues->qp);
    if (queues->cq)
        hv_cq_slot_put(rail, queues);
    *queues = (struct hv_queues){0};
}

static void create_qp(struct hv_rail *rail, struct hv_queues *queues, uint32_t max_inline)
{
    struct ibv_qp_init_attr attr = {
        .send_cq = hv_cq_of(queues),
        .recv_cq = hv_cq_of(queues),
        .cap = {.max_send_wr = HV_SEND_DEPTH,
                .max_recv_wr = HV_RECEIVE_DEPTH,
                .max_send_sge = rail->max_sge,
                .max_recv_sge = 1,
                .max_inline_data = max_inline},
        .qp_type = IBV_QPT_RC,
    };

    queues->qp = hv_api.ibv_create_qp(rail->pd, &attr);
    queues->max_inline = attr.cap.max_inline_data;
}

static int create(struct hv_rail *rail, struct hv_queues *queues)
{
    char hint[96];

    *queues = (struct hv_queues){0};

    int status = hv_cq_slot_get(rail, queues);

    if (status)
        return status;
    create_qp(rail, queues, INLINE_SIZE);
    /* No query tells how much a device can inline. */
    if (!queues->qp)
        create_qp(rail, queues, 0);
    if (queues->qp)
        return HAUL_OK;

    int error = errno;
    const char *remedy = hv_memlock_hint(error, hint, sizeof(hint));

    hv_queues_destroy(rail, queues);
    errno = error;
    return hw_fail(HAUL_ERESOURCE, "cannot make a queue pair: %m%s", remedy);
}

static int refill(struct hv_rail *rail)
{
    struct hv_queues made[HV_MAX_GROUP];
    unsigned count = 0;
    int status;

    rail->group = rail->group ? hw_min(2 * rail->group, HV_MAX_GROUP) : FIRST_GROUP;
    do
        status = create(rail, &made[count]);
    while (!status && ++count < rail->group);
    if (!count)
        return status;
    /* Where memory is short, spares would take what the rings need. */
    while (status && count > 1)
        hv_queues_destroy(rail, &made[--count]);

    unsigned start = rail->engine->core->agent_id % count;

    for (unsigned i = 0; i < count; i++)
        rail->spares[count - 1 - i] = made[(start + i) % count];
    rail->spare_count = count;
    return HAUL_OK;
}

int hv_spare_take(struct hv_rail *rail, struct hv_queues *queues)
{
    pthread_mutex_lock(&rail->spares_lock);

    int status = rail->spare_count ? HAUL_OK : refill(rail);

    if (!status)
        *queues = rail->spares[--rail->spare_count];
    pthread_mutex_unlock(&rail->spares_lock);
    return status;
}
