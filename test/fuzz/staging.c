/* Staged requests to a target and answers to an initiator. A range that is not checked faults. */
#include "test/fuzz/fuzz.h"
#include "test/fuzz/load.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    static const uint8_t open_conn[] = {2, 0, 0, 0, HW_FRAME_CONN, 0, 0, 0, 1, 1};

    for (int initiator = 0; initiator < 2; initiator++) {
        puppet_open(initiator);
        puppet.max_span = 1 + length % 97;
        if (initiator) {
            post_some();
        } else {
            open_lease();
            puppet_send(open_conn, sizeof(open_conn));
        }
        puppet_pipe(data, length);
        puppet_close();
    }
    return 0;
}
