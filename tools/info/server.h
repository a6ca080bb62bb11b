/* The far end of a test: an agent with memory that the trials write and read. */
#ifndef INFO_SERVER_H
#define INFO_SERVER_H

/* The notifications that a server obeys. It answers the second with loopback_gbps(), as text. */
#define SERVER_GOODBYE "goodbye"
#define SERVER_MEASURE "measure"

/* Listens at that address, and returns when a test has ended. */
void serve(const char *address);
/* Returns the GB/s of the TCP engine between two agents of this process, or 0 if it fails. */
double loopback_gbps(void);

#endif
