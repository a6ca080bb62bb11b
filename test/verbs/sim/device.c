/* The simulated NICs: their ports, their events and their registrations. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "test/verbs/sim/sim.h"

#define GIDS (2 * T_COUNT(sim.nics->addresses))

/* What ibv_get_device_list() returns. */
struct listing {
    struct ibv_device *list[V_DEVICES + 1];
    struct listed {
        struct ibv_device ibv;
        int nic;
    } devices[V_DEVICES];
};

static LIST_HEAD(, sim_context) contexts;

int sim_nic_of(const struct ibv_context *context)
{
    return ((const struct sim_context *)context)->nic;
}

struct ibv_device **ibv_get_device_list(int *count)
{
    struct listing *listing = calloc(1, sizeof(*listing));

    SIM_CHECK(listing);
    *count = 0;
    for (int i = V_DEVICES - 1; i >= 0; i--) {
        struct ibv_device *device = &listing->devices[i].ibv;
        int nic = listing->devices[i].nic = sim.host * V_DEVICES + i;

        snprintf(device->name, sizeof(device->name), "%s", sim.nics[nic].name);
        snprintf(device->ibdev_path, sizeof(device->ibdev_path), "%s/class/infiniband/%s",
                 sim.sysfs, sim.nics[nic].name);
        if (device->name[0])
            listing->list[(*count)++] = device;
    }
    return listing->list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    int nic = ((struct listed *)device)->nic;
    int ends[2];

    if (sim.nics[nic].broken) {
        errno = EIO;
        return NULL;
    }

    struct sim_context *context = calloc(1, sizeof(*context));

    SIM_CHECK(context && !pipe2(ends, O_CLOEXEC));
    context->nic = nic;
    context->device = *device;
    context->ibv.device = &context->device;
    context->ibv.async_fd = ends[0];
    context->events = ends[1];
    sim_fill_queue_ops(&context->ibv.ops);
    sim_lock();
    LIST_INSERT_HEAD(&contexts, context, entry);
    sim_unlock();
    return &context->ibv;
}

int ibv_close_device(struct ibv_context *ibv)
{
    struct sim_context *context = (struct sim_context *)ibv;

    sim_lock();
    LIST_REMOVE(context, entry);
    sim_unlock();
    close(ibv->async_fd);
    close(context->events);
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    *attr = (struct ibv_device_attr){.max_mr_size = UINT64_MAX,
                                     .vendor_id = 1,
                                     .max_sge = 30,
                                     .max_sge_rd = 4,
                                     .max_qp_rd_atom = 16,
                                     .max_qp_init_rd_atom = 16,
                                     .atomic_cap = sim.atomics,
                                     .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    const struct sim_nic *nic = &sim.nics[sim_nic_of(context)];

    sim_slow_call();
    *(struct ibv_port_attr *)attr = (struct ibv_port_attr){
        .state = nic->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .active_mtu = IBV_MTU_4096,
        .gid_tbl_len = GIDS,
        .pkey_tbl_len = T_COUNT(nic->pkeys),
        .max_msg_sz = 512 * KIB,
        .lid = nic->addresses[0] ? 0 : 1 + sim_nic_of(context),
        .active_width = nic->slow ? 1 : 2,
        .active_speed = nic->slow ? 32 : 128,
        .link_layer = nic->addresses[0] ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND};
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    *pkey = htons(sim.nics[sim_nic_of(context)].pkeys[index]);
    return 0;
}

bool sim_gid(int number, unsigned index, struct ibv_gid_entry *entry)
{
    const struct sim_nic *nic = &sim.nics[number];
    const char *address = index < GIDS ? nic->addresses[index / 2] : NULL;

    *entry = (struct ibv_gid_entry){
        .gid.raw = {0xfe, 0x80, [15] = 1 + number}, .gid_index = index, .port_num = 1};
    if (!address)
        return !index;
    entry->gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff}};
    entry->gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    entry->ndev_ifindex = nic->foreign >> index / 2 & 1 ? SIM_FOREIGN : 1;
    return inet_pton(AF_INET, address, entry->gid.raw + 12) ||
           inet_pton(AF_INET6, address, entry->gid.raw);
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t room, uint32_t flags, size_t size)
{
    unsigned count = 0;

    while (count < room && sim_gid(sim_nic_of(context), count, &entries[count]))
        count++;
    return count;
}

