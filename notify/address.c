/* Parses, resolves and prints TCP addresses. */
#include "notify/address.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/base/error.h"
#include "plugin/base/util.h"

#define V4_OFFSET 12

bool nt_address_is_v4(const struct nt_address *address)
{
    return IN6_IS_ADDR_V4MAPPED(&address->ip);
}

bool nt_address_is_wildcard(const struct nt_address *address)
{
    return nt_address_is_v4(address) ? !address->ip.s6_addr32[3]
                                     : IN6_IS_ADDR_UNSPECIFIED(&address->ip);
}

bool nt_address_is_loopback(const struct nt_address *address)
{
    return nt_address_is_v4(address) ? address->ip.s6_addr[V4_OFFSET] == IN_LOOPBACKNET
                                     : IN6_IS_ADDR_LOOPBACK(&address->ip);
}

const char *nt_address_text(const struct nt_address *address, char text[NT_ADDRESS_TEXT])
{
    bool v4 = nt_address_is_v4(address);
    char ip[INET6_ADDRSTRLEN];

    inet_ntop(v4 ? AF_INET : AF_INET6, address->ip.s6_addr + (v4 ? V4_OFFSET : 0), ip, sizeof(ip));
    snprintf(text, NT_ADDRESS_TEXT, v4 ? "%s:%u" : "[%s]:%u", ip, address->port);
    return text;
}

socklen_t nt_address_to_socket(const struct nt_address *address, union nt_sockaddr *out)
{
    if (nt_address_is_v4(address)) {
        out->v4 = (struct sockaddr_in){.sin_family = AF_INET,
                                       .sin_port = htons(address->port),
                                       .sin_addr.s_addr = address->ip.s6_addr32[3]};
        return sizeof(out->v4);
    }
    out->v6 = (struct sockaddr_in6){
        .sin6_family = AF_INET6, .sin6_port = htons(address->port), .sin6_addr = address->ip};
    return sizeof(out->v6);
}

struct nt_address nt_address_of_socket(const struct sockaddr *socket)
{
    struct nt_address address = {0};
    union nt_sockaddr copy;

    if (socket->sa_family == AF_INET) {
        memcpy(&copy.v4, socket, sizeof(copy.v4));
        address.ip.s6_addr16[5] = 0xffff;
        address.ip.s6_addr32[3] = copy.v4.sin_addr.s_addr;
        address.port = ntohs(copy.v4.sin_port);
    } else if (socket->sa_family == AF_INET6) {
        memcpy(&copy.v6, socket, sizeof(copy.v6));
        address.ip = copy.v6.sin6_addr;
        address.port = ntohs(copy.v6.sin6_port);
    }
    return address;
}

struct nt_address nt_address_of_own_end(int fd)
{
    union nt_sockaddr own = {0};

    getsockname(fd, &own.any, &(socklen_t){sizeof(own)});
    return nt_address_of_socket(&own.any);
}

uint64_t nt_netns_id(void)
{
    char boot[64] = "";
    struct stat space;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool known = fd >= 0 && read(fd, boot, sizeof(boot) - 1) > 8 &&
                 !stat("/proc/thread-self/ns/net", &space);

    if (fd >= 0)
        close(fd);
    if (!known)
        return NT_NETNS_UNKNOWN;
    boot[8] = 0;
    return (uint64_t)strtoul(boot, NULL, 16) << 32 | (uint32_t)space.st_ino;
}

socklen_t nt_local_socket(uint64_t agent_id, union nt_sockaddr *out)
{
    out->local = (struct sockaddr_un){.sun_family = AF_UNIX};

    int length = snprintf(out->local.sun_path + 1, sizeof(out->local.sun_path) - 1,
                          "haulway-%016" PRIx64, agent_id);

    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

void nt_addresses_add(struct nt_addresses *list, struct nt_address address)
{
    for (unsigned i = 0; i < list->count; i++)
        if (IN6_ARE_ADDR_EQUAL(&list->items[i].ip, &address.ip) &&
            list->items[i].port == address.port)
            return;
    if (list->count < NT_MAX_ADDRESSES)
        list->items[list->count++] = address;
}

/* Leaves `*port` NULL if there is none. A bare IPv6 address has several colons and no port. */
static int split(const char *text, char *host, size_t size, const char **port)
{
    const char *colon = strrchr(text, ':');
    const char *end = text + strlen(text);

    *port = NULL;
    if (strstr(text, "://"))
        return hw_fail(HAUL_EINVAL, "\"%s\" is a URL; write host:port", text);
    if (text[0] == '[') {
        end = strchr(text, ']');
        if (!end || (end[1] && end[1] != ':'))
            return hw_fail(HAUL_EINVAL, "\"%s\" is not of the form [address]:port", text);
        *port = end[1] ? end + 2 : NULL;
        text++;
    } else if (colon && colon == strchr(text, ':')) {
        end = colon;
        *port = colon + 1;
    }
    snprintf(host, size, "%.*s", (int)(end - text), text);
    return HAUL_OK;
}

static int read_port(const char *text, const char *digits, int *port)
{
    char *end;

    if (!digits && *port >= 0)
        return HAUL_OK;
    if (!digits)
        return hw_fail(HAUL_EINVAL, "\"%s\" has no port; write host:port or [address]:port", text);

    long value = strtol(digits, &end, 10);

    if (end == digits || end[strspn(end, " \t\r\n")] || value < 0 || value > UINT16_MAX)
        return hw_fail(HAUL_EINVAL, "the port in \"%s\" is not a number from 0 to 65535", text);
    *port = (int)value;
    return HAUL_OK;
}

int nt_resolve(const char *text, int default_port, struct nt_addresses *out)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    char host[NI_MAXHOST];
    const char *digits;
    int port = default_port;

    text += strspn(text, " \t");

    int status = split(text, host, sizeof(host), &digits);

    if (!status)
        status = read_port(text, digits, &port);
    if (status)
        return status;
    if (!host[0] || !strcmp(host, "*")) {
        nt_addresses_add(out, (struct nt_address){.port = (uint16_t)port});
        return HAUL_OK;
    }
    status = getaddrinfo(host, NULL, &hints, &found);
    if (status)
        return hw_fail(status == EAI_MEMORY || status == EAI_SYSTEM ? HAUL_ERESOURCE
                                                                    : HAUL_ENOTFOUND,
                       "cannot resolve \"%s\": %s", host, gai_strerror(status));
    for (const struct addrinfo *item = found; item; item = item->ai_next)
        nt_addresses_add(
            out, (struct nt_address){nt_address_of_socket(item->ai_addr).ip, (uint16_t)port});
    freeaddrinfo(found);
    return HAUL_OK;
}

int nt_resolve_option(const char *option, const char *text, int default_port,
                      struct nt_addresses *out)
{
    int status = nt_resolve(text, default_port, out);

    if (status)
        return hw_fail(status == HAUL_ENOTFOUND ? HAUL_EINVAL : status, "option %s: %s", option,
                       hw_error());
    return HAUL_OK;
}
