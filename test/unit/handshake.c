/* Both sides of a handshake over a socket pair, the stored messages, and records. */
#include <stdio.h>
#include <unistd.h>

#include "notify/handshake_client.h"
#include "notify/handshake_server.h"
#include "notify/ticket.h"
#include "plugin/base/error.h"
#include "test/support/check.h"
#include "test/unit/stored.h"

#define AGENT_ID 0x1122334455667788

static struct nt_self self = {
    .contact = {.id = AGENT_ID, .token = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}},
    .key = "",
    .ticket_key = {42}};

static struct {
    int fd; /* the client's */
    struct nt_client client;
    struct nt_server server;
} conn = {.fd = -1};

static void connect_to(enum nt_port port)
{
    int fds[2];

    if (conn.fd >= 0) {
        close(conn.fd);
        close(conn.server.request.fd);
    }
    nt_client_end(&conn.client);
    nt_server_end(&conn.server);
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
    conn.fd = fds[0];
    conn.server = (struct nt_server){port, .request = {fds[1], port == NT_PORT_LOCAL}};
}

/* Takes what has arrived at `fd` out of the connection. */
static struct stored intercept(int fd)
{
    struct stored out;
    ssize_t got = recv(fd, out.bytes, sizeof(out.bytes), 0);

    CHECK(got > 0 && (size_t)got < sizeof(out.bytes));
    out.length = (size_t)got;
    return out;
}

/* Checks what waits at `fd`, and leaves it there. */
static void expect_stored(int fd, const char *name)
{
    uint8_t bytes[NT_HANDSHAKE_MSG_SIZE];
    ssize_t got = recv(fd, bytes, sizeof(bytes), MSG_PEEK);

    CHECK(got > 0);
    check_same_bytes(bytes, (size_t)got, "handshake", name);
}

static void inject(int fd, struct stored bytes)
{
    CHECK_EQ(send(fd, bytes.bytes, bytes.length, 0), bytes.length);
}

static void test_stored_messages(void)
{
    const struct nt_opening opening = {NT_OPEN, false, AGENT_ID, {4, {7}}};
    const struct nt_hello hello = {0,
                                   0x99,
                                   0xabcd,
                                   4096,
                                   32 * HW_MIB,
                                   7002,
                                   .source = {IN6ADDR_LOOPBACK_INIT, 50000},
                                   .name = "prefill-0"};
    struct nt_welcome welcome = {0, 12, 65536, true, .body = "blob", .body_length = 4};
    struct nt_conn_request *request = &conn.server.request;

    connect_to(NT_PORT_LOCAL);
    CHECK_EQ(
        nt_client_send_opening(&conn.client, conn.fd, &opening, self.contact.token, NT_TOKEN_SIZE),
        0);
    expect_stored(request->fd, "opening");
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_PENDING);
    expect_stored(conn.fd, "greeting");
    CHECK_EQ(nt_client_receive_greeting(&conn.client, conn.fd), HAUL_OK);
    CHECK_EQ(nt_client_send_hello(&conn.client, conn.fd, &hello), HAUL_OK);
    expect_stored(request->fd, "hello");
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_OK);
    CHECK(request->hello.purpose == NT_OPEN && request->identity.length == 4);
    CHECK(request->hello.agent_id == 0x99 && request->hello.link_id == 0xabcd);
    CHECK(request->hello.received == 4096 && request->hello.notify_window == 32 * HW_MIB);
    CHECK(request->hello.port == 7002 && request->hello.source.port == 50000);
    CHECK(IN6_IS_ADDR_LOOPBACK(&request->hello.source.ip));
    CHECK_STR(request->hello.name, "prefill-0");
    CHECK_EQ(nt_conn_request_reply(request, &welcome, -1), HAUL_OK);
    expect_stored(conn.fd, "welcome");
    welcome = (struct nt_welcome){0};
    CHECK_EQ(nt_client_receive_welcome(&conn.client, conn.fd, &welcome, NULL), HAUL_OK);
    CHECK(welcome.received == 12 && welcome.notify_window == 65536 && welcome.body_length == 4);
    CHECK(welcome.relayed);
}

static void test_other_protocols(void)
{
    struct stored later = stored("handshake", "greeting");
    uint32_t sum = 2166136261u;

    connect_to(NT_PORT_TCP);
    inject(conn.fd, (struct stored){"H", 1});
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_EVERSION);
    expect_stored(conn.fd, "greeting_of_protocol_1");

    later.bytes[4] = 3;
    for (int i = 0; i < 12; i++)
        sum = (uint32_t)((uint64_t)(sum ^ later.bytes[i]) * 16777619u);
    memcpy(later.bytes + 12, &sum, sizeof(sum));
    connect_to(NT_PORT_TCP);
    inject(conn.fd, later);
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_EVERSION);
    CHECK_HAS(hw_error(), "protocol 3, and this release speaks protocol 2");
    CHECK_EQ(intercept(conn.fd).bytes[4], NT_VERSION);
}

