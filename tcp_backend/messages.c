/* Encodes and checks the TCP engine's hello. */
#include "tcp_backend/messages.h"

#include "plugin/base/error.h"
#include "plugin/base/util.h"

void hw_tcp_hello_encode(const struct tcp_hello *hello, struct hw_writer *out)
{
    hw_put_int(out, hello->streams, 1);
    hw_put_int(out, hello->plain, 1);
    hw_put_int(out, hello->compression, 1);
    hw_put(out, &hello->ticket, sizeof(hello->ticket));
    hw_put_int(out, hello->named, 1);
    hw_put_int(out, hello->addresses.count, 1);
    for (unsigned i = 0; i < hello->addresses.count; i++) {
        hw_put(out, &hello->addresses.items[i].ip, sizeof(struct in6_addr));
        hw_put_int(out, hello->addresses.items[i].port, 2);
    }
}

int hw_tcp_hello_decode(struct hw_reader *in, struct tcp_hello *hello)
{
    hello->streams = (unsigned)hw_min(hw_get_int(in, 1), TCP_MAX_STREAMS);
    hello->plain = hw_get_int(in, 1);
    hello->compression = (enum tcp_compression_mode)hw_min(hw_get_int(in, 1), TCP_COMPRESSION_OFF);
    hw_get(in, &hello->ticket, sizeof(hello->ticket));
    hello->named = hw_get_int(in, 1);
    hello->addresses.count = (unsigned)hw_min(hw_get_int(in, 1), NT_MAX_ADDRESSES);
    for (unsigned i = 0; i < hello->addresses.count; i++) {
        hw_get(in, &hello->addresses.items[i].ip, sizeof(struct in6_addr));
        hello->addresses.items[i].port = (uint16_t)hw_get_int(in, 2);
    }
    if (in->bad || !hello->streams)
        return hw_fail(HAUL_EIO, "the peer's TCP hello is damaged");
    return HAUL_OK;
}
