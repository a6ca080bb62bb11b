/* What the two ends of the TCP engine tell each other. docs/formats.md has the layouts. */
#ifndef TCP_MESSAGES_H
#define TCP_MESSAGES_H

#include "notify/identity.h"
#include "plugin/base/wire.h"

#define TCP_MAX_STREAMS 32
#define TCP_HELLO_SIZE (5 + sizeof(struct nt_ticket) + NT_MAX_ADDRESSES * 18)

/* The option `compression`. Of two ends' values, the later one here holds. */
enum tcp_compression_mode { TCP_COMPRESSION_AUTO, TCP_COMPRESSION_ON, TCP_COMPRESSION_OFF };

/* Each end sends one over the link, the initiator first. */
struct tcp_hello {
    unsigned streams; /* the most that the initiator may open */
    bool plain;       /* the initiator has encryption=off; from the target, both ends have */
    enum tcp_compression_mode
        compression;               /* the initiator's; from the target, the one that holds */
    struct nt_ticket ticket;       /* the target's, for the data connections */
    bool named;                    /* the target's option `devices` names NICs */
    struct nt_addresses addresses; /* the target's: where it listens, on those NICs */
};

/* Appends the hello, which takes TCP_HELLO_SIZE bytes at most. */
void hw_tcp_hello_encode(const struct tcp_hello *hello, struct hw_writer *out);
/* Reads a hello. Returns HAUL_OK, or HAUL_EIO if it is malformed. */
int hw_tcp_hello_decode(struct hw_reader *in, struct tcp_hello *hello);

/* The first byte of each message after the hellos. */
enum tcp_message { TCP_MESSAGE_STREAMS = 1, TCP_MESSAGE_PROGRESS = 2 };

/* Returns a data connection's tag, which names its stream and counts that stream's dials from 1. */
static inline uint64_t tcp_tag(unsigned stream, uint32_t dial)
{
    return (uint64_t)dial << 32 | stream;
}

#endif
