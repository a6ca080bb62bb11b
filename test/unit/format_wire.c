/* A live agent talks with the stored frames and staged requests of protocol 2, in both roles. */
#include "plugin/core/entry/events.h"
#include "plugin/core/entry/lookup.h"
#include "plugin/core/entry/notify.h"
#include "plugin/core/entry/post.h"
#include "plugin/core/entry/register.h"
#include "plugin/core/entry/revoke.h"
#include "plugin/core/progress/step.h"
#include "plugin/core/wire/protocol.h"
#include "tcp_backend/messages.h"
#include "test/support/check.h"
#include "test/unit/puppet.h"
#include "test/unit/stored.h"

#define MEMORY ((char *)hw_pointer(PUPPET_WRITABLE))
#define LEASE 4711

static void say(const char *name)
{
    struct stored frame = stored("frames", name);

    puppet_send(frame.bytes, frame.length);
}

static void hear(const char *name)
{
    struct stored frame = stored("frames", name);

    puppet_run();
    check_same_bytes(frame.bytes, puppet_receive(frame.bytes, frame.length), "frames", name);
}

static void pipe_say(const char *name)
{
    struct stored bytes = stored("staging", name);

    puppet_pipe(bytes.bytes, bytes.length);
    CHECK_EQ(puppet.pipe_in_length, 0);
}

static void pipe_hear(const char *name)
{
    puppet_run();
    check_same_bytes(puppet.pipe_out, puppet.pipe_out_length, "staging", name);
    puppet.pipe_out_length = 0;
}

static void expect_event(enum haul_event_type type, const char *message, int status)
{
    struct hw_event *event;

    CHECK_EQ(hw_events_next(puppet.agent, 0, &event), HAUL_OK);
    CHECK_EQ(event->public.type, type);
    CHECK_STR(event->public.message, message);
    CHECK_EQ(event->public.status, status);
    hw_event_free(event);
}

static void test_target(void)
{
    puppet_open(false);
    say("ping");
    hear("ack");
    say("unknown");
    say("notify");
    expect_event(HAUL_EVENT_NOTIFICATION, "hello", HAUL_OK);
    say("finish");
    hear("finish_ack");
    CHECK_EQ(MEMORY[8], 7);
    expect_event(HAUL_EVENT_NOTIFICATION, "done", HAUL_OK);
    say("failed");
    expect_event(HAUL_EVENT_PEER_XFER_FAILED, "done", HAUL_ECANCELED);
    say("subscribe");
    hear("publish");
    hear("synced");
    say("conn");
    say("key_ask");
    hear("key");

    struct hw_region *region = hw_object_get(puppet.writable, HW_REGION);

    CHECK_EQ(hw_region_deregister(region), HAUL_OK);
    hw_object_put(&region->object);
    hear("revoke");
    say("revoke_ack");
    CHECK_EQ(hw_target_of(puppet.session)->completed_epoch, 1);
    say("conn_close");
    CHECK(!hw_channels_any(puppet.session));
    say("bye");
    CHECK_EQ(puppet.session->link.status, HAUL_OK);
    puppet_close();
}

static void test_staging_target(size_t max_span)
{
    puppet_open(false);
    puppet.max_span = max_span;
    say("conn");
    pipe_say("write");
    pipe_hear("done");
    CHECK(!strcmp(MEMORY + 0x100, "abc") && !strcmp(MEMORY + 0x200, "de"));
    pipe_say("read");
    pipe_hear("read_answer");
    pipe_say("write_with_finish");
    pipe_hear("done");
    CHECK_STR(MEMORY + 0x100, "vwx");
    expect_event(HAUL_EVENT_NOTIFICATION, "done", HAUL_OK);
    /* The stream is at 37, and so at 45 after the first answer: 19 bytes pad it to 64. */
    pipe_say("read_padded");
    CHECK_EQ(puppet.pipe_out_length, 8 + 19 + 1024 + 8);
    puppet_close();
}

/* A request that comes again after a restart is answered, and neither lands nor notifies. */
static void test_serial(void)
{
    struct stored request = stored("tcp", "write_with_serial");
    struct hw_event *event;

    puppet_open(false);
    say("conn");
    puppet_pipe(request.bytes, request.length);
    pipe_hear("done");
    CHECK_STR(MEMORY + 0x100, "vwxyz");
    expect_event(HAUL_EVENT_NOTIFICATION, "done", HAUL_OK);
    MEMORY[0x100] = 0;
    puppet_pipe(request.bytes, request.length);
    pipe_hear("done");
    CHECK_STR(MEMORY + 0x100, "");
    CHECK(hw_events_next(puppet.agent, 0, &event) != HAUL_OK);
    puppet_close();
}

