/*
 * The harness for tests that use Haulway as a host does: through dlopen(), with real second
 * processes. A program defines cases, and links libsupport.la, which has main():
 *
 *     T_PAIR(write_arrives)
 *     {
 *         struct t_link link = t_link(t_other, 4096, 0, NULL);
 *
 *         if (t_initiator)
 *             t_move(&link, HAUL_WRITE, 0, 0, 4096);
 *         t_barrier(t_other);
 *         CHECK_BYTES(link.buf, 0, 4096, T_INITIATOR_SEED, 0);
 *     }
 *
 * `program [--list] [PREFIX | -PREFIX]...` runs the cases whose names start with a PREFIX and with
 * no -PREFIX. It exits 0, 1, or 77 if it skipped them all. setup.h lists its variables.
 */
#ifndef T_SUPPORT_H
#define T_SUPPORT_H

#include "test/support/agent.h"
#include "test/support/buffer.h"
#include "test/support/case.h"
#include "test/support/check.h"
#include "test/support/measure.h"
#include "test/support/process.h"
#include "test/support/setup.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define T_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#endif
