/* A TCP relay in front of an agent's port, which breaks, damages and records its connections. */
#ifndef RIG_RELAY_H
#define RIG_RELAY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Which ends see a break. The others stay open and silent, as behind a rebooted middlebox. */
enum relay_seen { RELAY_BY_NOBODY, RELAY_BY_CLIENT, RELAY_BY_AGENT, RELAY_BY_BOTH };

/* What may happen to bytes on their way. */
enum relay_damage { RELAY_FLIP, RELAY_REPEAT, RELAY_DELAY, RELAY_DROP, RELAY_DAMAGES };

/* The first bytes that went one way on connections of one kind. Read it when they are quiet. */
struct relay_tape {
    _Atomic size_t length;
    char bytes[256 << 10];
};

struct relay {
    unsigned front;      /* the port that it listens on */
    unsigned back;       /* the port that it connects to */
    const char *options; /* for the agent behind it */
    /*
     * Each new connection breaks after a random number of bytes below this. 0: never. For a data
     * connection it holds until its first message.
     */
    _Atomic uint64_t lifetime;
    /* Such a break, and one by `down`, is seen by the client alone. */
    atomic_bool half_open;
    /* While set, it has no connections and refuses new ones. */
    atomic_bool down;
    atomic_uint breaks;
    /* While set, the clients' bytes on links wait. */
    atomic_bool holds_links;

    /* The data_* fields act on the TCP engine's data connections as those above do on links. */
    _Atomic uint64_t data_lifetime;
    _Atomic enum relay_seen data_seen;
    atomic_uint data_breaks;
    _Atomic uint64_t data_sent; /* bytes from their callers */
    /* While set, what the agent sends on data connections is lost. */
    atomic_bool drops_answers;
    /* While set, connections that nobody saw break deliver what their clients sent after all. */
    atomic_bool delivers_late;
    atomic_bool cuts_data; /* see relay_cut_data() */

    /* While set, nothing passes until the client has sent 24 bytes, as at a proxy that sniffs. */
    atomic_bool detects_protocol;
    /* While set, it calls the agent from the client's own port, at another address. */
    atomic_bool keeps_port;
    /* Unless this is 0, all connections together pass only so many bytes a second. */
    _Atomic uint64_t rate;
    /* Unless this is 0, what the agent sends waits for so many microseconds, as on a long path. */
    _Atomic int64_t answer_delay;

    /* The byte after this many more, on any connection and either way, is damaged. -1: none is. */
    _Atomic int64_t damage_after;
    /* Unless this is 0, a random number of bytes below it then passes before the next damage. */
    _Atomic uint64_t damage_gap;
    atomic_uint damage_kinds; /* a bit for each enum relay_damage to choose from */
    atomic_uint damages[RELAY_DAMAGES];

    struct relay_tape tapes[2]
                           [2]; /* by whether it is a data connection, then whether to a client */
};

/* It runs until the case ends. */
struct relay *relay_start(void);
/* Makes later connections take megabytes from their clients at once, where that is permitted. */
void relay_buffer_deeply(struct relay *relay);
/* Breaks all data connections now. */
void relay_cut_data(struct relay *relay, enum relay_seen seen);

#endif