/* Past the deadline, neither the rest of a payload nor a signal lands until a new one has come. */
static void test_deadline(void)
{
    struct stored request = stored("staging", "write_with_finish");

    puppet_open(false);
    hw_target_of(puppet.session)->deadline.at = 0;
    say("conn");
    hear("deadline_ask");
    say("deadline");
    puppet_pipe(request.bytes, request.length - 3);
    say("deadline_passed");
    puppet_pipe(request.bytes + request.length - 3, 3);
    say("finish");
    hear("deadline_ask");
    CHECK(!strcmp(MEMORY + 0x100, "vw") && !MEMORY[8] && !puppet.agent->events.ready);
    say("deadline");
    pipe_hear("done");
    hear("finish_ack");
    CHECK(!strcmp(MEMORY + 0x100, "vwx") && MEMORY[8] == 7);
    puppet_close();
}

static void test_proofs(void)
{
    int32_t status;

    puppet_open(false);
    puppet_hold_selecting_blob();
    say("conn");
    say("subscribe");
    hear("synced");
    pipe_say("write");
    memcpy(&status, puppet.pipe_out, sizeof(status));
    CHECK(status == HAUL_EDENIED && !MEMORY[0x100]);
    puppet.pipe_out_length = 0;
    say("proofs");
    hear("publish");
    hear("proofs_ack");
    pipe_say("write");
    pipe_hear("done");
    pipe_say("read_padded");
    CHECK(puppet.pipe_out_length > 1024);

    struct hw_region *region = hw_object_get(puppet.writable, HW_REGION);

    CHECK_EQ(hw_region_deregister(region), HAUL_OK);
    hw_object_put(&region->object);
    CHECK_EQ(hw_index_count(&hw_target_of(puppet.session)->proved), 1);
    puppet_receive(&(struct stored){0}, stored("frames", "revoke").length);
    hear("proof_revoke");
    puppet_close();

    puppet_open(true);
    say("blobs_revoke");
    CHECK_EQ(puppet.session->link.status, HAUL_EDENIED);
    puppet_close();
}

static void test_tcp_hello(void)
{
    struct stored bytes = stored("tcp", "hello");
    struct hw_reader in = hw_reader_on(bytes.bytes, bytes.length);
    uint8_t again[TCP_HELLO_SIZE];
    struct hw_writer out = hw_writer_on(again, sizeof(again));
    struct tcp_hello hello;
    char text[NT_ADDRESS_TEXT];

    CHECK_EQ(hw_tcp_hello_decode(&in, &hello), HAUL_OK);
    CHECK_EQ(hello.compression, TCP_COMPRESSION_ON);
    CHECK(hello.streams == 8 && hello.named && hello.addresses.count == 1);
    CHECK_STR(nt_address_text(hello.addresses.items, text), "192.0.2.1:7000");
    hw_tcp_hello_encode(&hello, &out);
    check_same_bytes(again, out.used, "tcp", "hello");
}

static void test_rows(size_t max_span)
{
    puppet_open(false);
    puppet.max_span = max_span;
    say("conn");
    pipe_say("write_rows");
    pipe_hear("done");
    CHECK(!memcmp(MEMORY + 0x300, "a\0b\0c", 6) && !memcmp(MEMORY + 0x310, "d\0e\0f", 6));
    CHECK(!memcmp(MEMORY + 0x100, "g\0h\0i", 6) && !memcmp(MEMORY + 0x110, "j\0k\0l", 6));
    puppet_close();
}

/* Each of these breaks one rule, at that offset of a stored write. */
static void test_bad_ranges(void)
{
    static const struct {
        const char *request;
        size_t offset;
        uint64_t value;
        int status;
    } cases[] = {
        {"write", 32, 2, HAUL_EDENIED},
        {"write", 32, 3, HAUL_EREVOKED},
        {"write", 40, 1, HAUL_ERANGE},
        {"write", 64, PUPPET_WRITABLE - 1, HAUL_ERANGE},
        {"write", 64, PUPPET_WRITABLE + PUPPET_REGION_SIZE - 1, HAUL_ERANGE},
        {"write", 64, UINT64_MAX, HAUL_ERANGE},
        {"write", 72, 1, HAUL_ERANGE},
        {"write", 72, UINT64_MAX, HAUL_ERANGE},
        {"write_rows", 32, UINT64_MAX / 3 + 1, HAUL_ERANGE},
        {"write_rows", 40, 7, HAUL_EINVAL},
        {"write_rows", 48, 6, HAUL_EINVAL},
        {"write_rows", 64, 0, HAUL_EINVAL},
        {"write_rows", 72, 0, HAUL_EINVAL},
        {"write_rows", 72, 5, HAUL_EINVAL},
        {"write_rows", 80, 0, HAUL_EINVAL},
        {"write_rows", 80, (UINT64_C(1) << 63) + 2, HAUL_EINVAL},
        {"write_rows", 88, PUPPET_REGION_SIZE - 0x304, HAUL_ERANGE},
        {"write_rows", 88, UINT64_MAX, HAUL_ERANGE},
        {"write_rows", 104, UINT64_C(1) << 63, HAUL_ERANGE},
        {"write_rows", 120, 2, HAUL_EDENIED},
    };

    puppet_open(false);
    say("conn");
    for (size_t i = 0; i < HW_COUNT(cases); i++) {
        struct stored request = stored("staging", cases[i].request);
        int32_t status;

        t_context("case %zu", i);
        memcpy(request.bytes + cases[i].offset, &cases[i].value, 8);
        puppet.pipe_out_length = 0;
        puppet_pipe(request.bytes, request.length);
        memcpy(&status, puppet.pipe_out, sizeof(status));
        CHECK_EQ(status, cases[i].status);
        CHECK_EQ(MEMORY[0x100], 0);
    }
    puppet_close();
}

