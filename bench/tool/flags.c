/* Parses the command line, refuses what does not go together, and fills in the defaults. */
#include "bench/tool/flags.h"

#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config.h"

struct flags flags = {.op = HAUL_WRITE, .engine = "", .device = "", .peer_device = ""};

const char *const mode_names[] = {"transfer", "signal", "prepare",  "notify-rate", "notify-latency",
                                  "scale",    "growth", "priority", "lease",       NULL};
const char *const case_names[] = {
    "first-post",  "transfer-each", "register-named", "deregister",  "withdraw", "prepare-inside",
    "busy-leases", "find-peer",     "past-peers",     "peer-rounds", NULL};
const char *const memory_names[] = {"host",     "shared",           "pinned", "cuda",
                                    "cuda-vmm", "cuda-vmm-private", NULL};
static const char *const engine_names[] = {"auto", "local", "ucx", "verbs", "tcp", NULL};
static const char *const op_names[] = {"write", "read", NULL};
static const char *const wait_names[] = {"auto", "poll", "sleep", NULL};

enum flag {
    /* Above the characters, which getopt_long() uses for mistakes. */
    FLAG_MODE = 256,
    FLAG_SHAPE,
    FLAG_OP,
    FLAG_PAGED,
    FLAG_SWAP,
    FLAG_MEMORY,
    FLAG_PEER_MEMORY,
    FLAG_GPU,
    FLAG_PEER_GPU,
    FLAG_THREADS,
    FLAG_PEERS,
    FLAG_CASE,
    FLAG_ENGINE,
    FLAG_DEVICE,
    FLAG_PEER_DEVICE,
    FLAG_ONE_SIDED,
    FLAG_SM_BUDGET,
    FLAG_WAIT,
    FLAG_OPTION,
    FLAG_LISTEN,
    FLAG_CONNECT,
    FLAG_SECONDS,
    FLAG_ROUNDS,
    FLAG_NO_LIMIT,
    FLAG_JSON,
    FLAG_HELP,
    FLAG_VERSION
};

static const struct option table[] = {{"mode", required_argument, NULL, FLAG_MODE},
                                      {"shape", required_argument, NULL, FLAG_SHAPE},
                                      {"op", required_argument, NULL, FLAG_OP},
                                      {"paged", no_argument, NULL, FLAG_PAGED},
                                      {"swap", required_argument, NULL, FLAG_SWAP},
                                      {"memory", required_argument, NULL, FLAG_MEMORY},
                                      {"peer-memory", required_argument, NULL, FLAG_PEER_MEMORY},
                                      {"gpu", required_argument, NULL, FLAG_GPU},
                                      {"peer-gpu", required_argument, NULL, FLAG_PEER_GPU},
                                      {"threads", required_argument, NULL, FLAG_THREADS},
                                      {"peers", required_argument, NULL, FLAG_PEERS},
                                      {"case", required_argument, NULL, FLAG_CASE},
                                      {"engine", required_argument, NULL, FLAG_ENGINE},
                                      {"device", required_argument, NULL, FLAG_DEVICE},
                                      {"peer-device", required_argument, NULL, FLAG_PEER_DEVICE},
                                      {"one-sided", no_argument, NULL, FLAG_ONE_SIDED},
                                      {"sm-budget", required_argument, NULL, FLAG_SM_BUDGET},
                                      {"wait", required_argument, NULL, FLAG_WAIT},
                                      {"option", required_argument, NULL, FLAG_OPTION},
                                      {"listen", required_argument, NULL, FLAG_LISTEN},
                                      {"connect", required_argument, NULL, FLAG_CONNECT},
                                      {"seconds", required_argument, NULL, FLAG_SECONDS},
                                      {"rounds", required_argument, NULL, FLAG_ROUNDS},
                                      {"no-limit", no_argument, NULL, FLAG_NO_LIMIT},
                                      {"json", no_argument, NULL, FLAG_JSON},
                                      {"help", no_argument, NULL, FLAG_HELP},
                                      {"version", no_argument, NULL, FLAG_VERSION},
                                      {0}};

