/* The host loads and unloads the library again and again. */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/faults/rig/steps.h"
#include "test/faults/rig/usage.h"

/* Drops the reference that main() took. */
static void unload_first_copy(void)
{
    void *library = t_load_library();

    CHECK(!dlclose(library) && !dlclose(library));
}

/* On a thread that ends after the unload, when a destructor of the library's would still run. */
static void *load_use_unload(void *target)
{
    void *library = t_load_library();
    struct side *guest = SIDE_HERE("guest", .size = 64 * KIB);

    side_load(guest, target);
    ASK(guest, move_whole, HAUL_WRITE);
    ASK(guest, say_done, 0);
    CHECK_STATUS(haul->xfer_check(0), HAUL_ESTALE);
    t_cleanup();
    CHECK(!dlclose(library));
    return NULL;
}

static void cycle(struct side *target)
{
    pthread_t thread;

    CHECK(!pthread_create(&thread, NULL, load_use_unload, target));
    CHECK(!pthread_join(thread, NULL));
}

T_ROLE(reloader)
{
    struct side target = {0};
    struct usage before = {0};

    t_receive(t_other, &target.card, sizeof(target.card));
    target.blob.data = t_receive_any(t_other, &target.blob.length);
    unload_first_copy();
    for (long i = 0; i < strtol(t_argument, NULL, 10); i++) {
        cycle(&target);
        if (i == 2)
            before = usage_of(0);
    }
    free(target.blob.data);

    struct usage after = usage_of(0);

    CHECK_EQ(after.descriptors, before.descriptors);
    CHECK_SOON(usage_of(0).threads <= before.threads);
    CHECK_THAT(usage_is_inflated() || (after.mappings <= before.mappings + 8 &&
                                       after.resident <= before.resident + (int64_t)MIB),
               "%" PRId64 " more mappings, and %" PRId64 " more bytes",
               after.mappings - before.mappings, after.resident - before.resident);

    /* A fork handler that outlived the library would crash this. */
    pid_t pid = fork();
    int status;

    if (!pid)
        _exit(0);
    CHECK(waitpid(pid, &status, 0) == pid && !status);
}

T_CASE(reload_the_library)
{
    struct side *target = SIDE_HERE("target", .size = 64 * KIB);
    size_t cycles = 4 + t_scaled(16);
    struct t_process *reloader = t_spawn("reloader", text_of("%zu", cycles));

    t_send(reloader, &target->card, sizeof(target->card));
    t_send(reloader, target->blob.data, target->blob.length);
    t_join(reloader);
    for (size_t i = 0; i < cycles; i++)
        ASK(target, expect_done, 0);
}
