/*
 * The TCP engine's messages, and the bytes of a data connection that breaks half way and is
 * replaced: in runs, in records, some of them compressed, and in place of either. The agent is a
 * target, which never dials, and its sockets are local pairs.
 */
#include <unistd.h>

#include "plugin/core/channel/channel.h"
#include "plugin/core/progress/accept.h"
#include "plugin/engine/builtin.h"
#include "tcp_backend/tcp.h"
#include "test/fuzz/fuzz.h"
#include "test/unit/puppet.h"

static struct nt_seal seal; /* of the latest connection */
static bool sealed;

static int engine(void)
{
    return hw_engine_index(hw_tcp_engine.wire_id);
}

static void send_message(const uint8_t *message, size_t length, bool first)
{
    uint8_t head[10] = {[4] = HW_FRAME_CONN, [8] = hw_tcp_engine.wire_id, [9] = first};
    uint32_t body = (uint32_t)length + 2;

    memcpy(head, &body, sizeof(body));
    puppet_send(head, sizeof(head));
    puppet_send(message, length);
}

/* An initiator that has asked for more streams. It is never stepped, so it dials nothing. */
static void send_to_initiator(const uint8_t *message, size_t length)
{
    struct tcp_stream streams[2] = {0};
    struct hw_conn core = {.initiator = true};
    struct tcp_conn conn = {.core = &core, .streams = streams, .max_streams = 2, .spares.asked = 2};

    core.priv = &conn;
    hw_tcp_streams_add(&conn);
    hw_tcp_conn_message(&core, &(struct hw_msg){message, length});
}

static void open_with_hello(const uint8_t *hello, size_t length)
{
    puppet_open(false);
    puppet.agent->engines[engine()].allowed = true;
    puppet.agent->engines[engine()].refusal[0] = 0;
    if (hw_engine_open(&puppet.agent->engines[engine()]))
        abort();
    ((struct tcp_engine *)puppet.agent->engines[engine()].engine.priv)->plain = true;
    send_message(hello, length, true);
}

/* Returns the client's end of a new data connection. */
static int connect_stream(uint32_t dial)
{
    int fds[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds))
        abort();

    struct nt_conn_request request = {.fd = fds[1],
                                      .hello = {.agent_id = 9,
                                                .link_id = puppet.session->link.id,
                                                .engine = hw_tcp_engine.wire_id,
                                                .tag = tcp_tag(0, dial)}};

    const uint8_t secret[NT_KEY_SIZE] = {(uint8_t)dial};

    if (nt_seal_start(&seal, secret, true) || nt_seal_start(&request.seals.in, secret, false))
        abort();
    /* Only a connection that its input has broken may refuse. */
    if (hw_accept_data(puppet.agent, &request) && dial == 1)
        abort();
    if (request.fd >= 0)
        close(request.fd);
    nt_seals_end(&request.seals);
    return fds[0];
}

/* The kernel moves large plain payloads, so a range that is not checked shows as EFAULT, not a
 * fault. */
static void feed_as_is(int fd, const void *bytes, size_t length)
{
    static uint8_t answers[1 << 16];

    send(fd, bytes, length, MSG_NOSIGNAL);
    do
        puppet_run();
    while (recv(fd, answers, sizeof(answers), 0) > 0);

    const struct hw_channel *channel = puppet.session->channels[engine()];

    if (channel && channel->status == HAUL_ERANGE)
        abort();
}

static void feed(int fd, const uint8_t *bytes, size_t length)
{
    static uint8_t record[NT_RECORD_MAX + NT_RECORD_EXTRA];
    static struct coder_workspace workspace;
    uint8_t *contents = record + NT_RECORD_HEAD;

    for (size_t done = 0, part; done < length; done += part) {
        part = hw_min(length - done, hw_min(1 + 2 * done + length % 61, NT_RECORD_MAX));

        struct iovec piece = {(uint8_t *)bytes + done, part};
        size_t coded = hw_coder_encode(hw_coder_fastest(), &workspace, &piece, part, contents);
        size_t size = coded ? coded : part;

        if (!coded)
            memcpy(contents, bytes + done, part);
        nt_record_put_head(record, (struct nt_record_head){size, coded});
        if (sealed && nt_seal_put_as(&seal, &(struct iovec){contents, size}, size,
                                     coded ? NT_COMPRESSED : NT_CACHED, record))
            abort();
        feed_as_is(fd, record, size + (sealed ? NT_RECORD_EXTRA : NT_RECORD_HEAD));
    }
}

/* Bytes that were not sealed must reach no region of a sealed connection. */
static void feed_forgery(const uint8_t *data, size_t length)
{
    static uint8_t before[PUPPET_REGION_SIZE];
    int fd = connect_stream(3);

    memcpy(before, hw_pointer(PUPPET_WRITABLE), sizeof(before));
    feed_as_is(fd, data, length);
    if (sealed && memcmp(before, hw_pointer(PUPPET_WRITABLE), sizeof(before)) != 0)
        abort();
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    const uint8_t two_streams[5 + sizeof(struct nt_ticket)] = {2, length % 4 == 0};
    static const uint8_t payload[PUPPET_REGION_SIZE + HW_CACHE_LINE];
    struct hw_reader in = hw_reader_on(data, length);
    struct tcp_rail rails[TCP_MAX_RAILS];
    struct tcp_hello hello;

    if (!hw_tcp_hello_decode(&in, &hello))
        hw_tcp_rails_pair("", &hello, rails);
    open_with_hello(data, length);
    puppet_close();

    sealed = !two_streams[1];
    open_with_hello(two_streams, sizeof(two_streams));

    int broken = connect_stream(1);

    feed(broken, data, length / 2);

    int fresh = connect_stream(2);

    feed(fresh, data, length);
    feed(fresh, payload, sizeof(payload));
    feed_forgery(data, length);
    /* Messages after the hello are a few bytes long. */
    send_message(data, hw_min(length, length % 8), false);
    send_to_initiator(data, hw_min(length, length % 8));
    nt_seal_end(&seal);
    puppet_close();
    close(broken);
    close(fresh);
    return 0;
}
