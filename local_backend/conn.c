/* What every lane needs from its connection: who the peer is, and a way to send it a message. */
#include <stdlib.h>
#include <string.h>

#include "local_backend/local.h"
#include "local_backend/state.h"
#include "plugin/base/error.h"

bool local_same_process(const struct hw_conn *conn)
{
    return local_conn_of(conn)->same_process;
}

/* Our own user can read all of this process anyway. */
int local_check_exposure(const struct hw_conn *conn, const struct hw_extent *region, uint64_t base,
                         uint64_t size)
{
    if (conn->same_user || local_same_process(conn))
        return HAUL_OK;
    if (region->flags & HAUL_REGION_READ_ONLY)
        return hw_fail(HAUL_ENOPATH, "another user could write to the read-only region");
    if (region->address != base || region->length != size)
        return hw_fail(HAUL_ENOPATH,
                       "another user may map only a region that is a whole allocation");
    return HAUL_OK;
}

int local_send(struct hw_lane *lane, const struct hw_msg *message)
{
    struct hw_conn *conn = lane->conn;
    struct hw_msg tagged = *message;
    uint8_t small[256];
    uint8_t *data = message->length < sizeof(small) ? small : malloc(message->length + 1);
    uint8_t index = 0;

    if (!data)
        return hw_no_memory("a message to the peer");
    /* A lane that sends from its open() is the next to be listed. */
    while (index < conn->lane_count && conn->lanes[index] != lane)
        index++;
    data[0] = index;
    if (message->length)
        memcpy(data + 1, message->data, message->length);
    tagged.data = data;
    tagged.length++;

    int status = hw_conn_send(conn, &tagged);

    if (data != small)
        free(data);
    return status;
}
