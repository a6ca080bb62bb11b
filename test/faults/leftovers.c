/* Killed agents leave nothing behind, and live ones need no room in /dev/shm. */
#include <unistd.h>

#include "test/faults/rig/isolate.h"
#include "test/faults/rig/steps.h"

static void kill_a_busy_pair(void)
{
    shell("mount -t tmpfs -o size=%s tmpfs /dev/shm && mkdir /dev/shm/tmp",
          strcmp(t_config.engine, "local") ? "64m" : "4k");
    CHECK(!chdir("/dev/shm/tmp"));
    for (const char *const *name = (const char *[]){"TMPDIR", "XDG_RUNTIME_DIR", "HOME", NULL};
         *name; name++)
        setenv(*name, "/dev/shm/tmp", 1);

    struct side *one = SIDE_APART("one");
    struct side *two = SIDE_APART("two");

    side_load(one, two);
    side_load(two, one);
    expect_working(two, one);
    start_endless(one, two, HAUL_WRITE);

    /* Neither gets to tidy up after the other. */
    t_freeze(one->process);
    t_kill(two->process);
    t_kill(one->process);
    shell("! find /dev/shm ! -path /dev/shm ! -path /dev/shm/tmp | grep .");
    shell("! tail -q -n +2 /proc/sysvipc/* | grep .");
}

T_CASE(leftovers_of_killed_agents)
{
    if (!strncmp(t_config.library, "/dev/shm/", 9))
        t_skip("it would hide the library, which is in /dev/shm");
    isolate(kill_a_busy_pair, false);
}
