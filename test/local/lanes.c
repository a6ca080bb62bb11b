/* What is peculiar to each host lane, and to the copy threads, through the ABI. */
#include <dirent.h>
#include <sys/mman.h>

#include "test/support/support.h"

#define RING "engine=local local_copy_threads=0 disable=local/map,local/process_vm"
#define MAP "engine=local disable=local/ring,local/process_vm"
#define PROCESS_VM "engine=local disable=local/ring,local/map"
#define THREADS " local_copy_threads=3"

#define SIZE (24 * MIB)

static unsigned copy_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    unsigned count = 0;
    char text[300];

    CHECK(tasks);
    for (struct dirent *task; (task = readdir(tasks));) {
        snprintf(text, sizeof(text), "/proc/self/task/%s/comm", task->d_name);

        FILE *file = fopen(text, "r");

        if (file) {
            count += fgets(text, sizeof(text), file) && !strcmp(text, "haulway-copy\n");
            fclose(file);
        }
    }
    closedir(tasks);
    return count;
}

struct mappings {
    unsigned count;
    uint64_t resident;
};

static struct mappings mappings_of(const char *label)
{
    FILE *file = fopen("/proc/self/smaps", "r");
    struct mappings found = {0};
    bool inside = false;
    char line[512];

    CHECK(file);
    while (fgets(line, sizeof(line), file)) {
        if (strstr(line, label)) {
            found.count++;
            inside = true;
        } else if (inside && !strncmp(line, "Rss:", 4)) {
            found.resident += strtoull(line + 4, NULL, 10) * KIB;
            inside = false;
        }
    }
    fclose(file);
    return found;
}

static struct t_link link_on(enum t_memory kind, const char *options)
{
    struct t_config saved = t_config;

    t_config.local = t_config.remote = kind;

    struct t_link link = t_link(t_other, SIZE, T_ONE_WAY, options);

    t_config = saved;
    return link;
}

/* Both sides skip if the machine forbids the lane. */
static struct t_link process_vm_link(const char *options)
{
    struct t_link link = link_on(T_HOST, options);
    bool denied = false;

    if (t_initiator)
        denied = t_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, 8), NULL) == HAUL_ENOPATH &&
                 strstr(haul->last_error(), "denied");
    if (t_swap_u64(t_other, denied) || denied)
        t_skip("this machine denies process_vm calls");
    return link;
}

/* Covers the buffers with blocks of odd sizes, last first so that none are merged. */
static haul_xfer_t prepare_all(const struct t_link *link, uint32_t op)
{
    size_t room = 20000;
    struct haul_block *blocks = t_alloc(room * sizeof(*blocks));
    uint64_t state = t_config.seed;
    size_t count = 0;

    for (uint64_t end = SIZE; end; count++) {
        uint64_t length = t_random(&state) % (count % 2000 ? 2000 : 3 * MIB) + 1;

        if (length > end || count == room - 1)
            length = end;
        end -= length;
        blocks[count] = (struct haul_block){link->buf->address + end, link->remote + end, length};
    }
    return t_prepare(link->peer, op, blocks, count);
}

static void move_with_threads(struct t_link link, const char *path)
{
    if (t_initiator) {
        haul_xfer_t write = prepare_all(&link, HAUL_WRITE);

        t_move(&link, HAUL_WRITE, 0, 0, 4096);
        CHECK_SOON(!copy_threads());
        CHECK_OK(t_run(write, NULL));
        CHECK_STR(t_xfer_info(write).path, path);
        CHECK_EQ(copy_threads(), 3);
        t_fill(link.buf, 0);
        CHECK_OK(t_run(prepare_all(&link, HAUL_READ), NULL));
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_INITIATOR_SEED);
}

