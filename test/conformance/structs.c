/* Structs that carry their size: from a newer header, from none, and with unknown flags. */
#include "test/conformance/suite.h"

#define EXTRA 24

struct objects {
    haul_agent_t agent;
    haul_region_t region;
    haul_peer_t peer;
    haul_xfer_t xfer;
    struct t_buf *buf;
};

static struct objects make_objects(void)
{
    struct objects o = {.buf = t_buf(T_HOST, 4096, 0)};

    o.agent = t_agent(NULL, 0, NULL);
    o.region = t_region(o.agent, o.buf);
    o.peer = t_load(o.agent, t_export(o.agent, NULL));
    o.xfer = t_prepare(o.peer, HAUL_WRITE, NULL, 0);
    return o;
}

enum { AGENT, REGION, BLOB, XFER, POST };

static int pass(const struct objects *o, int kind, const void *params)
{
    uint64_t out;
    int status;

    switch (kind) {
    case AGENT:
        status = haul->agent_create(params, &out);
        return status ? status : haul->agent_destroy(out);
    case REGION:
        return haul->region_register(o->agent, params, &out);
    case BLOB:
        return haul->blob_export(o->agent, params, NULL, &(size_t){0});
    case XFER:
        return haul->xfer_prepare(o->peer, params, &out);
    default:
        return t_run(o->xfer, params);
    }
}

/* Every parameter struct starts with its size and its flags. */
static void check_params(const struct objects *o, int kind, const void *good)
{
    uint32_t size = *(const uint32_t *)good;
    uint32_t *copy = memcpy(t_alloc(size + EXTRA), good, size);

    t_context("passing parameters of kind %d", kind);
    copy[0] = size + EXTRA;
    CHECK_OK(pass(o, kind, copy));
    ((char *)copy)[size + EXTRA - 1] = 1;
    CHECK_STATUS(pass(o, kind, copy), HAUL_EINVAL);
    copy[0] = size;
    CHECK_OK(pass(o, kind, copy));
    copy[1] = 0x40000000;
    CHECK_ERROR(pass(o, kind, copy), HAUL_EINVAL, "flag");
    copy[1] = 0;
    copy[0] = 0;
    CHECK_ERROR(pass(o, kind, copy), HAUL_EINVAL, "size");
}

T_CASE(bad_struct_parameters)
{
    struct objects o = make_objects();
    struct haul_region_params region = {sizeof(region), 0, t_at(o.buf, 0), 8};

    check_params(&o, AGENT, &(struct haul_agent_params){sizeof(struct haul_agent_params)});
    check_params(&o, REGION, &region);
    check_params(&o, BLOB, &(struct haul_blob_params){sizeof(struct haul_blob_params)});
    check_params(&o, XFER, XFER_PARAMS(.op = HAUL_WRITE));
    check_params(&o, POST, T_POST(.flags = 0));
    region.flags = HAUL_REGION_SHARED;
    CHECK_STATUS(pass(&o, REGION, &region), HAUL_EINVAL);
    region.flags = 0;
    region.reserved = 1;
    CHECK_STATUS(pass(&o, REGION, &region), HAUL_EINVAL);
}

static int fetch(const struct objects *o, size_t kind, void *info)
{
    switch (kind) {
    case 0:
        return haul->agent_info(o->agent, info);
    case 1:
        return haul->region_info(o->region, info);
    case 2:
        return haul->peer_info(o->peer, info);
    default:
        return haul->xfer_info(o->xfer, info);
    }
}

/* A report never goes beyond the size that the caller gave, be that refused or not. */
T_CASE(bad_struct_reports)
{
    static const uint32_t sizes[] = {sizeof(struct haul_agent_info),
                                     sizeof(struct haul_region_info), sizeof(struct haul_peer_info),
                                     sizeof(struct haul_xfer_info)};
    struct objects o = make_objects();
    struct t_buf *space = t_buf(T_HOST, 4096, 0);
    uint32_t *size = t_at(space, 0);

    for (size_t kind = 0; kind < T_COUNT(sizes); kind++) {
        t_context("fetching the report of kind %zu", kind);
        t_fill(space, 3);
        *size = 0;
        CHECK_ERROR(fetch(&o, kind, size), HAUL_EINVAL, "size");
        *size = 16;
        fetch(&o, kind, size);
        CHECK_BYTES(space, 16, 4096 - 16, 3, 16);
        memset(size, 0, sizes[kind] + EXTRA);
        *size = sizes[kind] + EXTRA;
        CHECK_OK(fetch(&o, kind, size));
        CHECK_BYTES(space, sizes[kind], EXTRA, 0, 0);
        CHECK_BYTES(space, sizes[kind] + EXTRA, 1000, 3, sizes[kind] + EXTRA);
    }
}
