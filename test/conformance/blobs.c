/* Metadata blobs: whole, partial, unloaded, described and damaged. */
#include "test/conformance/suite.h"

T_CASE(blob_export_reports_its_length)
{
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    struct t_blob blob = t_export(agent, NULL);
    char *buffer = t_alloc(blob.length + 100);
    size_t length = blob.length - 1;

    CHECK_STATUS(haul->blob_export(agent, NULL, buffer, &length), HAUL_ESPACE);
    CHECK_EQ(length, blob.length);
    CHECK_EQ(buffer[blob.length - 1], 0);
    length += 100;
    CHECK_OK(haul->blob_export(agent, NULL, buffer, &length));
    CHECK_EQ(length, blob.length);
}

T_CASE(blob_that_is_brief_adds_to_a_loaded_peer)
{
    haul_agent_t owner = t_agent(NULL, 0, NULL), agent = t_agent(NULL, 0, NULL);
    struct t_blob whole = t_export(owner, NULL);
    struct t_buf *buf = t_buf(T_HOST, KIB, 0);
    haul_region_t region = t_region_at(owner, buf, 0, KIB, 0, "a long name that is left out");
    struct haul_blob_params params = {sizeof(params), HAUL_BLOB_SELECT | HAUL_BLOB_BRIEF, &region,
                                      1};
    struct t_blob brief = t_export(owner, &params);
    haul_peer_t peer;

    CHECK_EQ(brief.length, 114);
    CHECK_ERROR(haul->peer_load(agent, brief.data, brief.length, &peer), HAUL_EBLOB, "brief");
    peer = t_load(agent, whole);
    CHECK_EQ(t_load(agent, brief), peer);
    CHECK_EQ(t_peer_info(peer).region_count, 1);
}

/* The target's buffer has three regions. It sends a blob with none, and one for each. */
static struct t_link open_thirds(struct t_blob blobs[4])
{
    struct t_link link = {.buf = t_buf(t_memory(), 3 * KIB, own_seed())};
    haul_region_t regions[3];

    link.agent = t_agent(NULL, 0, NULL);
    for (size_t i = 0; i < 3; i++)
        regions[i] = t_region_at(link.agent, link.buf, i * KIB, KIB, 0, NULL);
    for (size_t i = 0; i < 4; i++) {
        blobs[i] = t_initiator ? t_receive_blob(t_other)
                               : export_some(link.agent, i ? &regions[i - 1] : NULL, i ? 1 : 0);
        if (!t_initiator)
            t_send(t_other, blobs[i].data, blobs[i].length);
    }
    link.remote = t_swap_u64(t_other, link.buf->address);
    return link;
}

static int read_third(const struct t_link *link, size_t third)
{
    return try_block(link->peer, HAUL_READ, link->buf->address + third * KIB,
                     link->remote + third * KIB, KIB);
}

T_PAIR(blob_partial_ones_add_up)
{
    struct t_blob blobs[4];
    struct t_link link = open_thirds(blobs);

    if (!t_initiator) {
        EXPECT_MESSAGE(link.agent, "connected");
        return;
    }
    link.peer = t_load(link.agent, blobs[0]);
    CHECK_EQ(t_peer_info(link.peer).region_count, 0);
    say(link.peer, "connected");
    for (size_t third = 3; third--;) {
        CHECK_STATUS(read_third(&link, third), HAUL_ERANGE);
        CHECK_EQ(t_load(link.agent, blobs[third + 1]), link.peer);
        CHECK_EQ(t_load(link.agent, blobs[third + 1]), link.peer);
        CHECK_EQ(t_peer_info(link.peer).region_count, 3 - third);
        CHECK_OK(read_third(&link, third));
    }
    CHECK_FILLED(link.buf, T_TARGET_SEED);
}

T_PAIR(blob_unload_spares_prepared_transfers)
{
    struct t_blob blobs[4];
    struct t_link link = open_thirds(blobs);
    struct t_blob own = t_export(link.agent, NULL);
    haul_xfer_t xfer;

    if (!t_initiator)
        return;
    for (size_t i = 1; i < 4; i++)
        link.peer = t_load(link.agent, blobs[i]);
    xfer = t_prepare_one(&link, HAUL_READ, KIB, KIB, KIB);
    CHECK_STATUS(haul->peer_unload(link.peer, own.data, own.length), HAUL_EBLOB);
    CHECK_OK(haul->peer_unload(link.peer, blobs[2].data, blobs[2].length));
    CHECK_EQ(t_peer_info(link.peer).region_count, 2);
    CHECK_OK(read_third(&link, 0));
    CHECK_STATUS(read_third(&link, 1), HAUL_ERANGE);
    CHECK_OK(read_third(&link, 2));
    CHECK_OK(t_run(xfer, NULL));
    CHECK_FILLED(link.buf, T_TARGET_SEED);
    t_load(link.agent, blobs[2]);
    CHECK_OK(read_third(&link, 1));
}

T_CASE(blob_describe_shows_no_token)
{
    haul_agent_t agent = t_agent("described", 0, NULL);
    struct t_blob blob;
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);

    t_region_at(agent, t_buf(t_memory(), 4096, 0), 0, 4096, 0, "weights");
    blob = t_export(agent, NULL);
    CHECK(stream);
    CHECK_OK(haul->blob_describe(blob.data, blob.length, append_fact, stream));
    fclose(stream);
    CHECK_HAS(text, "described");
    CHECK_HAS(text, "weights");
    CHECK(!strcasestr(text, "token"));
    free(text);
}

/* From memory of just that size, so that a sanitizer sees a read beyond it. */
static void check_refused(haul_agent_t agent, const void *data, size_t length)
{
    void *copy = malloc(length ? length : 1);
    haul_peer_t peer = 0;
    int status;

    if (!copy)
        FAIL("out of memory");
    status = haul->peer_load(agent, memcpy(copy, data, length), length, &peer);
    CHECK_STATUS(status, status == HAUL_EVERSION ? HAUL_EVERSION : HAUL_EBLOB);
    CHECK_STATUS(haul->blob_describe(copy, length, append_fact, stderr), status);
    free(copy);
}

T_CASE(bad_blob_damaged_cut_or_foreign)
{
    static const char foreign[] = "{\"agent\": \"some other library\", \"regions\": [], \"v\": 1}";
    haul_agent_t agent = t_agent(NULL, 0, NULL);
    struct t_blob blob;
    unsigned char *bytes;
    haul_peer_t peer;

    t_region(agent, t_buf(t_memory(), 4096, 0));
    blob = t_export(agent, NULL);
    bytes = blob.data;
    for (size_t i = 0; i < blob.length; i++) {
        t_context("byte %zu is changed, or is the first that is missing", i);
        bytes[i] ^= (unsigned char)(1 << i % 8);
        check_refused(agent, bytes, blob.length);
        bytes[i] ^= (unsigned char)(1 << i % 8);
        check_refused(agent, bytes, i);
    }
    t_context("loading what is no blob");
    check_refused(agent, foreign, sizeof(foreign));
    check_refused(agent, t_alloc(4096), 4096);
    CHECK_STATUS(haul->peer_load(agent, bytes, (size_t)HAUL_MAX_BLOB + 1, &peer), HAUL_ELIMIT);
    t_load(agent, blob);
}
