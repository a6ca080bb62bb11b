/* Creates a queue pair, connects it to the peer's, and destroys it. */
#include "verbs_backend/qp/qp.h"

#include <stdlib.h>

#include "plugin/base/sys.h"

#define MAX_READ_DEPTH 64
#define MASK_24 0xffffff

int hv_qp_receive(struct hv_qp *qp, unsigned count)
{
    struct ibv_recv_wr requests[HV_RECEIVE_DEPTH];
    struct ibv_recv_wr *bad;
    union hv_id id = {.cq_slot = qp->queues.cq_slot, .kind = HV_ID_RECEIVE};

    /* A write with immediate data takes a request, but none of its memory. */
    for (unsigned i = 0; i < count; i++)
        requests[i] = (struct ibv_recv_wr){id.word, i + 1 < count ? &requests[i + 1] : NULL};
    errno = ibv_post_recv(qp->queues.qp, requests, &bad);
    return errno ? hw_fail(HAUL_EIO, "cannot post receives: %m") : HAUL_OK;
}

/* Reads the port anew: addresses come and go while a rail is down. */
static int choose_address(struct hv_qp *qp, uint16_t *pkey_index)
{
    const struct ibv_device_attr *device = &qp->rail->device;
    struct hv_port port;
    uint16_t pkey;
    int status = hv_rail_query(qp->rail, &port);
    const struct ibv_port_attr attr = port.attr;
    const struct hv_address own = port.address;

    if (status)
        return status;
    if (attr.state != IBV_PORT_ACTIVE)
        return hw_fail(HAUL_EIO, "the port is down");

    int family = hv_address_family(&own, &qp->peer_address);

    if (family < 0)
        return hw_fail(HAUL_EIO, "no GID is of a kind that the peer has");
    if ((status = hv_rail_pkey(qp->rail, &port, pkey_index, &pkey)))
        return status;
    qp->traffic_class = hv_traffic_class(qp->rail, own.ethernet).value;
    qp->gid_index = own.gid_index[family];
    qp->needs_grh = own.ethernet || attr.flags & IBV_QPF_GRH_REQUIRED;
    qp->self = (struct hv_qp_info){
        .gid = own.gids[family],
        .lid = attr.lid,
        .family = family,
        .mtu = attr.active_mtu,
        .read_depth =
            hw_min(MAX_READ_DEPTH, hw_min(device->max_qp_rd_atom, device->max_qp_init_rd_atom)),
        .max_message = attr.max_msg_sz,
    };
    status = hw_random(&qp->self.psn, sizeof(qp->self.psn));
    qp->self.psn &= MASK_24;
    return status;
}

static int register_page(struct hv_qp *qp)
{
    char hint[96];

    qp->page = aligned_alloc(HV_PAGE_SIZE, HV_PAGE_SIZE);
    if (!qp->page)
        return hw_no_memory("a queue pair's page");
    memset(qp->page, 0, HV_PAGE_SIZE);
    qp->self.page = (uintptr_t)qp->page;
    qp->page_mr = hv_api.ibv_reg_mr_iova2(qp->rail->pd, qp->page, HV_PAGE_SIZE, qp->self.page,
                                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                              IBV_ACCESS_REMOTE_READ);
    if (!qp->page_mr)
        return hw_fail(HAUL_ERESOURCE, "cannot register a page: %m%s",
                       hv_memlock_hint(errno, hint, sizeof(hint)));
    qp->self.page_key = qp->page_mr->rkey;
    return HAUL_OK;
}

int hv_qp_create(struct hv_qp *qp)
{
    struct hv_rail *rail = qp->rail;
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = rail->port,
        .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                           (rail->device.atomic_cap ? IBV_ACCESS_REMOTE_ATOMIC : 0),
    };
    int status = choose_address(qp, &attr.pkey_index);

    if (status || (status = register_page(qp)) || (status = hv_spare_take(rail, &qp->queues)))
        return status;
    qp->self.number = qp->queues.qp->qp_num;
    errno = hv_api.ibv_modify_qp(
        qp->queues.qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (errno)
        return hw_fail(HAUL_EIO, "cannot initialise a queue pair: %m");
    return hv_qp_receive(qp, HV_RECEIVE_DEPTH);
}

