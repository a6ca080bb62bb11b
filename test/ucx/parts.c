/* The receiver, the reaper and the reader of UCX's report, alone: cases that no network gives. */
#include "test/support/support.h"
#include "ucx_backend/options.h"
#include "ucx_backend/ucx.h"

#define COOKIE 0x1234

const bool t_loads_library_itself = true;
struct ucx_library hw_ucx;

void hw_conn_wake(struct hw_conn *conn)
{
}

void hw_ucx_conn_set_error(struct ucx_conn *conn, int status)
{
    conn->broken = true;
}

void hw_ucx_unmap(struct ucx_context *context, ucp_mem_h memh)
{
    FAIL("nothing was mapped");
}

/* A flush stays under way until the case ends it. */
void hw_ucx_endpoint_close(struct ucx_conn *conn, bool force)
{
    if (force)
        conn->ep = NULL;
    else
        conn->requests++;
}

static void free_buffers(void *arg)
{
    struct ucx_conn *conn = arg;

    hw_ucx_receive_clear(conn);
    hw_ucx_chunk_trim(conn->worker);
}

static struct ucx_conn *new_conn(void)
{
    struct ucx_conn *conn = t_alloc(sizeof(*conn));
    struct ucx_worker *worker = t_alloc(sizeof(*worker));

    worker->ucx = t_alloc(sizeof(*worker->ucx));
    worker->ucx->window = UCX_MIN_WINDOW;
    CHECK(hw_index_add(&worker->conns, &conn->in_worker, 0, 0));
    conn->worker = worker;
    conn->cookie = COOKIE;
    return t_defer(free_buffers, conn);
}

static void arrive(struct ucx_conn *conn, struct ucx_header header, size_t size, const char *text)
{
    hw_ucx_receive(conn->worker, &header, size, (void *)text, strlen(text),
                   &(ucp_am_recv_param_t){0});
}

static void arrive_at(struct ucx_conn *conn, uint64_t offset, const char *text)
{
    arrive(conn, (struct ucx_header){COOKIE, .offset = offset}, sizeof(struct ucx_header), text);
}

T_CASE(messages_that_overtake_are_put_in_order)
{
    struct ucx_conn *conn = new_conn();

    arrive_at(conn, 4, "ef");
    arrive_at(conn, 6, "g");
    arrive_at(conn, 2, "cd");
    CHECK_EQ(conn->pipe.received, 0);
    arrive_at(conn, 0, "ab");
    CHECK_EQ(conn->pipe.received, 7);
    CHECK_STR(conn->pipe.head->data, "abcdefg");
    CHECK(!conn->pipe.early && !conn->broken);
}

T_CASE(messages_without_the_cookie_are_dropped)
{
    struct ucx_conn *conn = new_conn();
    size_t size = sizeof(struct ucx_header);

    arrive(conn, (struct ucx_header){COOKIE + 1}, size, "x");
    arrive(conn, (struct ucx_header){COOKIE, .slot = 1}, size, "x");
    arrive(conn, (struct ucx_header){COOKIE, .slot = UINT32_MAX}, size, "x");
    arrive(conn, (struct ucx_header){COOKIE}, size - 1, "x");
    conn->closed = true;
    arrive_at(conn, 0, "x");
    CHECK_EQ(conn->worker->ucx->counters[UCX_MESSAGES_DROPPED], 5);
    CHECK(!conn->pipe.received && !conn->broken);
}

T_CASE(messages_out_of_step_break_the_connection)
{
    const uint64_t offsets[] = {0, 1, UCX_MIN_WINDOW - 1, UINT64_MAX};

    for (size_t i = 0; i < T_COUNT(offsets); i++) {
        struct ucx_conn *conn = new_conn();

        arrive_at(conn, 0, "ab");
        arrive_at(conn, offsets[i], "cd");
        CHECK(conn->broken && conn->pipe.received == 2);
    }

    struct ucx_conn *conn = new_conn();

    arrive(conn, (struct ucx_header){COOKIE, .consumed = 1}, sizeof(struct ucx_header), "");
    CHECK(conn->broken);
}

