/* The smallest engine that core accepts, and an agent whose peer is the test. */
#include "test/unit/puppet.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/core/entry/lifecycle.h"
#include "plugin/core/entry/register.h"
#include "plugin/core/progress/accept.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/team/team.h"

struct puppet puppet;

static void must(bool held, const char *what)
{
    if (!held) {
        fprintf(stderr, "puppet: cannot %s: %s\n", what, hw_error());
        abort();
    }
}

static void *reserve(struct hw_lane *lane, size_t *length)
{
    static uint8_t discarded[1 << 16];
    size_t room = sizeof(puppet.pipe_out) - hw_min(puppet.pipe_out_length, sizeof(puppet.pipe_out));

    *length = room ? hw_min(room, puppet.max_span) : sizeof(discarded);
    return room ? puppet.pipe_out + puppet.pipe_out_length : discarded;
}

static void commit(struct hw_lane *lane, size_t length)
{
    puppet.pipe_out_length += length;
}

static const void *peek(struct hw_lane *lane, size_t *length)
{
    *length = hw_min(puppet.pipe_in_length, puppet.max_span);
    return *length ? puppet.pipe_in : NULL;
}

static void consume(struct hw_lane *lane, size_t length)
{
    puppet.pipe_in += length;
    puppet.pipe_in_length -= length;
}

static int key_export(struct hw_lane *lane, const struct hw_extent *region, void *mem,
                      struct hw_msg *out)
{
    *out = (struct hw_msg){"key", 3};
    return HAUL_OK;
}

static int key_import(struct hw_key *key, const struct hw_msg *in)
{
    return in->length == 3 && !memcmp(in->data, "key", 3) ? HAUL_OK : hw_fail(HAUL_EIO, "bad key");
}

static int reach(struct hw_lane *lane, const struct hw_extent *local, void *mem)
{
    puppet.reaches++;
    return HAUL_OK;
}

static void post(struct hw_lane *lane, struct hw_batch *batch)
{
    hw_batch_done(batch, HAUL_OK);
}

static int conn_open(struct hw_conn *conn)
{
    static const struct hw_pipe_ops pipe = {reserve, commit, peek, consume};
    static const struct hw_direct_ops direct = {key_export, key_import, .check_local = reach,
                                                .post = post};
    static struct hw_lane lanes[2];

    lanes[0] = (struct hw_lane){"ring", conn, NULL, &pipe, .pairs = HW_ALL_PAIRS};
    lanes[1] = (struct hw_lane){"map",
                                conn,
                                &direct,
                                .pairs = HW_ALL_PAIRS,
                                .depth = 1,
                                .max_batch_bytes = HW_MIB,
                                .max_batch_segments = 16,
                                .fixed_ns = 1};
    conn->lanes[conn->lane_count++] = &lanes[0];
    conn->lanes[conn->lane_count++] = &lanes[1];
    hw_conn_ready(conn);
    return conn->initiator ? hw_conn_send(conn, &(struct hw_msg){"hi", 2}) : HAUL_OK;
}

static int conn_message(struct hw_conn *conn, const struct hw_msg *message)
{
    return HAUL_OK;
}

static bool conn_progress(struct hw_conn *conn)
{
    return false;
}

static int64_t conn_arm(struct hw_conn *conn)
{
    return HW_SLEEP_FOREVER;
}

static int conn_close(struct hw_conn *conn)
{
    return HAUL_OK;
}

static void conn_free(struct hw_conn *conn)
{
}

static void engine_close(struct hw_engine *engine)
{
}

static void make_agent(void)
{
    static const struct hw_engine_ops engine = {"local",
                                                1,
                                                .close = engine_close,
                                                .conn_open = conn_open,
                                                .conn_message = conn_message,
                                                .conn_progress = conn_progress,
                                                .conn_arm = conn_arm,
                                                .conn_close = conn_close,
                                                .conn_free = conn_free};
    static const struct haul_option options[] = {
        {"bind", "127.0.0.1"},  {"engine", "local"},   {"progress_thread", "off"},
        {"log_level", "error"}, {"busy_timeout", "0"}, {"sm_budget", "unlimited"}};
    struct haul_agent_params params = {sizeof(params), HAUL_AGENT_FAILURE_EVENTS, "agent", options,
                                       HW_COUNT(options)};

    must(!hw_agent_create(&params, &puppet.agent), "create an agent");

    struct hw_engine *first = &puppet.agent->engines[0].engine;

    first->ops->close(first);
    first->ops = &engine;
}

