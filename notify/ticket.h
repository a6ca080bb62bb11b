/*
 * A ticket is the secret with which one link's later connections are opened. Only that link's two
 * ends know it. So no other holder of the blob can pose as either end, and the link survives a
 * change of the blob's token. The server stores no tickets: it derives the token again from the
 * ticket's name. Any thread may call these functions.
 */
#ifndef NT_TICKET_H
#define NT_TICKET_H

#include "notify/identity.h"

/* Makes a new ticket for connections to this agent. Returns HAUL_OK, or a failure of OpenSSL. */
int nt_ticket_issue(const struct nt_self *self, struct nt_ticket *ticket);
/* Returns the identity with which a client presents the ticket. */
struct nt_identity nt_ticket_identity(const struct nt_ticket *ticket);
/*
 * Stores the token of the ticket that a client names. Returns HAUL_OK, or the status to refuse it
 * with.
 */
int nt_ticket_token(const struct nt_self *self, const struct nt_identity *identity,
                    uint8_t token[NT_TOKEN_SIZE]);

#endif