/* Returns what the client makes of the greeting. */
static int open_with(enum nt_port port, struct nt_opening opening, const uint8_t *token)
{
    connect_to(port);
    CHECK_EQ(nt_client_send_opening(&conn.client, conn.fd, &opening, token, NT_TOKEN_SIZE),
             HAUL_OK);
    nt_server_step(&conn.server, &self);
    return nt_client_receive_greeting(&conn.client, conn.fd);
}

static void test_what_each_secret_opens(void)
{
    const uint8_t *token = self.contact.token;
    const uint8_t wrong[NT_TOKEN_SIZE] = {1};
    struct nt_ticket ticket;

    CHECK_EQ(nt_ticket_issue(&self, &ticket), HAUL_OK);

    const struct nt_identity name = nt_ticket_identity(&ticket);
    const struct {
        enum nt_port port;
        struct nt_opening opening;
        const uint8_t *token;
        int status;
    } cases[] = {
        {NT_PORT_TCP, {NT_OPEN, true, AGENT_ID}, token, HAUL_OK},
        {NT_PORT_TCP, {NT_OPEN, true, AGENT_ID}, wrong, HAUL_EDENIED},
        {NT_PORT_TCP, {NT_OPEN, true, AGENT_ID + 1}, token, HAUL_EBLOB},
        {NT_PORT_TCP, {NT_OPEN, false, AGENT_ID}, token, HAUL_EDENIED},
        {NT_PORT_TCP, {NT_OPEN, true, AGENT_ID, name}, ticket.token, HAUL_EDENIED},
        {NT_PORT_TCP, {NT_RESUME, true, AGENT_ID, name}, ticket.token, HAUL_OK},
        {NT_PORT_TCP, {NT_RESUME, true, AGENT_ID, name}, token, HAUL_EDENIED},
        {NT_PORT_TCP, {NT_RESUME, false, AGENT_ID, name}, ticket.token, HAUL_EDENIED},
        {NT_PORT_TCP, {NT_DATA, true, AGENT_ID, name}, ticket.token, HAUL_OK},
        {NT_PORT_TCP, {NT_DATA, true, AGENT_ID}, ticket.token, HAUL_EDENIED},
        {NT_PORT_TCP, {NT_RENDEZVOUS, false}, NULL, HAUL_EDENIED},
        {NT_PORT_LOCAL, {NT_OPEN, true, AGENT_ID}, token, HAUL_OK},
        {NT_PORT_LOCAL, {NT_OPEN, false, AGENT_ID}, wrong, HAUL_EDENIED},
        {NT_PORT_LOCAL, {NT_RENDEZVOUS, false}, NULL, HAUL_EDENIED},
    };

    for (size_t i = 0; i < HW_COUNT(cases); i++) {
        t_context("case %zu", i);
        CHECK_EQ(open_with(cases[i].port, cases[i].opening, cases[i].token), cases[i].status);
        CHECK_EQ(conn.server.greeted, !cases[i].status);
    }
}

/* The listener must not count on the client's library to stop. */
static void test_clients_that_prove_nothing_get_no_further(void)
{
    self.has_rendezvous = true;
    CHECK_EQ(open_with(NT_PORT_TCP, (struct nt_opening){NT_PROBE, false, AGENT_ID}, NULL), HAUL_OK);
    CHECK(!conn.server.greeted);
    CHECK_EQ(open_with(NT_PORT_RENDEZVOUS, (struct nt_opening){NT_RENDEZVOUS}, NULL), HAUL_OK);
    CHECK(!conn.server.greeted);
    CHECK_EQ(open_with(NT_PORT_LOCAL, (struct nt_opening){NT_RENDEZVOUS}, NULL), HAUL_EDENIED);
    CHECK_HAS(hw_error(), "only its own user");
    self.has_rendezvous = false;
}

static void test_replays_fail_at_both_ends(void)
{
    const struct nt_opening opening = {NT_OPEN, true, AGENT_ID};
    struct stored messages[3];

    connect_to(NT_PORT_TCP);
    CHECK_EQ(
        nt_client_send_opening(&conn.client, conn.fd, &opening, self.contact.token, NT_TOKEN_SIZE),
        0);
    inject(conn.fd, messages[0] = intercept(conn.server.request.fd));
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_PENDING);
    inject(conn.server.request.fd, messages[1] = intercept(conn.fd));
    CHECK_EQ(nt_client_receive_greeting(&conn.client, conn.fd), HAUL_OK);
    CHECK_EQ(nt_client_send_hello(&conn.client, conn.fd, &(struct nt_hello){.link_id = 5}),
             HAUL_OK);
    inject(conn.fd, messages[2] = intercept(conn.server.request.fd));
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_OK);
    CHECK_EQ(conn.server.request.hello.link_id, 5);

    connect_to(NT_PORT_TCP);
    inject(conn.fd, messages[0]);
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_PENDING);
    inject(conn.fd, messages[2]);
    CHECK_EQ(nt_server_step(&conn.server, &self), HAUL_EDENIED);

    /* Neither an old greeting nor one without TLS passes for the agent's. */
    for (int i = 0; i < 2; i++) {
        connect_to(NT_PORT_TCP);
        nt_client_send_opening(&conn.client, conn.fd, &opening, self.contact.token, NT_TOKEN_SIZE);
        inject(conn.server.request.fd, i ? stored("handshake", "greeting") : messages[1]);
        CHECK_EQ(nt_client_receive_greeting(&conn.client, conn.fd), HAUL_EIO);
        CHECK(!conn.client.refused);
    }
}

