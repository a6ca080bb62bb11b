/*
 * Cases. All of a program's run in one process, and in one partner process, until one fails; the
 * rest then get new ones. When a case ends, so do the agents, buffers and processes that the
 * harness made for it.
 */
#ifndef T_CASE_H
#define T_CASE_H

#include "test/support/check.h"

/* A case for the first process alone. */
#define T_CASE(name) T_DEFINE(name, T_KIND_CASE)
/* A case that the first process and its partner both run. It ends with a barrier. */
#define T_PAIR(name) T_DEFINE(name, T_KIND_PAIR)
/* What a process from t_spawn("name", ...) runs. It exits with 0 afterwards. */
#define T_ROLE(name) T_DEFINE(name, T_KIND_ROLE)

/* True in the first process only. */
extern bool t_initiator;
/* In a pair, the other process; in a role, the one that started it. */
extern struct t_process *t_other;
/* In a role, the argument of t_spawn(). */
extern const char *t_argument;

/* Leaves the case. From its main thread only, and in a pair from both processes. */
_Noreturn void t_skip(const char *format, ...) T_PRINTF(1, 2);
/* Restarts the watchdog, which gives each case 60 s. The scale multiplies this too. */
void t_deadline(unsigned seconds);
/* Calls `fn` when the case ends: last given, first called. Returns `arg`. */
void *t_defer(void (*fn)(void *), void *arg);
/* Ends now what the case has made so far, for a case that loops. */
void t_cleanup(void);
/* Zeroed memory that lasts until the case ends. */
void *t_alloc(size_t size);

enum t_kind { T_KIND_CASE, T_KIND_PAIR, T_KIND_ROLE };

struct t_case {
    const char *name;
    enum t_kind kind;
    void (*run)(void);
    struct t_case *next;
};

/* Appends a case to the program's list. T_DEFINE() calls it. */
void t_register(struct t_case *entry);

#define T_DEFINE(name, kind)                                                                       \
    static void t_run_##name(void);                                                                \
    __attribute__((constructor)) static void t_register_##name(void)                               \
    {                                                                                              \
        static struct t_case entry = {#name, kind, t_run_##name};                                  \
        t_register(&entry);                                                                        \
    }                                                                                              \
    static void t_run_##name(void)

#endif