static uint32_t seen;

static bool given(enum flag flag)
{
    return seen >> (flag - FLAG_MODE) & 1;
}

static int choice(const char *flag, const char *text, const char *const *names)
{
    char all[160] = "";

    for (int i = 0; names[i]; i++) {
        size_t used = strlen(all);

        if (strcasecmp(text, names[i]) == 0)
            return i;
        snprintf(all + used, sizeof(all) - used, "%s%s", i ? ", " : "", names[i]);
    }
    refuse("--%s wants one of %s, not '%s'", flag, all, text);
}

/* Reads digits and steps over them. Saturates, so that the caller's bound refuses an overflow. */
static bool digits(const char **text, uint64_t *value)
{
    char *end;

    if (!isdigit((unsigned char)**text))
        return false;
    *value = strtoull(*text, &end, 10);
    *text = end;
    return true;
}

static uint64_t number(const char *flag, const char *text, uint64_t least, uint64_t most)
{
    const char *at = text;
    uint64_t value;

    if (!digits(&at, &value) || *at || value < least || value > most)
        refuse("--%s wants a number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag, least, most,
               text);
    return value;
}

static double seconds(const char *text)
{
    char *end;
    double value = strtod(text, &end);

    if (*end || !(value > 0 && value <= 3600))
        refuse("--seconds wants a number above 0 and up to 3600, not '%s'", text);
    return value;
}

/* The power of two that a suffix stands for, or -1. */
static int unit_shift(const char *suffix)
{
    static const char *const units[] = {"",   "B",  "K",   "KB", "Ki", "KiB", "M",
                                        "MB", "Mi", "MiB", "G",  "GB", "Gi",  "GiB"};

    for (size_t i = 0; i < COUNT(units); i++)
        if (strcasecmp(suffix, units[i]) == 0)
            return (int)((i + 2) / 4 * 10);
    return -1;
}

static void add_shape(const char *text)
{
    const char *at = text;
    struct shape shape;
    bool parsed = digits(&at, &shape.blocks) && (*at == 'x' || *at == 'X');

    at += parsed;
    int shift = parsed && digits(&at, &shape.bytes) ? unit_shift(at) : -1;

    if (shift < 0 || !shape.blocks || !shape.bytes)
        refuse("--shape wants BLOCKSxBYTES, both above 0, such as 4096x64K, not '%s'", text);
    if (shape.blocks > HAUL_MAX_BLOCKS || shape.bytes > (MAX_SHAPE_BYTES >> shift) / shape.blocks)
        refuse("--shape %s has more than %u blocks or 1 TiB", text, HAUL_MAX_BLOCKS);
    if (flags.shape_count == MAX_SHAPES)
        refuse("more than %d shapes", MAX_SHAPES);
    shape.bytes <<= shift;
    flags.shapes[flags.shape_count++] = shape;
}

static void add_option(char *text)
{
    struct haul_option option = parse_option(text);

    if (strcasecmp(option.key, "engine") == 0)
        refuse("choose the engine with --engine, so that both ends learn of it");
    if (flags.option_count == MAX_OPTIONS)
        refuse("more than %d options", MAX_OPTIONS);
    flags.options[flags.option_count++] = option;
}