void sim_event(int nic, enum ibv_event_type type)
{
    struct ibv_async_event event = {.element.port_num = 1, .event_type = type};
    struct sim_context *context;

    sim_lock();
    for (unsigned i = 0; type == IBV_EVENT_DEVICE_FATAL && i < SIM_QPS; i++)
        if (sim_fabric->qp_slots[i].pid == sim_pid && sim_fabric->qps[i].nic == nic)
            sim_fabric->qps[i].dead = true;
    LIST_FOREACH(context, &contexts, entry)
        SIM_CHECK(context->nic != nic || write(context->events, &event, sizeof(event)) > 0);
    sim_unlock();
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    return read(context->async_fd, event, sizeof(*event)) > 0 ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = calloc(1, sizeof(*pd));

    SIM_CHECK(pd);
    pd->context = context;
    return pd;
}

/* Its `handle` counts its registrations. */
int ibv_dealloc_pd(struct ibv_pd *pd)
{
    SIM_CHECK(!pd->handle);
    free(pd);
    return 0;
}

static void take_time_to_pin(int nic)
{
    int none = 0;

    atomic_compare_exchange_strong(&sim.first_pinned, &none, 1 + nic);
    if (sim.pinning++)
        sim.pinned_together = true;
    usleep(sim.pin_us);
    sim.pinning--;
}

static struct ibv_mr *add_mr(struct ibv_pd *pd, uint64_t address, size_t length, unsigned access)
{
    int gpu = sim_gpu_of(address);
    uint64_t shift = sim_shift_of(address);

    sim_slow_call();
    if (length >= MIB && sim.nics[sim_nic_of(pd->context)].refuses_memory) {
        errno = EINVAL;
        return NULL;
    }
    if (length >= MIB && sim.pin_us)
        take_time_to_pin(sim_nic_of(pd->context));
    sim.relaxed_registrations += !!(access & IBV_ACCESS_RELAXED_ORDERING);
    sim_lock();

    uint32_t number = sim_slot_take(sim_fabric->mr_slots, SIM_MRS);
    struct sim_mr *mr = &sim_fabric->mrs[number % SIM_MRS];

    *mr = (struct sim_mr){{pd->context, pd, (void *)address, length, 0, 2 * number, 2 * number + 1},
                          access,
                          gpu,
                          shift};
    pd->handle++;
    sim_unlock();
    return &mr->ibv;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access)
{
    bool on_gpu = sim_gpu_of(iova) >= 0;

    if (on_gpu && !sim.peermem) {
        errno = EFAULT;
        return NULL;
    }
    sim.peermem_registrations += on_gpu;
    return add_mr(pd, iova, length, access);
}

/* The descriptor holds the range that it stands for. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    uint64_t range[2];

    if (!(sim.dmabuf_nics >> sim_nic_of(pd->context) & 1)) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    SIM_CHECK(pread(fd, range, sizeof(range), 0) == sizeof(range));
    SIM_CHECK(range[0] + offset == iova && offset + length <= range[1]);
    sim.dmabuf_registrations++;
    return add_mr(pd, iova, length, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    sim_slow_call();
    sim_lock();
    mr->pd->handle--;
    sim_fabric->mr_slots[mr->lkey / 2 % SIM_MRS].pid = 0;
    sim_unlock();
    return 0;
}

const struct sim_mr *sim_find_mr(const struct sim_qp *qp, uint32_t key, uint64_t address,
                                 uint64_t length, unsigned access)
{
    const struct sim_mr *mr = &sim_fabric->mrs[key / 2 % SIM_MRS];
    bool remote = access & ~IBV_ACCESS_LOCAL_WRITE;
    bool allows = sim_fabric->mr_slots[key / 2 % SIM_MRS].pid == sim_owner(qp) &&
                  key == (remote ? mr->ibv.rkey : mr->ibv.lkey) && mr->ibv.pd == qp->ibv.pd &&
                  (mr->access & access) == access && address >= (uintptr_t)mr->ibv.addr &&
                  address + length <= (uintptr_t)mr->ibv.addr + mr->ibv.length;

    return allows ? mr : NULL;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

int ibv_fork_init(void)
{
    return 0;
}
