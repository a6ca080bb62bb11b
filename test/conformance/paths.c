/* Guarantee 8, and the flags that choose a path. */
#include "test/conformance/suite.h"

static void check_path(const char *path)
{
    if (t_config.path[0])
        CHECK_STR(path, t_config.path);
    if (strcmp(t_config.engine, "auto") != 0)
        CHECK_HAS(path, t_config.engine);
    CHECK_HAS(path, "/");
}

static void check_encryption(const struct haul_xfer_info *info)
{
    const char *options = getenv("HAUL_TEST_OPTIONS");
    bool sealed =
        !strcmp(info->path, "tcp/staged") && !(options && strstr(options, "encryption=off"));

    CHECK_EQ(info->encryption, sealed                         ? HAUL_ENCRYPTION_ON
                               : strstr(info->path, "local/") ? HAUL_ENCRYPTION_LOCAL
                                                              : HAUL_ENCRYPTION_OFF);
}

static bool uses_local_engine(void)
{
    return (!strcmp(t_config.engine, "auto") || !strcmp(t_config.engine, "local")) &&
           strcmp(t_config.notify, "tcp") != 0;
}

/* On the same host, no network engine is faster than the local one. */
T_PAIR(guarantee_8_the_path_is_reported)
{
    static const size_t lengths[] = {8, 256, 8 * KIB, 256 * KIB};
    struct model model = model_open(2 * MIB, NULL);

    for (size_t i = 0; i < T_COUNT(lengths); i++) {
        for (uint32_t op = HAUL_WRITE; op <= HAUL_READ; op++) {
            struct haul_xfer_info info = model_move(&model, op, scattered(4, lengths[i], i), 4);

            if (!t_initiator)
                continue;
            t_context("%s blocks of %zu bytes", op_name(op), lengths[i]);
            check_path(info.path);
            check_encryption(&info);
            if (uses_local_engine())
                CHECK_HAS(info.path, "local/");
        }
    }
}

static struct haul_xfer_info report_of(const char *options)
{
    struct model model = model_open(MIB, options);

    return model_move(&model, HAUL_WRITE, &(struct haul_block){0, 0, MIB}, 1);
}

/* Takes away the path that the engine likes best, and expects to be told. */
T_PAIR(guarantee_8_a_refused_path_is_explained)
{
    struct haul_xfer_info best = report_of(ANY_PATH);
    char options[256];
    struct t_link link;
    haul_xfer_t xfer;
    int status;

    if (t_initiator)
        t_send(t_other, best.path, sizeof(best.path));
    else
        t_receive(t_other, best.path, sizeof(best.path));
    snprintf(options, sizeof(options), "staging= disable=%s", best.path);
    link = t_link(t_other, MIB, 0, options);
    if (!t_initiator)
        return;
    xfer = t_prepare_one(&link, HAUL_WRITE, 0, 0, MIB);
    status = t_run(xfer, NULL);
    if (status) {
        CHECK_ERROR(status, HAUL_ENOPATH, best.path);
        return;
    }
    CHECK(strcmp(t_xfer_info(xfer).path, best.path) != 0);
    CHECK_HAS(t_xfer_info(xfer).why, best.path);
    CHECK_HAS(t_xfer_info(xfer).why, "disable");
}

T_PAIR(path_none_left_names_the_reasons)
{
    struct t_link link = t_link(t_other, 4096, 0,
                                "staging=off disable=local/map,local/process_vm,local/cuda-ipc,"
                                "verbs/rdma,ucx/rma,tcp/staged");
    /* No direct lane on one machine goes from a GPU to host memory, so none is disabled. */
    bool only_pipes = t_config.local == T_CUDA && t_config.remote != T_CUDA;

    if (t_initiator) {
        CHECK_ERROR(try_block(link.peer, HAUL_WRITE, link.buf->address, link.remote, 4096),
                    HAUL_ENOPATH, only_pipes ? "staging is off" : "disable");
        say(link.peer, "the channel needs no path");
    } else {
        EXPECT_MESSAGE(link.agent, "the channel needs no path");
    }
    CHECK_FILLED(link.buf, own_seed());
}

