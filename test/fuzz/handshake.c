/* The three messages of the handshake, as they come from a socket. */
#include "notify/handshake.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/base/text.h"
#include "test/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    struct nt_letter letter = {.length = 0};
    struct nt_greeting greeting;
    struct nt_hello hello;
    struct nt_welcome welcome;
    int fds[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) ||
        send(fds[0], data, length, 0) < 0)
        abort();
    if (!nt_letter_receive(fds[1], &letter, NULL)) {
        nt_greeting_decode(&letter, &greeting);
        if (nt_hello_decode(&letter, &hello) && !hw_text_is_plain(hello.name, strlen(hello.name)))
            abort();
        if (nt_welcome_decode(&letter, &welcome) &&
            (welcome.status > 0 ||
             (const uint8_t *)welcome.body + welcome.body_length > letter.bytes + letter.length))
            abort();
    }
    close(fds[0]);
    close(fds[1]);
    return 0;
}