static struct hw_xfer *post(enum haul_op op, uint32_t flags, const struct haul_post_params *params)
{
    const struct haul_block blocks[] = {{PUPPET_WRITABLE + 0x1000, PUPPET_WRITABLE + 0x100, 3},
                                        {PUPPET_WRITABLE + 0x1003, PUPPET_WRITABLE + 0x200, 2}};
    struct haul_xfer_params xfer_params = {sizeof(xfer_params), flags, op, 0, blocks, 2};
    haul_xfer_t handle;

    CHECK_EQ(hw_xfer_prepare(puppet.session, &xfer_params, &handle), HAUL_OK);

    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    CHECK_EQ(hw_xfer_post(xfer, params), HAUL_PENDING);
    return xfer;
}

static void finish(struct hw_xfer *xfer, int status)
{
    CHECK_EQ(hw_xfer_result(xfer), status);
    hw_object_put(&xfer->object);
}

static void test_initiator(void)
{
    const struct haul_post_params plain = {0};
    const struct haul_post_params both = {
        sizeof(both), HAUL_POST_NOTIFY | HAUL_POST_SIGNAL_ADD, "done", 4, PUPPET_WRITABLE + 8, 7};
    struct haul_region_info info;

    puppet_open(true);
    CHECK_EQ(hw_notify_send(puppet.session, "hello", 5, NULL, 0), HAUL_OK);
    hear("notify");
    say("credit");
    CHECK_EQ(puppet.session->unread, 0);

    struct hw_xfer *xfer = post(HAUL_READ, 0, &plain);

    hear("conn");
    pipe_hear("read");
    pipe_say("read_answer");
    finish(xfer, HAUL_OK);
    CHECK_STR(MEMORY + 0x1000, "abcde");

    xfer = post(HAUL_WRITE, 0, &both);
    pipe_hear("write");
    pipe_say("done");
    hear("finish");
    say("finish_ack");
    finish(xfer, HAUL_OK);

    xfer = post(HAUL_WRITE, HAUL_XFER_ONE_SIDED, &both);
    hear("key_ask");
    CHECK_EQ(hw_xfer_cancel(xfer), HAUL_OK);
    hear("failed");
    finish(xfer, HAUL_ECANCELED);
    xfer = post(HAUL_WRITE, HAUL_XFER_ONE_SIDED, &plain);
    say("key");
    finish(xfer, HAUL_OK);

    say("revoke");
    hear("revoke_ack");
    CHECK_EQ(hw_lookup_region(puppet.session, "kv", 0, &info), HAUL_ENOTFOUND);
    hear("subscribe");
    say("publish");
    say("synced");
    CHECK_EQ(hw_lookup_region(puppet.session, "kv", 0, &info), HAUL_OK);
    CHECK_EQ(info.address, PUPPET_WRITABLE);
    hw_session_leave(puppet.session, false);
    hear("bye");
    puppet_close();
}

static void open_leased_target(void)
{
    puppet_open(false);
    CHECK_EQ(hw_lease_open(puppet.agent, &(uint64_t){LEASE}, INT64_MAX, 0), HAUL_OK);
    say("conn");
}

static void test_lease_target(void)
{
    open_leased_target();
    pipe_say("write_leased");
    pipe_hear("done");
    CHECK_STR(MEMORY + 0x100, "abc");
    say("finish_leased");
    hear("finish_ack");
    CHECK_EQ(MEMORY[8], 7);
    expect_event(HAUL_EVENT_NOTIFICATION, "done", HAUL_OK);
    say("grant_ask");
    hear("grant");
    CHECK_EQ(hw_revoke_lease(puppet.agent, LEASE, 0), HAUL_EBUSY);
    hear("grant_revoke");
    say("revoke_ack");
    CHECK_EQ(hw_revoke_lease(puppet.agent, LEASE, 0), HAUL_OK);
    expect_event(HAUL_EVENT_LEASE_ENDED, "", HAUL_OK);
    say("finish_leased");
    CHECK(MEMORY[8] == 7 && !puppet.agent->events.ready);
    puppet_close();
}

