/*
 * Hosts are network namespaces that a case makes, and joins with cables. No packet can leave them,
 * so their agents run with the defaults that a user has.
 */
#ifndef T_NETWORKS_HOSTS_H
#define T_NETWORKS_HOSTS_H

#include "test/faults/rig/net.h"
#include "test/faults/rig/steps.h"

/* The two ends of the cable that two_hosts() lays, as eth0. */
#define NEAR "10.77.0.1"
#define FAR "10.77.0.2"
/* So long that whatever waits for the deadline fails the case. */
#define LONG_TIMEOUT "timeout=3600s "
/* For rule(). */
#define NEW_CONNECTION "tcp flags & (syn|ack) == syn"

struct host {
    pid_t pid;
    const char *wrapper[9]; /* runs a command there */
};

#define NETWORK_CASE(name)                                                                         \
    static void body_of_##name(void);                                                              \
    T_CASE(name)                                                                                   \
    {                                                                                              \
        net_run(body_of_##name);                                                                   \
    }                                                                                              \
    static void body_of_##name(void)

/* Makes a host: network and mount namespaces of its own. */
struct host *host_new(void);
/* Runs shell commands there, and checks each. They must hold no double quote. */
void on(const struct host *host, const char *format, ...) T_PRINTF(2, 3);
/* An interface of this name on each, with these addresses in a /24. Returns once it carries. */
void cable(const char *name, const struct host *a, const char *at_a, const struct host *b,
           const char *at_b);
/* Waits until the host's interface of that name is up. */
void await_carrier(const struct host *host, const char *name);
/* Makes two hosts with the addresses NEAR and FAR, and a cable between them. */
void two_hosts(struct host **near, struct host **far);
/* Adds a firewall rule at a hook such as "input". lift_rules() removes them all. */
void rule(const struct host *host, const char *hook, const char *text);
/* Removes all firewall rules that rule() has added to the host. */
void lift_rules(const struct host *host);

/* Starts a side in a process on that host. */
struct side *side_on(const struct host *host, const char *name, const char *options,
                     uint32_t flags);
/* Makes its blob anew. */
void side_export(struct side *side);
/* Sends "done" from `initiator` to `target`, and returns the target's handle for the sender. */
haul_peer_t introduce(struct side *initiator, struct side *target);
/* Sends "done" to the peer whose handle is the argument. */
STEP(answer);
/* Checks that data, a notification and an answer cross, and nothing else arrives. */
void expect_all_crosses(struct side *initiator, struct side *target);
/* Prints how long it is since `start`, and checks that it is not far past `limit_ms`. */
void check_took(const char *what, int64_t start, int64_t limit_ms);

#endif