static struct ucx_conn *retire(struct ucx_worker *worker, uint32_t slot, int64_t held_until)
{
    struct ucx_conn *conn = calloc(1, sizeof(*conn));

    CHECK(conn && hw_index_add(&worker->conns, &conn->in_worker, slot, 0));
    conn->worker = worker;
    conn->ep = (ucp_ep_h)conn;
    conn->slot = slot;
    conn->cookie = COOKIE;
    conn->closed = true;
    conn->held_until = held_until;
    hw_ucx_retire(conn);
    hw_ucx_reap(worker);
    return conn;
}

T_CASE(reaping_looks_only_at_connections_with_news)
{
    struct ucx_worker *worker = new_conn()->worker;
    struct ucx_conn *conns[] = {retire(worker, 1, 0), retire(worker, 2, INT64_MAX),
                                retire(worker, 3, hw_now() + 20 * HW_MS)};

    CHECK(conns[0]->flushing && !conns[1]->flushing);
    arrive(conns[1], (struct ucx_header){COOKIE, .slot = 2}, sizeof(struct ucx_header), "");
    hw_ucx_reap(worker);
    CHECK(conns[1]->flushing);
    CHECK_SOON((hw_ucx_reap(worker), conns[2]->flushing));
    for (size_t i = 0; i < T_COUNT(conns); i++)
        conns[i]->requests = 0;
    for (size_t i = 0; i < T_COUNT(conns); i++) {
        ucx_reap_at(conns[i], 0);
        hw_ucx_reap(worker);
        CHECK_EQ(hw_index_count(&worker->retired), T_COUNT(conns) - 1 - i);
    }
    CHECK_EQ(hw_index_count(&worker->conns), 1);
}

#define LANE(n, transport, md, uses)                                                               \
    "#    lane[" #n "]:  " #n ":" transport ".0 md[" #md "]  -> md[" #md "]/ib/sysdev[255] " uses  \
    "\n"

static struct ucx_transports parse(const char *text, bool protocols)
{
    struct ucx_transports transports;

    hw_ucx_transports_parse(text, protocols, &transports);
    return transports;
}

T_CASE(transports_accept_one_nic)
{
    struct ucx_transports transports = parse(LANE(0, "rc_mlx5/mlx5_0:1", 3, "rma_bw#0 am")
                                                 LANE(1, "ud_mlx5/mlx5_1:1", 4, "keepalive wireup"),
                                             true);

    CHECK(!transports.refusal[0] && !transports.sockets && transports.remote_mds == 8 &&
          transports.local_mds == 8);
    transports =
        parse(LANE(0, "rc_verbs/rxe0:1", 1, "am") "#   put[0]: 0..<short>..(inf)\n", false);
    CHECK(!transports.refusal[0] && transports.remote_mds == 2);
}

T_CASE(transports_refuse_what_they_cannot_vouch_for)
{
    CHECK_HAS(parse("", true).refusal, "emulate");
    CHECK_HAS(parse(LANE(0, "tcp/eth0", 1, "am"), true).refusal,
              "emulate put and get over tcp/eth0");
    CHECK_HAS(parse(LANE(0, "tcp/eth0", 1, "rma_bw#0 am"), true).refusal, "no NIC checks");
    CHECK_HAS(parse(LANE(0, "rc_mlx5/mlx5_0:1", 1, "rma_bw#0 am"), false).refusal, "emulate");
    CHECK_HAS(parse(LANE(0, "rc_mlx5/mlx5_0:1", 64, "rma_bw#0"), true).refusal, "no NIC checks");
    CHECK_HAS(parse(LANE(0, "rc_mlx5/mlx5_0:1", 1, "rma_bw#0 am")
                        LANE(1, "rc_mlx5/mlx5_1:1", 2, "rma_bw#1"),
                    true)
                  .refusal,
              "several");
}
