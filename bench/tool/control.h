/*
 * The control connection: plain TCP between the two ends, for orders, blobs and the TCP baseline.
 */
#ifndef BENCH_CONTROL_H
#define BENCH_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CONTROL_HOST_SIZE 80
/* "HWBENCHK": the first word from an end that has a key. */
#define CONTROL_KEY_GREETING UINT64_C(0x4b48434e45425748)

/* Two connected sockets on loopback. */
void control_pair(int sockets[2]);
/* Waits for one connection to "host:port". With a `key`, it turns away callers that lack it. */
int control_accept(const char *address, const char *key);
/* Retries for a while, so that either end may start first. `key` may be NULL. */
int control_connect(const char *address, const char *key);
/* At the listener: swaps greetings, and returns whether the caller says that it has a key. */
bool control_caller_has_a_key(int control);
/* At the listener: returns whether the caller's key is ours. It listens on `address` itself. */
bool control_check_key(int control, const char *address);
/* At the caller: proves the key to the listener at `address`, or dies. */
void control_prove_key(int control, const char *address);
/* This end's address, in brackets if it is IPv6. Returns whether it is loopback. */
bool control_host(int control, char host[CONTROL_HOST_SIZE]);

/* Sends one 64-bit word. */
void control_put(int control, uint64_t word);
/* Waits for one 64-bit word, and returns it. */
uint64_t control_get(int control);
/* Dies if the word is above `most`. */
uint64_t control_get_bounded(int control, uint64_t most);
/* Sends a length and then that many bytes, for control_get_bytes(). */
void control_put_bytes(int control, const void *bytes, size_t length);
/* The result has a zero byte behind it, and is to be freed. `length` may be NULL. */
void *control_get_bytes(int control, size_t *length);

/* Whether a read would return at once. */
bool control_has_input(int control);
/* Dies if the other end has hung up. */
void control_check(int control);
/* Dies of a call on the control connection that returned `result`. */
_Noreturn void control_broke(long result);

#endif