static const uint8_t secret[NT_KEY_SIZE] = {1};

static int open_record(struct nt_seal *seal, const struct stored *record, char text[16])
{
    size_t length;
    int status = nt_record_find(record->bytes, record->length, &length);

    memset(text, 0, 16);
    return status ? status : nt_seal_get(seal, record->bytes, length, (uint8_t *)text);
}

static void pass_record(struct nt_seals *seals, const char *text, const char *name)
{
    const struct iovec pieces[] = {{(char *)text, 2}, {(char *)text + 2, 100}};
    struct stored record = {.length = strlen(text) + NT_RECORD_EXTRA};
    char opened[16];

    CHECK_EQ(nt_seal_put(&seals->out, pieces, strlen(text), record.bytes), HAUL_OK);
    check_same_bytes(record.bytes, record.length, "handshake", name);
    CHECK_EQ(open_record(&seals->in, &record, opened), HAUL_OK);
    CHECK_STR(opened, text);
}

static void test_stored_records(void)
{
    struct nt_seals seals = {{0}, {0}};

    CHECK(!nt_seal_start(&seals.out, secret, true) && !nt_seal_start(&seals.in, secret, false));
    pass_record(&seals, "first", "first_record");
    seals.out.bytes = seals.in.bytes = NT_KEY_LIFE - 1;
    pass_record(&seals, "second", "second_record");
    pass_record(&seals, "later", "record_under_the_next_key");
    nt_seals_end(&seals);
}

/* The pieces lie in reverse. The records end at each byte of the last two, and a little before. */
static void test_cold_pieces_keep_their_order(void)
{
    static uint8_t bytes[20000], whole[sizeof(bytes)], opened[sizeof(bytes)];
    static uint8_t record[sizeof(bytes) + NT_RECORD_EXTRA];
    static const size_t lengths[] = {0, 1, 4096, 0, 0, 9001, 15, 4097};
    struct iovec pieces[HW_COUNT(lengths)];
    struct nt_seals seals = {{0}, {0}};
    size_t total = 0;

    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)(i % 251);
    for (size_t i = 0; i < HW_COUNT(lengths); total += lengths[i++]) {
        pieces[i] = (struct iovec){bytes + sizeof(bytes) - total - lengths[i], lengths[i]};
        memcpy(whole + total, pieces[i].iov_base, lengths[i]);
    }
    CHECK(!nt_seal_start(&seals.out, secret, true) && !nt_seal_start(&seals.in, secret, false));
    for (size_t length = total - 4200; length <= total; length++) {
        t_context("%zu bytes", length);
        CHECK_EQ(nt_seal_put_as(&seals.out, pieces, length, NT_COLD, record), HAUL_OK);
        CHECK_EQ(nt_seal_get(&seals.in, record, length, opened), HAUL_OK);
        CHECK(!memcmp(opened, whole, length));
    }
    nt_seals_end(&seals);
}

/* After the first record: the second with each of its bits flipped, and the first again. */
static void test_changed_records_do_not_verify(void)
{
    const struct stored first = stored("handshake", "first_record");
    const struct stored second = stored("handshake", "second_record");
    struct nt_seal seal = {0};
    char text[16];

    for (size_t bit = 0; bit <= 8 * second.length; bit++) {
        struct stored next = bit < 8 * second.length ? second : first;

        t_context("bit %zu", bit);
        next.bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        CHECK_EQ(nt_seal_start(&seal, secret, false), HAUL_OK);
        CHECK_EQ(open_record(&seal, &first, text), HAUL_OK);
        CHECK_EQ(open_record(&seal, &next, text), HAUL_EIO);
        nt_seal_end(&seal);
    }
}

/* Both copies of the mark are changed, so the head alone looks right. */
static void test_compressed_mark_is_authenticated(void)
{
    struct stored record = stored("handshake", "first_record");
    struct nt_record_head head = {record.length - NT_RECORD_EXTRA, true};
    struct nt_seal seal = {0};
    uint8_t text[16];

    nt_record_put_head(record.bytes, head);
    CHECK_EQ(nt_seal_start(&seal, secret, false), HAUL_OK);
    CHECK_EQ(nt_seal_get(&seal, record.bytes, head.length, text), HAUL_EIO);
    nt_seal_end(&seal);
}

int main(void)
{
    test_stored_messages();
    test_other_protocols();
    if (nt_crypto_check()) {
        printf("skipped: %s\n", hw_error());
        return 77;
    }
    test_what_each_secret_opens();
    test_clients_that_prove_nothing_get_no_further();
    test_replays_fail_at_both_ends();
    test_stored_records();
    test_cold_pieces_keep_their_order();
    test_changed_records_do_not_verify();
    test_compressed_mark_is_authenticated();
    connect_to(NT_PORT_TCP);
    return 0;
}