/* The lease ends after each byte of a payload in turn, and its id is opened again at once. */
static void test_lease_ends_within_a_request(void)
{
    struct stored request = stored("staging", "write_leased");
    const size_t head = request.length - 5;

    for (size_t cut = head; cut < request.length; cut++) {
        char before[0x300];
        int32_t status;

        t_context("cut at %zu", cut);
        open_leased_target();
        puppet_pipe(request.bytes, cut);
        CHECK_EQ(hw_revoke_lease(puppet.agent, LEASE, 0), HAUL_OK);
        CHECK_EQ(hw_lease_open(puppet.agent, &(uint64_t){LEASE}, INT64_MAX, 0), HAUL_OK);
        memcpy(before, MEMORY, sizeof(before));
        puppet_pipe(request.bytes + cut, request.length - cut);
        memcpy(&status, puppet.pipe_out, sizeof(status));
        CHECK_EQ(status, HAUL_EREVOKED);
        CHECK(!memcmp(before, MEMORY, sizeof(before)));
        puppet_close();
    }
}

static void test_lease_initiator(void)
{
    const struct haul_post_params leased = {.lease = LEASE};
    const struct haul_post_params both = {
        sizeof(both),  HAUL_POST_NOTIFY | HAUL_POST_SIGNAL_ADD, "done", 4, PUPPET_WRITABLE + 8, 7,
        .lease = LEASE};

    puppet_open(true);
    memcpy(MEMORY + 0x1000, "abcde", sizeof("abcde"));

    struct hw_xfer *xfer = post(HAUL_WRITE, 0, &both);

    hear("conn");
    pipe_hear("write_leased");
    pipe_say("done");
    hear("finish_leased");
    say("finish_ack");
    finish(xfer, HAUL_OK);

    xfer = post(HAUL_WRITE, HAUL_XFER_ONE_SIDED, &leased);
    hear("key_ask");
    say("key");
    hear("grant_ask");
    CHECK_EQ(hw_xfer_result(xfer), HAUL_PENDING);
    say("grant");
    finish(xfer, HAUL_OK);
    say("grant_revoke");
    hear("revoke_ack");
    xfer = post(HAUL_WRITE, HAUL_XFER_ONE_SIDED, &leased);
    hear("grant_ask");
    CHECK_EQ(hw_xfer_cancel(xfer), HAUL_OK);
    finish(xfer, HAUL_ECANCELED);
    puppet_close();
}

static void test_grant_that_was_not_asked_for(const char *frame)
{
    puppet_open(true);
    say(frame);
    CHECK_HAS(puppet.session->link.reason, "malformed frame");
    puppet_close();
}

/* The bytes that the requests of a read of 512 pages of 8 KiB take. */
static size_t description_bytes(uint32_t dims)
{
    static const uint64_t bases[] = {PUPPET_WRITABLE, PUPPET_WRITABLE};
    static const uint32_t pages[256];
    const struct haul_pages side = {bases, pages, HW_COUNT(pages), 8192};
    const struct haul_group group = {
        2, dims ? 256 : 8192, side, side, dims, {{4, 2048, 256}, {8, 256, 1024}}};
    struct haul_xfer_params params = {sizeof(params), .op = HAUL_READ, .groups = &group, 1};
    haul_xfer_t handle;

    puppet_open(true);
    CHECK_EQ(hw_xfer_prepare(puppet.session, &params, &handle), HAUL_OK);

    struct hw_xfer *xfer = hw_object_get(handle, HW_XFER);

    CHECK_EQ(hw_xfer_post(xfer, &(struct haul_post_params){0}), HAUL_PENDING);
    hw_object_put(&xfer->object);
    puppet_run();

    size_t length = puppet.pipe_out_length;

    puppet_close();
    return length;
}

static void test_pages_are_not_expanded(void)
{
    /* Four requests, each with its head, two dimensions, a layer and 128 page numbers. */
    CHECK_EQ(description_bytes(2), 4 * (32 + 32 + 48 + 16 + 128 * 4));
    CHECK_EQ(description_bytes(0), 4 * (32 + 32 + 16 + 128 * 4));
}

int main(void)
{
    test_target();
    test_staging_target(SIZE_MAX);
    test_staging_target(1);
    test_staging_target(7);
    test_serial();
    test_deadline();
    test_proofs();
    test_tcp_hello();
    test_rows(1);
    test_rows(SIZE_MAX);
    test_bad_ranges();
    test_initiator();
    test_lease_target();
    test_lease_ends_within_a_request();
    test_lease_initiator();
    test_grant_that_was_not_asked_for("grant");
    test_grant_that_was_not_asked_for("grant_revoke");
    test_pages_are_not_expanded();
    return 0;
}
