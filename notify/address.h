/* TCP addresses, IPv4 and IPv6. */
#ifndef NT_ADDRESS_H
#define NT_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#define NT_MAX_ADDRESSES 64
#define NT_ADDRESS_TEXT 64

/* An IPv4 address is held in its IPv4-mapped form. */
struct nt_address {
    struct in6_addr ip;
    uint16_t port;
};

struct nt_addresses {
    struct nt_address items[NT_MAX_ADDRESSES];
    unsigned count;
};

union nt_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
};

/*
 * Appends what "host", "host:port", "[v6]:port" or ":port" resolves to; an empty host or "*" is the
 * wildcard. A `default_port` of -1 demands a port. A name that does not resolve is HAUL_ENOTFOUND.
 */
int nt_resolve(const char *text, int default_port, struct nt_addresses *out);
/* Does nt_resolve() for an option's value. A name that does not resolve is HAUL_EINVAL. */
int nt_resolve_option(const char *option, const char *text, int default_port,
                      struct nt_addresses *out);
/* Appends the address, unless the list has it or is full. */
void nt_addresses_add(struct nt_addresses *list, struct nt_address address);

bool nt_address_is_v4(const struct nt_address *address);
bool nt_address_is_wildcard(const struct nt_address *address);
bool nt_address_is_loopback(const struct nt_address *address);
const char *nt_address_text(const struct nt_address *address, char text[NT_ADDRESS_TEXT]);

socklen_t nt_address_to_socket(const struct nt_address *address, union nt_sockaddr *out);
struct nt_address nt_address_of_socket(const struct sockaddr *socket);
struct nt_address nt_address_of_own_end(int fd);

/* Places that name no namespace: the agent has no Unix socket, or cannot tell where it is. */
enum { NT_NETNS_NONE, NT_NETNS_UNKNOWN };

/*
 * A number for this network namespace on this boot. Two agents with the same one can reach each
 * other's Unix socket. Without /proc it is NT_NETNS_UNKNOWN.
 */
uint64_t nt_netns_id(void);
/* Stores the address of an agent's Unix socket. It is abstract, so it leaves no file behind. */
socklen_t nt_local_socket(uint64_t agent_id, union nt_sockaddr *out);

#endif
