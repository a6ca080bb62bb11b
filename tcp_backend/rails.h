/* Pairs the NICs that the option `devices` names, at either end, with the target's addresses. */
#ifndef TCP_RAILS_H
#define TCP_RAILS_H

#include <net/if.h>

#include "tcp_backend/messages.h"

#define TCP_MAX_RAILS 16

/* A path to the target over one named NIC, which data takes instead of the link's own path. */
struct tcp_rail {
    char device[IF_NAMESIZE];
    struct nt_address from;
    struct nt_address to;
    bool dead; /* it has failed since the connection was last idle */
    bool warned;
};

/*
 * Target: fills in the hello's `named`, and its addresses with those among `listening` that the
 * option `devices` allows. It reads the host's interfaces, and needs no lock.
 */
void hw_tcp_rails_offer(const char *devices, const struct nt_addresses *listening,
                        struct tcp_hello *hello);
/*
 * Initiator: pairs its NICs with the addresses in the target's hello, and stores at most one rail
 * for each NIC. Returns the number of rails. It reads the host's interfaces, and needs no lock.
 */
unsigned hw_tcp_rails_pair(const char *devices, const struct tcp_hello *offer,
                           struct tcp_rail rails[TCP_MAX_RAILS]);

#endif
