/* The simulated NICs and their registrations. */
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "test/verbs/sim/sim.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_device devices[V_DEVICES];
static LIST_HEAD(, sim_mr) mrs;

void sim_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sim_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

int sim_nic_of(const struct ibv_context *context)
{
    return ((const struct sim_context *)context)->nic;
}

static struct ibv_device **get_device_list(int *count)
{
    struct ibv_device **list = calloc(V_DEVICES + 1, sizeof(*list));

    CHECK(list);
    for (int i = 0; i < V_DEVICES; i++) {
        snprintf(devices[i].name, sizeof(devices[i].name), "sim%d", i);
        snprintf(devices[i].ibdev_path, sizeof(devices[i].ibdev_path), "%s/class/infiniband/sim%d",
                 sim.sysfs, i);
        list[V_DEVICES - 1 - i] = &devices[i];
    }
    *count = V_DEVICES;
    return list;
}

static void free_device_list(struct ibv_device **list)
{
    free(list);
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    struct sim_context *context = calloc(1, sizeof(*context));

    CHECK(context);
    context->nic = (int)(device - devices);
    context->ibv.device = device;
    context->ibv.async_fd = eventfd(0, EFD_CLOEXEC);
    sim_fill_queue_ops(&context->ibv.ops);
    return &context->ibv;
}

static int close_device(struct ibv_context *context)
{
    close(context->async_fd);
    free(context);
    return 0;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
    *attr = (struct ibv_device_attr){.max_mr_size = UINT64_MAX,
                                     .vendor_id = 1,
                                     .max_sge = 4,
                                     .max_sge_rd = 4,
                                     .max_qp_rd_atom = 16,
                                     .max_qp_init_rd_atom = 16,
                                     .atomic_cap = sim.atomics,
                                     .phys_port_cnt = 1};
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
    *(struct ibv_port_attr *)attr = (struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
                                                           .active_mtu = IBV_MTU_4096,
                                                           .gid_tbl_len = 1,
                                                           .max_msg_sz = 512 * KIB,
                                                           .lid = 1 + sim_nic_of(context),
                                                           .active_width = 2,
                                                           .active_speed = 128,
                                                           .link_layer = IBV_LINK_LAYER_INFINIBAND};
    return 0;
}

static ssize_t query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                               size_t room, uint32_t flags, size_t size)
{
    *entries = (struct ibv_gid_entry){.gid.raw = {0xfe, 0x80, [15] = 1 + sim_nic_of(context)},
                                      .port_num = 1};
    return 1;
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    errno = EAGAIN;
    return -1;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = calloc(1, sizeof(*pd));

    CHECK(pd);
    pd->context = context;
    return pd;
}

static int dealloc_pd(struct ibv_pd *pd)
{
    struct sim_mr *mr;

    sim_lock();
    LIST_FOREACH(mr, &mrs, entry)
        CHECK_THAT(mr->ibv.pd != pd, "a registration was left behind");
    sim_unlock();
    free(pd);
    return 0;
}

static struct ibv_mr *add_mr(struct ibv_pd *pd, uint64_t address, size_t length, unsigned access)
{
    static uint32_t keys;
    struct sim_mr *mr = calloc(1, sizeof(*mr));

    CHECK(mr);
    sim.relaxed_registrations += !!(access & IBV_ACCESS_RELAXED_ORDERING);
    sim_lock();
    keys += 2;
    mr->ibv = (struct ibv_mr){pd->context, pd, (void *)address, length, 0, keys, keys + 1};
    mr->access = access;
    LIST_INSERT_HEAD(&mrs, mr, entry);
    sim_unlock();
    return &mr->ibv;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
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
static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                    uint64_t iova, int fd, int access)
{
    uint64_t range[2];

    if (!(sim.dmabuf_nics >> sim_nic_of(pd->context) & 1)) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    CHECK_EQ(pread(fd, range, sizeof(range), 0), sizeof(range));
    CHECK_EQ(range[0] + offset, iova);
    CHECK(offset + length <= range[1]);
    sim.dmabuf_registrations++;
    return add_mr(pd, iova, length, access);
}

static int dereg_mr(struct ibv_mr *mr)
{
    sim_lock();
    LIST_REMOVE((struct sim_mr *)mr, entry);
    sim_unlock();
    free(mr);
    return 0;
}

bool sim_allows(const struct ibv_pd *pd, uint32_t key, uint64_t address, uint64_t length,
                unsigned access)
{
    bool remote = access & ~IBV_ACCESS_LOCAL_WRITE;
    struct sim_mr *mr;

    LIST_FOREACH(mr, &mrs, entry)
        if (key == (remote ? mr->ibv.rkey : mr->ibv.lkey))
            return mr->ibv.pd == pd && (mr->access & access) == access &&
                   address >= (uintptr_t)mr->ibv.addr &&
                   address + length <= (uintptr_t)mr->ibv.addr + mr->ibv.length;
    return false;
}

static enum ibv_fork_status is_fork_initialized(void)
{
    return IBV_FORK_UNNEEDED;
}

void sim_fill_device_api(void)
{
    hv_api.ibv_get_device_list = get_device_list;
    hv_api.ibv_free_device_list = free_device_list;
    hv_api.ibv_open_device = open_device;
    hv_api.ibv_close_device = close_device;
    hv_api.ibv_query_device = query_device;
    hv_api.ibv_query_port = query_port;
    hv_api._ibv_query_gid_table = query_gid_table;
    hv_api.ibv_get_async_event = get_async_event;
    hv_api.ibv_alloc_pd = alloc_pd;
    hv_api.ibv_dealloc_pd = dealloc_pd;
    hv_api.ibv_reg_mr_iova2 = reg_mr;
    hv_api.ibv_reg_dmabuf_mr = reg_dmabuf_mr;
    hv_api.ibv_dereg_mr = dereg_mr;
    hv_api.ibv_is_fork_initialized = is_fork_initialized;
}
