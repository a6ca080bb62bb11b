/* The TCP connection between two ends. It carries orders and blobs, and the TCP limit's data. */
#ifndef BENCH_LINK_H
#define BENCH_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LINK_HOST_SIZE 80

/* Two connected sockets on loopback. */
void link_pair(int links[2]);
/* Waits for one connection to "host:port". */
int link_accept(const char *address);
/* Retries for a while, so that either end may start first. */
int link_connect(const char *address);
/* This end's address, in brackets if it is IPv6. Returns whether it is loopback. */
bool link_host(int link, char host[LINK_HOST_SIZE]);

void link_put(int link, uint64_t word);
uint64_t link_get(int link);
/* Dies if the word is above `most`. */
uint64_t link_get_bounded(int link, uint64_t most);
void link_put_bytes(int link, const void *bytes, size_t length);
/* The result has a zero byte behind it, and is to be freed. `length` may be NULL. */
void *link_get_bytes(int link, size_t *length);

/* Dies if the other end has hung up. */
void link_check(int link);
/* Dies of a call on the link that returned `result`. */
_Noreturn void link_broke(long result);

#endif