T_PAIR(path_staging_always)
{
    struct haul_xfer_info info = report_of("disable= staging=always");

    if (t_initiator)
        CHECK_THAT(is_staged(info.path), "the path is %s", info.path);
}

static haul_xfer_t prepare_flagged(const struct t_link *link, uint32_t op, uint32_t flags)
{
    struct haul_block block = {link->buf->address, link->remote, link->buf->size};
    haul_xfer_t xfer = 0;

    CHECK_OK(haul->xfer_prepare(
        link->peer, XFER_PARAMS(.flags = flags, .op = op, .blocks = &block, .block_count = 1),
        &xfer));
    return xfer;
}

/* Returns whether there is such a path. If there is, it works while the target is frozen. */
static bool run_one_sided(const struct t_link *link)
{
    haul_xfer_t write = prepare_flagged(link, HAUL_WRITE, HAUL_XFER_ONE_SIDED);
    haul_xfer_t read = prepare_flagged(link, HAUL_READ, HAUL_XFER_ONE_SIDED);
    int status = t_run(write, NULL);

    if (t_config.path[0])
        CHECK_STATUS(status, is_staged(t_config.path) ? HAUL_ENOPATH : HAUL_OK);
    if (status) {
        CHECK_ERROR(status, HAUL_ENOPATH, "sided");
        return false;
    }
    CHECK(!is_staged(t_xfer_info(write).path));
    t_freeze(t_other);
    t_fill(link->buf, 7);
    CHECK_OK(t_run(write, NULL));
    t_fill(link->buf, 0);
    CHECK_OK(t_run(read, NULL));
    t_thaw(t_other);
    return true;
}

T_PAIR(path_one_sided)
{
    struct t_link link = t_link(t_other, 256 * KIB, 0, NULL);
    bool moved = t_initiator && run_one_sided(&link);

    moved |= t_swap_u64(t_other, moved);
    CHECK_FILLED(link.buf, moved ? 7 : own_seed());
}

T_PAIR(path_network_flag)
{
    struct t_link link = t_link(t_other, 256 * KIB, 0, NULL);
    bool has_network = has_network_engine(link.agent);

    if (t_initiator) {
        haul_xfer_t xfer = prepare_flagged(&link, HAUL_WRITE, HAUL_XFER_NETWORK);

        CHECK_STATUS(t_run(xfer, NULL), has_network ? HAUL_OK : HAUL_ENOPATH);
        CHECK(!strstr(t_xfer_info(xfer).path, "local/"));
    }
    t_barrier(t_other);
    CHECK_FILLED(link.buf, has_network ? T_INITIATOR_SEED : own_seed());
}

/* Without a kernel, or with a tiny one, the bytes are the same. Host memory ignores the budget. */
T_PAIR(path_sm_budget)
{
    struct t_link link = t_link(t_other, 256 * KIB, 0, NULL);
    const uint32_t budgets[] = {0, 1, HAUL_SM_UNLIMITED};

    for (size_t i = 0; i < T_COUNT(budgets) && t_initiator; i++) {
        struct haul_block block = {link.buf->address + i * 64 * KIB, link.remote + i * 64 * KIB,
                                   64 * KIB};

        CHECK_OK(
            try_transfer(link.peer,
                         XFER_PARAMS(.flags = HAUL_XFER_SM_BUDGET, .op = HAUL_WRITE,
                                     .sm_budget = budgets[i], .blocks = &block, .block_count = 1),
                         NULL));
    }
    t_barrier(t_other);
    CHECK_BYTES(link.buf, 0, T_COUNT(budgets) * 64 * KIB, T_INITIATOR_SEED, 0);
}
