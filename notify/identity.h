/* An agent's identity, and the settings that all its links share. */
#ifndef NT_IDENTITY_H
#define NT_IDENTITY_H

#include "haulway.h"
#include "notify/advert.h"
#include "notify/crypto.h"

#define NT_TOKEN_SIZE 16
#define NT_IDENTITY_SIZE 48

/*
 * Tells a server which of its tokens a client holds. Core defines the bytes; they travel in clear.
 */
struct nt_identity {
    uint8_t length;
    uint8_t bytes[NT_IDENTITY_SIZE];
};

/* The secret for a link's later connections. ticket.h explains it. */
struct nt_ticket {
    uint8_t name[16];
    uint8_t token[NT_TOKEN_SIZE];
};

/* All that it takes to connect to an agent. Blobs carry it. */
struct nt_contact {
    uint64_t id;
    struct nt_identity identity;
    uint8_t token[NT_TOKEN_SIZE];
    char name[HAUL_MAX_NAME + 1];
    struct nt_addresses addresses;
    uint64_t netns_id; /* of its Unix socket: see nt_netns_id() */
};

/* This agent. Once the listener is open only its addresses change, so reading it needs no lock. */
struct nt_self {
    struct nt_contact contact; /* without the addresses: see nt_self_contact() */
    struct nt_advert *advert;
    /*
     * Stores the token that goes with a client's identity, and returns HAUL_OK. A failure is sent
     * to the client as the refusal. nt_listener_poll() calls it. If it is NULL, every client must
     * hold the token in `contact`.
     */
    int (*find_token)(const struct nt_self *self, const struct nt_identity *identity,
                      uint8_t token[NT_TOKEN_SIZE]);
    const char *key;     /* the option of that name, for the rendezvous; "" for none */
    bool has_rendezvous; /* it has the option `listen` */
    uint8_t rendezvous_key[NT_KEY_SIZE]; /* made from `key` */
    uint8_t ticket_key[NT_KEY_SIZE];     /* random, and in no blob */
    uint16_t port;                       /* of the TCP listener */
    uint64_t notify_window; /* how many bytes of unread notifications a peer may leave here */
    int64_t timeout_ns;
    bool tcp_only;
    int epoll_fd; /* where links and the listener register their descriptors */
};

/* Stores the contact for a new blob, with the current addresses. Any thread may call it. */
static inline void nt_self_contact(const struct nt_self *self, struct nt_contact *out)
{
    *out = self->contact;
    nt_advert_get(self->advert, &out->addresses);
}

#endif