static void make_regions(void)
{
    static bool mapped;
    uint8_t *writable = hw_pointer(PUPPET_WRITABLE);
    uint8_t *read_only = hw_pointer(PUPPET_READ_ONLY);
    const size_t size = PUPPET_REGION_SIZE;
    struct haul_region_params first = {sizeof(first), 0, writable, size, "kv"};
    struct haul_region_params second = {sizeof(second), HAUL_REGION_READ_ONLY, read_only, size};
    haul_region_t region;

    mapped = mapped ||
             (mmap(writable - size, 5 * size, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == writable - size &&
              !mprotect(writable, size, PROT_READ | PROT_WRITE) &&
              !mprotect(read_only, size, PROT_READ));
    must(mapped, "map the regions");
    memset(writable, 0, size);
    must(!hw_region_register(puppet.agent, &first, &puppet.writable) &&
             !hw_region_register(puppet.agent, &second, &region),
         "register");
}

static void share_regions(void)
{
    for (uint64_t id = 1; id <= 2; id++) {
        struct hw_region_ref *ours = hw_region_table_by_id(&puppet.agent->regions, id);
        struct hw_region_ref *theirs = hw_region_ref_new(&(struct hw_region_record){ours->extent});

        must(theirs && !hw_region_table_add(&hw_initiator_of(puppet.session)->regions, theirs),
             "add a region");
        hw_region_ref_put(theirs);
        hw_region_ref_put(ours);
    }
}

/* In place of a handshake. */
static void share_seals(struct nt_seals *agents)
{
    static const uint8_t secrets[2][NT_KEY_SIZE] = {{1}, {2}};

    must(!nt_seal_start(&puppet.seals.out, secrets[0], true) &&
             !nt_seal_start(&agents->in, secrets[0], false) &&
             !nt_seal_start(&agents->out, secrets[1], true) &&
             !nt_seal_start(&puppet.seals.in, secrets[1], false),
         "make seals");
}

void puppet_open(bool initiator)
{
    struct nt_conn_request request = {
        .hello = {NT_OPEN, .agent_id = 9, .notify_window = HW_MIB, .name = "peer"}};
    struct nt_handshake_msg msg = {.length = 0};
    struct nt_welcome welcome;
    uint64_t cursor = 0;
    int fds[2];

    puppet = (struct puppet){.max_span = SIZE_MAX};
    if (nt_crypto_check()) {
        printf("skipped: %s\n", hw_error());
        exit(77);
    }
    make_agent();
    share_seals(&request.seals);
    make_regions();
    must(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), "make sockets");
    puppet.fd = fds[0];
    request.fd = fds[1];
    if (initiator) {
        must(!hw_peer_table_begin_load(puppet.agent, &(struct nt_contact){9, .name = "peer"},
                                       &puppet.session) &&
                 !nt_link_accept(&puppet.session->link, &request),
             "open the session");
        hw_session_lock(puppet.session);
        hw_session_set_state(puppet.session, HW_SESSION_OPEN);
        puppet.session->link.heartbeat_at = INT64_MAX; /* no frame may depend on the time */
        hw_session_unlock(puppet.session);
        share_regions();
    } else {
        must(!hw_accept(&request, puppet.agent), "admit the peer");
        puppet.session = hw_peer_table_next(puppet.agent, HW_ALL_PEERS, &cursor);
        hw_target_of(puppet.session)->deadline.at = INT64_MAX;
    }
    puppet_run();
    must(!nt_handshake_msg_receive(puppet.fd, &msg, NULL), "receive the welcome");

    struct hw_reader in = nt_handshake_msg_body(&msg);

    must(!nt_welcome_get(&in, &puppet.seals.in, &welcome), "read the welcome");
}

void puppet_hold_selecting_blob(void)
{
    hw_target_of(puppet.session)->has_full_scope = false;
    memset(puppet.agent->secrets.current.key, 0, NT_KEY_SIZE);
}

void puppet_close(void)
{
    nt_link_fail(&puppet.session->link, hw_fail(HAUL_ELOST, "the test is over"));
    puppet.pipe_in_length = 0;
    hw_session_leave(puppet.session, true);
    puppet_run();
    must(!hw_agent_destroy(puppet.agent, hw_teams_close), "destroy the agent");
    hw_session_put(puppet.session);
    hw_object_put(&puppet.agent->object);
    close(puppet.fd);
    nt_seals_end(&puppet.seals);
    nt_fifo_free(&puppet.received);
}

void puppet_run(void)
{
    hw_session_lock(puppet.session);
    while (hw_session_step(puppet.session))
        ;
    hw_session_unlock(puppet.session);
}

void puppet_put(const void *bytes, size_t length)
{
    static uint8_t record[NT_RECORD_MAX + NT_RECORD_EXTRA];

    if (!length)
        return;
    must(
        length <= NT_RECORD_MAX &&
            !nt_seal_put(&puppet.seals.out, &(struct iovec){(void *)bytes, length}, length, record),
        "seal a record");
    send(puppet.fd, record, length + NT_RECORD_EXTRA, MSG_NOSIGNAL);
}

void puppet_send(const void *bytes, size_t length)
{
    puppet_put(bytes, length);
    puppet_run();
}

void puppet_pipe(const void *bytes, size_t length)
{
    puppet.pipe_in = bytes;
    puppet.pipe_in_length = length;
    puppet_run();
}

static bool receive_record(void)
{
    static uint8_t record[NT_RECORD_MAX + NT_RECORD_EXTRA];
    ssize_t got = recv(puppet.fd, record, sizeof(record), MSG_PEEK);
    size_t length;

    if (got <= 0 || nt_record_find(record, (size_t)got, &length))
        return false;
    recv(puppet.fd, record, length + NT_RECORD_EXTRA, 0);

    uint8_t *room = nt_fifo_room(&puppet.received, length);

    must(room && !nt_seal_get(&puppet.seals.in, record, length, room), "open a record");
    puppet.received.tail += length;
    return true;
}

size_t puppet_receive(void *bytes, size_t room)
{
    while (receive_record())
        ;

    size_t length = hw_min(room, nt_fifo_length(&puppet.received));

    if (length)
        memcpy(bytes, nt_fifo_front(&puppet.received), length);
    nt_fifo_drop(&puppet.received, length);
    return length;
}
