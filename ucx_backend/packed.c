/*
 * A datatype that makes UCX copy a chunk into its own buffer. Its TCP transport completes a partly
 * sent zero-copy message twice if the peer then dies, which aborts the process or corrupts it.
 */
#include <string.h>

#include "ucx_backend/ucx.h"

static void *start(void *context, const void *chunk, size_t count)
{
    return (void *)chunk;
}

static size_t size_of(void *state)
{
    const struct ucx_chunk *chunk = state;

    return chunk->end;
}

static size_t pack(void *state, size_t offset, void *to, size_t room)
{
    const struct ucx_chunk *chunk = state;
    size_t length = hw_min(chunk->end - offset, room);

    memcpy(to, chunk->data + offset, length);
    return length;
}

static void finish(void *state)
{
}

int hw_ucx_packed_create(ucp_datatype_t *type)
{
    static const ucp_generic_dt_ops_t ops = {
        .start_pack = start, .packed_size = size_of, .pack = pack, .finish = finish};
    ucs_status_t error = hw_ucx.ucp_dt_create_generic(&ops, NULL, type);

    return error ? hw_ucx_fail(HAUL_ERESOURCE, "create a datatype", error) : HAUL_OK;
}
