/*
 * The far end of a test. Its first agent is the target of the checks on host memory, and also takes
 * these requests from one client. It answers any other client with the note `refusal`.
 *
 *   do        within the request's `seconds`, the server
 *   start     surveys its machine and starts its endpoints. It answers with the machine's facts,
 *             and with each public endpoint's state in the section `endpoint`
 *   host      runs the checks within its host, and answers with their results
 *   measure   answers with `gbps`, which is loopback_gbps()
 *   goodbye   exits
 */
#ifndef INFO_SERVER_H
#define INFO_SERVER_H

/* Listens at that address, and returns when a test has ended. Dies if the client goes before. */
void serve(const char *address);

#endif
