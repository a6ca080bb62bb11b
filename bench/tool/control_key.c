/*
 * Checks that both ends of the control connection have the option `key`, through the library's
 * rendezvous. The listener lends its port to an agent, and sends a random number on the control
 * connection. The caller returns that number with peer_connect() and notify(), which need the key.
 */
#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "bench/tool/end.h"

#define TIMEOUT_SECONDS 10
#define TIMEOUT_US (TIMEOUT_SECONDS * INT64_C(1000000))

/* Sends a word and receives the other end's. Returns false if that end has gone, or is silent. */
static bool swap_words(int control, uint64_t *word)
{
    return send(control, word, sizeof(*word), 0) == sizeof(*word) &&
           recv(control, word, sizeof(*word), MSG_WAITALL) == sizeof(*word);
}

static void limit_reads(int control, time_t seconds)
{
    if (setsockopt(control, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds},
                   sizeof(struct timeval)))
        die("cannot set a socket option: %s", strerror(errno));
}

bool control_caller_has_a_key(int control)
{
    uint64_t word = CONTROL_KEY_GREETING;

    limit_reads(control, TIMEOUT_SECONDS);
    return swap_words(control, &word) && word == CONTROL_KEY_GREETING;
}

bool control_check_key(int control, const char *address)
{
    haul_agent_t agent = rendezvous_agent(control, address);
    const struct haul_event *event = NULL;
    uint64_t challenge, word;

    if (getrandom(&challenge, sizeof(challenge), 0) != sizeof(challenge))
        die("cannot get random bytes: %s", strerror(errno));
    word = challenge;

    bool proved = swap_words(control, &word) && word == challenge &&
                  haul->event_next(agent, TIMEOUT_US, &event) == HAUL_OK &&
                  event->message_length == sizeof(word) &&
                  memcmp(event->message, &word, sizeof(word)) == 0;

    if (event)
        haul->event_free(event);
    agent_close(agent);
    limit_reads(control, 0);
    return proved;
}

void control_prove_key(int control, const char *address)
{
    uint64_t word = CONTROL_KEY_GREETING;
    haul_peer_t peer;

    if (!swap_words(control, &word) || word != CONTROL_KEY_GREETING)
        die("cannot connect to %s: the other end has no option key, or is not haulway-bench",
            address);

    uint64_t challenge = control_get(control);
    haul_agent_t agent = rendezvous_agent(control, "");
    int status = haul->peer_connect(agent, address, TIMEOUT_US, &peer);

    if (status == HAUL_EDENIED) {
        /* The listener hangs up once it listens again, so the next caller finds it ready. */
        word = ~challenge;
        swap_words(control, &word);
        agent_close(agent);
        die("cannot connect to %s: the two ends differ in the option key", address);
    }
    must(status, "connect to the other end");
    must(haul->notify(peer, &challenge, sizeof(challenge)), "prove the key");
    agent_close(agent);
    control_put(control, challenge);
}
