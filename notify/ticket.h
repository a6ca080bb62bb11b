/*
 * A ticket is a token for one link's later connections. Only that link's ends know it, so no other
 * holder of the blob can pose as either, and the link outlives the blob's token. The listener keeps
 * none: it derives the token again from the ticket's name.
 */
#ifndef NT_TICKET_H
#define NT_TICKET_H

#include "notify/identity.h"

/* Makes a new ticket for this agent's port. Any thread may call it. */
int nt_ticket_issue(const struct nt_self *self, struct nt_ticket *ticket);
/* Returns the identity with which a client presents the ticket. */
struct nt_identity nt_ticket_identity(const struct nt_ticket *ticket);
/* Stores the token of the ticket that a client presents. */
int nt_ticket_token(const struct nt_self *self, const struct nt_identity *identity,
                    uint8_t token[NT_TOKEN_SIZE]);

#endif