static struct ibv_ah_attr path_of(const struct hv_qp *qp)
{
    const struct hv_engine *engine = qp->rail->engine;

    return (struct ibv_ah_attr){
        .grh = {.dgid = qp->peer.gid,
                .sgid_index = qp->gid_index,
                .hop_limit = 255,
                .traffic_class = qp->traffic_class},
        .dlid = qp->peer.lid,
        .sl = engine->service_level.value,
        .is_global =
            qp->needs_grh || qp->peer.gid.global.subnet_prefix != qp->self.gid.global.subnet_prefix,
        .port_num = qp->rail->port,
    };
}

int hv_qp_connect(struct hv_qp *qp)
{
    uint8_t read_depth = hw_min(qp->self.read_depth, qp->peer.read_depth);
    struct ibv_qp_attr receive = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = path_of(qp),
        .path_mtu = hw_min(qp->self.mtu, qp->peer.mtu),
        .dest_qp_num = qp->peer.number,
        .rq_psn = qp->peer.psn,
        .max_dest_rd_atomic = read_depth,
        .min_rnr_timer = 12,
    };
    /*
     * Few RNR retries are enough: fewer signals and chunks are in flight than the receive queue
     * holds, so it never runs empty.
     */
    struct ibv_qp_attr send = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = qp->self.psn,
        .timeout = qp->rail->engine->ack_timeout,
        .retry_cnt = 6, /* Soft-RoCE takes 7 to mean for ever */
        .rnr_retry = 6,
        .max_rd_atomic = read_depth,
    };

    errno =
        hv_api.ibv_modify_qp(qp->queues.qp, &receive,
                             IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                 IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (errno)
        return hw_fail(HAUL_EIO, "no route to the peer's port: %m");
    errno = hv_api.ibv_modify_qp(qp->queues.qp, &send,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    return errno ? hw_fail(HAUL_EIO, "cannot start a queue pair: %m") : HAUL_OK;
}

void hv_qp_destroy(struct hv_qp *qp)
{
    hv_queues_destroy(qp->rail, &qp->queues);
    if (qp->page_mr)
        hv_api.ibv_dereg_mr(qp->page_mr);
    free(qp->page);
}

void hv_qp_info_put(struct hw_writer *out, const struct hv_qp_info *end)
{
    hw_put_int(out, end->number, 4);
    hw_put_int(out, end->psn, 4);
    hw_put(out, end->gid.raw, sizeof(end->gid.raw));
    hw_put_int(out, end->lid, 2);
    hw_put_int(out, end->family, 1);
    hw_put_int(out, end->mtu, 1);
    hw_put_int(out, end->read_depth, 1);
    hw_put_int(out, end->max_message, 4);
    hw_put_int(out, end->page, 8);
    hw_put_int(out, end->page_key, 4);
}

bool hv_qp_info_get(struct hw_reader *in, struct hv_qp_info *end)
{
    end->number = hw_get_int(in, 4);
    end->psn = hw_get_int(in, 4);
    hw_get(in, end->gid.raw, sizeof(end->gid.raw));
    end->lid = hw_get_int(in, 2);
    end->family = hw_get_int(in, 1);
    end->mtu = hw_get_int(in, 1);
    end->read_depth = hw_get_int(in, 1);
    end->max_message = hw_get_int(in, 4);
    end->page = hw_get_int(in, 8);
    end->page_key = hw_get_int(in, 4);
    return !in->bad && end->number <= MASK_24 && end->psn <= MASK_24 && end->family < HV_FAMILIES &&
           end->mtu >= IBV_MTU_256 && end->read_depth && end->max_message >= HV_MIN_MESSAGE;
}