static void take(enum flag flag, const char *name, char *value)
{
    switch (flag) {
    case FLAG_MODE:
        flags.mode = choice(name, value, mode_names);
        break;
    case FLAG_SHAPE:
        add_shape(value);
        break;
    case FLAG_OP:
        flags.op = choice(name, value, op_names) ? HAUL_READ : HAUL_WRITE;
        break;
    case FLAG_PAGED:
        flags.paged = true;
        break;
    case FLAG_SWAP:
        flags.swap = number(name, value, 1, 1 << 30);
        flags.paged = true;
        break;
    case FLAG_MEMORY:
        flags.memory = choice(name, value, memory_names);
        break;
    case FLAG_PEER_MEMORY:
        flags.peer_memory = choice(name, value, memory_names);
        break;
    case FLAG_GPU:
        flags.gpu = (int)number(name, value, 0, MAX_GPU);
        break;
    case FLAG_PEER_GPU:
        flags.peer_gpu = (int)number(name, value, 0, MAX_GPU);
        break;
    case FLAG_THREADS:
        flags.threads = number(name, value, 1, MAX_THREADS);
        break;
    case FLAG_PEERS:
        flags.peers = number(name, value, GROWTH_FACTOR, HAUL_MAX_PEERS);
        break;
    case FLAG_CASE:
        flags.cases |= 1u << choice(name, value, case_names);
        break;
    case FLAG_ENGINE:
        flags.engine = engine_names[choice(name, value, engine_names)];
        break;
    case FLAG_DEVICE:
        flags.device = value;
        break;
    case FLAG_PEER_DEVICE:
        flags.peer_device = value;
        break;
    case FLAG_ONE_SIDED:
        flags.xfer_flags |= HAUL_XFER_ONE_SIDED;
        break;
    case FLAG_SM_BUDGET:
        flags.xfer_flags |= HAUL_XFER_SM_BUDGET;
        flags.sm_budget =
            strcasecmp(value, "unlimited") ? number(name, value, 0, 65535) : HAUL_SM_UNLIMITED;
        break;
    case FLAG_WAIT:
        flags.wait = choice(name, value, wait_names);
        break;
    case FLAG_OPTION:
        add_option(value);
        break;
    case FLAG_LISTEN:
        flags.listen = value;
        break;
    case FLAG_CONNECT:
        flags.connect = value;
        break;
    case FLAG_SECONDS:
        flags.seconds = seconds(value);
        break;
    case FLAG_ROUNDS:
        flags.rounds = number(name, value, 1, 10000000);
        break;
    case FLAG_NO_LIMIT:
        flags.no_baseline = true;
        break;
    case FLAG_JSON:
        flags.json = true;
        break;
    case FLAG_HELP:
        print_usage();
        exit(EXIT_SUCCESS);
    case FLAG_VERSION:
        puts("haulway-bench " PACKAGE_VERSION);
        exit(EXIT_SUCCESS);
    }
}

static void refuse_growth_conflicts(void)
{
    if (given(FLAG_OP) || flags.paged || given(FLAG_SECONDS))
        refuse("--mode growth times lists of writes, so it takes no --op, --paged or --seconds");
    if (flags.memory > MEMORY_SHARED || flags.peer_memory > MEMORY_SHARED)
        refuse("--mode growth takes host or shared memory");
    if (flags.peers % GROWTH_FACTOR)
        refuse("--peers wants a multiple of %d", GROWTH_FACTOR);
    for (size_t i = 0; i < flags.shape_count; i++)
        if (flags.shapes[i].blocks % GROWTH_FACTOR || flags.shapes[i].blocks >= HAUL_MAX_REGIONS)
            refuse("--mode growth has a region for each block, and wants a multiple of %d below %u",
                   GROWTH_FACTOR, HAUL_MAX_REGIONS);
}

