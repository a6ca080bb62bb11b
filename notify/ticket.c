/* Issues tickets, and finds their tokens again. */
#include "notify/ticket.h"

#include <string.h>

#include "plugin/base/sys.h"

struct nt_identity nt_ticket_identity(const struct nt_ticket *ticket)
{
    struct nt_identity identity = {sizeof(ticket->name)};

    memcpy(identity.bytes, ticket->name, sizeof(ticket->name));
    return identity;
}

int nt_ticket_token(const struct nt_self *self, const struct nt_identity *identity,
                    uint8_t token[NT_TOKEN_SIZE])
{
    return nt_derive(self->ticket_key, sizeof(self->ticket_key), identity->bytes, identity->length,
                     token, NT_TOKEN_SIZE);
}

int nt_ticket_issue(const struct nt_self *self, struct nt_ticket *ticket)
{
    int status = hw_random(ticket->name, sizeof(ticket->name));
    struct nt_identity identity = nt_ticket_identity(ticket);

    return status ? status : nt_ticket_token(self, &identity, ticket->token);
}
