/* A link's stream, to a target and to an initiator. The agent must come out able to shut down. */
#include "test/fuzz/fuzz.h"
#include "test/fuzz/load.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    for (int initiator = 0; initiator < 2; initiator++) {
        puppet_open(initiator);
        if (initiator)
            post_some();
        else
            open_lease();
        if (!initiator && length % 2)
            puppet_hold_selecting_blob();
        puppet_send(data, length / 2);
        puppet_send(data + length / 2, length - length / 2);
        /* And in place of records, none of which may count. */
        uint64_t received = puppet.session->link.received;

        send(puppet.fd, data, length, MSG_NOSIGNAL);
        nt_link_poll(&puppet.session->link, false);
        if (puppet.session->link.received > received)
            abort();
        puppet_close();
    }
    return 0;
}
