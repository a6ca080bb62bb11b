/* The library's log, for a Python thread to read. */
#ifndef PYTHON_LOG_H
#define PYTHON_LOG_H

/* A haul_log_fn that sends the level's byte and the line as one datagram to the socket `arg`. */
void hp_log_to_socket(int level, const char *line, void *arg);

#endif