static void cancel_with_threads(struct t_link link)
{
    if (!t_initiator)
        return;

    haul_xfer_t read = prepare_all(&link, HAUL_READ);

    for (int64_t delay = 0; delay < 4000; delay += 500) {
        CHECK_POSTED(haul->xfer_post(read, NULL));
        haul->xfer_wait(read, delay);
        CHECK_SOON(haul->xfer_cancel(read) == HAUL_OK);
        t_fill(link.buf, 7);
        t_sleep(2000);
        CHECK_FILLED(link.buf, 7);
    }
    CHECK_OK(t_run(read, NULL));
    CHECK_BYTES(link.buf, 8, SIZE - 8, T_TARGET_SEED, 8);
}

T_PAIR(threads_copy_mapped_memory)
{
    move_with_threads(link_on(T_SHARED, MAP THREADS), "local/map");
}

T_PAIR(threads_copy_with_process_vm)
{
    move_with_threads(process_vm_link(PROCESS_VM THREADS), "local/process_vm");
}

T_PAIR(threads_stop_on_cancel_of_mapped_memory)
{
    cancel_with_threads(link_on(T_SHARED, MAP THREADS));
}

T_PAIR(threads_stop_on_cancel_of_process_vm)
{
    cancel_with_threads(process_vm_link(PROCESS_VM THREADS));
}

/* The kernel stops short at the page, and the retry from there fails. */
static void run_into_protected_page(struct t_link link)
{
    size_t page = 64 * KIB;

    if (!t_initiator)
        CHECK(!mprotect(t_at(link.buf, SIZE / 2 + page), page, PROT_READ));
    t_barrier(t_other);
    if (t_initiator) {
        CHECK_ERROR(t_run(t_prepare_one(&link, HAUL_WRITE, 0, 0, SIZE), NULL), HAUL_EIO,
                    "does not allow the access");
        t_move(&link, HAUL_WRITE, 0, 0, SIZE / 2);
    }
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, SIZE / 2, T_INITIATOR_SEED, 0);
}

T_PAIR(process_vm_reports_a_short_copy)
{
    run_into_protected_page(process_vm_link(PROCESS_VM " local_copy_threads=0"));
}

T_PAIR(threads_report_a_short_copy)
{
    run_into_protected_page(process_vm_link(PROCESS_VM THREADS));
}

T_PAIR(regions_of_one_allocation_share_a_mapping)
{
    struct t_buf *buf = t_buf(t_initiator ? T_HOST : T_SHARED, 8 * MIB, t_initiator);
    haul_agent_t agent = t_agent(NULL, 0, MAP);
    uint64_t remote = t_swap_u64(t_other, buf->address);

    for (size_t i = 0; i < 8; i++)
        t_region_at(agent, buf, i * MIB, MIB, 0, NULL);
    if (t_initiator) {
        haul_peer_t peer = t_load(agent, t_receive_blob(t_other));
        struct haul_block blocks[8];

        for (size_t i = 0; i < 8; i++)
            blocks[i] = (struct haul_block){buf->address + i * MIB, remote + i * MIB, MIB};
        CHECK_OK(t_run(t_prepare(peer, HAUL_WRITE, blocks, 8), NULL));
        CHECK_EQ(mappings_of("haulway-arena").count, 1);
        CHECK_OK(haul->peer_remove(peer));
        CHECK_SOON(!mappings_of("haulway-arena").count);
    } else {
        struct t_blob blob = t_export(agent, NULL);

        t_send(t_other, blob.data, blob.length);
    }
    t_barrier(t_other);
    CHECK_FILLED(buf, 1);
}

T_PAIR(ring_comes_with_first_use_and_shrinks_when_idle)
{
    struct t_link link = link_on(T_HOST, RING);

    if (t_initiator) {
        CHECK_SOON(t_peer_info(link.peer).state == HAUL_PEER_CONNECTED);
        CHECK_EQ(mappings_of("haulway-ring").count, 0);
        t_move(&link, HAUL_READ, 0, 0, SIZE / 2);
        t_move(&link, HAUL_WRITE, 0, 0, SIZE / 2);
        CHECK_EQ(mappings_of("haulway-ring").count, 1);
        CHECK_SOON(mappings_of("haulway-ring").resident <= 64 * KIB);
        t_move(&link, HAUL_READ, SIZE / 2, SIZE / 2, SIZE / 2);
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, T_TARGET_SEED);
}