static void refuse_conflicts(void)
{
    if (flags.listen && flags.connect)
        refuse("give --listen to one end and --connect to the other");
    if (given(FLAG_SECONDS) && given(FLAG_ROUNDS))
        refuse("give --seconds or --rounds, not both");
    if (given(FLAG_THREADS) && flags.mode != MODE_SCALE)
        refuse("--threads needs --mode scale");
    if ((given(FLAG_PEERS) || given(FLAG_CASE)) && flags.mode != MODE_GROWTH)
        refuse("--peers and --case need --mode growth");
    if ((flags.mode == MODE_SCALE || flags.mode == MODE_GROWTH) && (flags.listen || flags.connect))
        refuse("--mode %s starts its own peers, so it takes no --listen or --connect",
               mode_names[flags.mode]);
    if (flags.mode == MODE_GROWTH)
        refuse_growth_conflicts();
    if (flags.mode != MODE_NOTIFY_RATE)
        return;
    if (given(FLAG_OP) || flags.paged || flags.xfer_flags || flags.memory || flags.peer_memory)
        refuse("--mode notify-rate makes no transfer, so it takes no flag that describes one");
    for (size_t i = 0; i < flags.shape_count; i++)
        if (flags.shapes[i].bytes > HAUL_MAX_MESSAGE)
            refuse("a notification has at most %u bytes", HAUL_MAX_MESSAGE);
}

static void add_default_shapes(void)
{
    static const char *const by_mode[MODE_COUNT][6] = {
        [MODE_TRANSFER] = {"1x256M", "4096x64K", "16384x8K", "131072x256", "1x8"},
        [MODE_SIGNAL] = {"1x8"},
        [MODE_PREPARE] = {"131072x8", "1310720x8", "13107200x8"},
        [MODE_NOTIFY_RATE] = {"100000x64"},
        [MODE_NOTIFY_LATENCY] = {"1x1G"},
        [MODE_SCALE] = {"1x64"},
        [MODE_GROWTH] = {"200000x64"},
        [MODE_PRIORITY] = {"1x1M", "4096x64K"},
        [MODE_LEASE] = {"4096x64K"}};
    static const char *const for_gpu[] = {"1x1G", "16384x64K", "40960x8K", "524288x2K", NULL};
    bool gpu = flags.mode == MODE_TRANSFER && on_gpu(flags.memory) && on_gpu(flags.peer_memory);

    for (const char *const *shape = gpu ? for_gpu : by_mode[flags.mode]; *shape; shape++)
        add_shape(*shape);
}

static void fill_defaults(void)
{
    /* Peers reach it directly, and so need a key for each region. */
    if (!given(FLAG_MEMORY) && flags.mode == MODE_GROWTH)
        flags.memory = MEMORY_SHARED;
    if (!given(FLAG_PEERS))
        flags.peers = 5000;
    if (!given(FLAG_PEER_MEMORY))
        flags.peer_memory = flags.memory;
    if (!given(FLAG_PEER_GPU))
        flags.peer_gpu = flags.gpu;
    if (!given(FLAG_PEER_DEVICE) && !flags.connect)
        flags.peer_device = flags.device;
    if (!given(FLAG_THREADS))
        flags.threads = flags.mode == MODE_SCALE ? 8 : 1;
    if (!given(FLAG_SECONDS))
        flags.seconds = 1;
    if (!flags.shape_count)
        add_default_shapes();
}

static void refuse_swap_conflicts(void)
{
    if (flags.mode != MODE_TRANSFER || flags.memory >= MEMORY_CUDA)
        refuse("--swap needs --mode transfer, and host memory at the initiator");
    for (size_t i = 0; i < flags.shape_count; i++)
        if (flags.shapes[i].bytes % (SWAP_HEADS * flags.swap))
            refuse("--swap wants a --shape whose blocks are a multiple of %d rows", SWAP_HEADS);
}

void flags_parse(int argc, char **argv)
{
    int flag, index;

    while ((flag = getopt_long(argc, argv, ":", table, &index)) != -1) {
        if (flag < FLAG_MODE)
            refuse_flag(flag, argv);
        if (table[index].has_arg && !*optarg)
            refuse("--%s needs a value", table[index].name);
        seen |= 1u << (flag - FLAG_MODE);
        take(flag, table[index].name, optarg);
    }
    if (optind < argc)
        refuse("unexpected argument '%s'", argv[optind]);
    refuse_conflicts();
    fill_defaults();
    if (flags.swap)
        refuse_swap_conflicts();
}
