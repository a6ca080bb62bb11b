/*
 * TCP addresses, IPv4 and IPv6, and the name of an agent's Unix socket. Nothing here needs a lock.
 */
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
 * Resolves "host", "host:port", "[v6]:port" or ":port", and appends the addresses to `out`. An
 * empty host or "*" is the wildcard. With a `default_port` of -1, the text must name a port. It may
 * block on DNS. Returns HAUL_OK, HAUL_EINVAL for malformed text, or HAUL_ENOTFOUND for an unknown
 * name.
 */
int nt_resolve(const char *text, int default_port, struct nt_addresses *out);
/*
 * Resolves the value of the option `option` as nt_resolve() does. The error names the option, and
 * an unknown name gives HAUL_EINVAL.
 */
int nt_resolve_option(const char *option, const char *text, int default_port,
                      struct nt_addresses *out);
/* Appends the address to the list. Does nothing if the list already has it, or is full. */
void nt_addresses_add(struct nt_addresses *list, struct nt_address address);

/* Returns true for an IPv4 address. */
bool nt_address_is_v4(const struct nt_address *address);
/* Returns true for 0.0.0.0 and ::. */
bool nt_address_is_wildcard(const struct nt_address *address);
/* Returns true for 127.0.0.0/8 and ::1. */
bool nt_address_is_loopback(const struct nt_address *address);
/* Formats the address as "1.2.3.4:port" or "[v6]:port" in `text`, and returns `text`. */
const char *nt_address_text(const struct nt_address *address, char text[NT_ADDRESS_TEXT]);

/* Converts the address for connect() or bind(), and returns the length to pass to them. */
socklen_t nt_address_to_socket(const struct nt_address *address, union nt_sockaddr *out);
/* Returns the address and port in a sockaddr, or zeros if it is neither IPv4 nor IPv6. */
struct nt_address nt_address_of_socket(const struct sockaddr *socket);
/* Returns the local address and port of a connected TCP socket, or zeros for any other socket. */
struct nt_address nt_address_of_own_end(int fd);

/* Ids that name no network namespace: the agent has no Unix socket, or /proc is missing. */
enum { NT_NETNS_NONE, NT_NETNS_UNKNOWN };

/*
 * Returns an id for the calling thread's network namespace on this boot, or NT_NETNS_UNKNOWN
 * without /proc. Two agents with the same id can reach each other's Unix socket.
 */
uint64_t nt_netns_id(void);
/*
 * Stores the address of an agent's Unix socket, and returns its length. The address is in the
 * abstract namespace, so it leaves no file behind.
 */
socklen_t nt_local_socket(uint64_t agent_id, union nt_sockaddr *out);

#endif
