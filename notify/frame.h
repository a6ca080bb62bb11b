/* The frames that a link's byte stream is made of. */
#ifndef NT_FRAME_H
#define NT_FRAME_H

#include "haulway.h"
#include "notify/socket.h"
#include "plugin/base/wire.h"

#define NT_FRAME_HEADER 8
#define NT_MAX_FRAME (HAUL_MAX_MESSAGE + 4096)

/*
 * The link handles the types below NT_FRAME_USER itself, and skips those that it does not know. It
 * hands all other frames to core.
 */
enum { NT_FRAME_PING = 1, NT_FRAME_ACK = 2, NT_FRAME_BYE = 3, NT_FRAME_USER = 16 };

struct nt_frame {
    uint8_t type;
    const void *data;
    size_t length;
    int *fds;
    unsigned fd_count;
};

/* Appends the header of a frame whose body has `length` bytes. */
static inline void nt_frame_put_header(struct hw_writer *out, uint8_t type, size_t length,
                                       unsigned fd_count)
{
    hw_put_int(out, length, 4);
    hw_put_int(out, type, 1);
    hw_put_int(out, fd_count, 1);
    hw_put_int(out, 0, 2);
}

/*
 * Parses the frame at the start of `bytes`, and leaves `frame->fds` alone. Returns HAUL_OK,
 * HAUL_PENDING if the frame is incomplete, or HAUL_EIO if it is malformed.
 */
static inline int nt_frame_parse(const void *bytes, size_t length, struct nt_frame *frame)
{
    struct hw_reader in = hw_reader_on(bytes, length);

    frame->length = hw_get_int(&in, 4);
    frame->type = (uint8_t)hw_get_int(&in, 1);
    frame->fd_count = (unsigned)hw_get_int(&in, 1);
    hw_take(&in, 2);
    if (frame->length > NT_MAX_FRAME || frame->fd_count > NT_MAX_FDS)
        return HAUL_EIO;
    frame->data = hw_take(&in, frame->length);
    return in.bad ? HAUL_PENDING : HAUL_OK;
}

#endif
