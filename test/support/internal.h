/* What the harness's own files share. */
#ifndef T_INTERNAL_H
#define T_INTERNAL_H

#include "test/support/support.h"

#define T_EXIT_SKIP 77
/* Where a started process finds its side channel and the watchdog's page. */
#define T_CHANNEL_FD 3
#define T_WATCH_FD 4

extern struct t_case *t_cases;
/* This process, in messages. */
extern const char *t_who;

/* Fills t_config from the environment. */
void t_config_read(void);
/* Returns the path of this executable. */
const char *t_program(void);

/* Runs a case in the first process. Returns why it was skipped, or NULL. */
const char *t_case_run(const struct t_case *entry);
/* Lets the partner exit, and checks that it does so cleanly. */
void t_case_finish(void);
/* Runs the T_ROLE() of that name. If it skips, the process exits with T_EXIT_SKIP. */
void t_role_run(const char *name);
/* As t_spawn_with(), but it outlives the case. */
void t_process_start(struct t_process *process, const char *role, const char *argument,
                     const char *const *wrapper);

/* A page that the supervisor shares with every process of the run. */
struct t_watch {
    _Atomic int64_t deadline;
    _Atomic unsigned next; /* the case that runs, among the chosen ones */
    _Atomic unsigned passed;
    _Atomic unsigned marks_used;
    struct t_mark {
        _Atomic int pid;
        _Atomic int line;
        _Atomic intptr_t file; /* relative, since each process has the program at its own address */
    } marks[64];
};

extern struct t_watch *t_watch;
extern int t_watch_fd;

/* In the supervisor: makes the shared page. */
void t_watch_create(void);
/* In a started process: maps the shared page from T_WATCH_FD. */
void t_watch_attach(void);
/* Gives this process a mark. */
void t_watch_join(void);
/* Records this process's place in the source, for the watchdog's report. */
void t_watch_mark(const char *file, int line);
/* Waits for the child, and kills it at the deadline. Returns its wait status. */
int t_watch_child(pid_t pid);

#endif
