/*
 * A mixture-of-experts exchange that runs on the GPU alone. Four ranks send their tokens to the
 * chosen experts and sum what comes back, in one CUDA graph. kernels.cuh has the exchange.
 *
 * It also builds alone: nvcc -std=c++17 -arch=native -I.. main.cu $(pkg-config --cflags haulway)
 */
#include <getopt.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <string>

#include "check.h"
#include "common.h"
#include "kernels.cuh"

#define CUDA(call) require_cuda(call, #call)

static const char usage[] =
    "usage: moe_gpu [OPTION]...\n"
    "  --queued N     reach the last N ranks through the queue, and the others directly (1)\n"
    "  --engine NAME  what carries the queued puts: local, verbs, ucx or tcp (local)\n"
    "  --processes    give each rank a process, and a GPU of its own if there are enough\n"
    "  --kill RANK    the same, and kill that rank in the second round\n"
    "  --rounds N     (3)\n"
    "  --time         then time dispatch and combine against one copy of as many bytes\n";

static struct {
    int queued = 1, victim = -1, rounds = 3;
    std::string engine = "local";
    bool processes, time;
} options;

/* Stands in for a job launcher. All processes share it. */
static struct Launcher {
    std::atomic<int> started, connected, finished;
    struct {
        size_t length;
        char data[8192];
    } blobs[RANKS];
} * launcher;

struct Member {
    haul_agent_t agent;
    haul_team_t team;
};

static void require_cuda(cudaError_t error, const char *call)
{
    if (error)
        errx(1, "%s: %s", call, cudaGetErrorString(error));
}

static void meet(std::atomic<int> &arrivals, int ours, int all)
{
    arrivals += ours;
    for (int waited_ms = 0; arrivals < all; usleep(1000))
        if (++waited_ms > TIMEOUT_SECONDS * 1000)
            errx(1, "the other ranks did not come");
}

static bool is_queued(int rank)
{
    return rank >= RANKS - options.queued;
}

template <typename Box> static Box *allocate(haul_agent_t agent = 0, const char *name = nullptr)
{
    haul_region_params params = {sizeof(params), 0, nullptr, sizeof(Box), name};
    haul_region_t region;

    CUDA(cudaMalloc(&params.address, sizeof(Box)));
    CUDA(cudaMemset(params.address, 0, sizeof(Box)));
    CUDA(cudaDeviceSynchronize());
    if (agent)
        OK(haul->region_register(agent, &params, &region));
    return (Box *)params.address;
}

/* A queued rank allows only the chosen engine, so its peers must use that too. */
static void start_rank(int me, Rank *rank, Member *member)
{
    std::string name = "rank " + std::to_string(me);
    std::string engines =
        is_queued(me) || options.engine == "local" ? options.engine : "local," + options.engine;
    haul_option option = {"engine", engines.c_str()};
    haul_agent_params params = {sizeof(params), 0, name.c_str(), &option, 1};
    auto *blob = &launcher->blobs[me];

    OK(haul->agent_create(&params, &member->agent));
    rank->me = me;
    rank->inbox = allocate<Inbox>(member->agent, "inbox");
    rank->outbox = allocate<Outbox>(member->agent);
    rank->state = allocate<State>();
    blob->length = sizeof(blob->data);
    OK(haul->blob_export(member->agent, nullptr, blob->data, &blob->length));
}

static void join_team(Rank *rank, Member *member)
{
    haul_peer_t peers[RANKS];
    haul_span inboxes[RANKS], outbox = {(uintptr_t)rank->outbox, sizeof(Outbox)};
    haul_team_params params = {sizeof(params), 0, peers, RANKS, &outbox, 1, inboxes, 1};
    std::string ways;

    for (int peer = 0; peer < RANKS; peer++) {
        auto *blob = &launcher->blobs[peer];

        OK(haul->peer_load(member->agent, blob->data, blob->length, &peers[peer]));
        inboxes[peer] = {peer_address(peers[peer], "inbox"), sizeof(Inbox)};
    }
    OK(haul->team_open(member->agent, &params, &member->team));
    OK(haul->team_handle(member->team, HAUL_TEAM_LAYOUT, &rank->team));
    for (int peer = 0; peer < RANKS; peer++) {
        haul_team_info info = {sizeof(info)};

        OK(haul->team_info(member->team, peer, 0, &info));
        rank->put_flags[peer] = is_queued(rank->me) || is_queued(peer) ? HAUL_PUT_QUEUE : 0;
        ways += peer ? ", " : "";
        ways += info.flags & HAUL_TEAM_DIRECT && !rank->put_flags[peer] ? "direct" : info.path;
    }
    printf("rank %d reaches its peers by: %s\n", rank->me, ways.c_str());
    OK(haul->team_arm(member->team));
}

/*
 * Blocks wait for each other, so all must fit on the GPU at once. Queued puts may need the
 * library's copy kernel, which must find free SMs.
 */
static int choose_channels()
{
    int device, sms, channels = MAX_CHANNELS;

    CUDA(cudaGetDevice(&device));
    CUDA(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));

    int room = options.queued ? sms * 3 / 4 / RANKS : sms * CHANNELS_PER_SM;

    while (channels > 1 && channels * (options.processes ? 1 : RANKS) > room)
        channels /= 2;
    return channels;
}

/* From compute capability 9.0 on, it starts beside the kernel before it, and waits for that itself.
 */
static void launch_dispatch(const Ranks &ranks, dim3 blocks, cudaStream_t stream)
{
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    cudaLaunchConfig_t config = {blocks, dim3(DISPATCH_THREADS), 0, stream, &early};
    cudaFuncAttributes compiled;

    CUDA(cudaFuncGetAttributes(&compiled, dispatch));
    early.val.programmaticStreamSerializationAllowed = 1;
    /* Graphs have such an edge from CUDA 12.3 on. */
    config.numAttrs = compiled.ptxVersion >= 90 && CUDART_VERSION >= 12030;
    CUDA(cudaLaunchKernelEx(&config, dispatch, ranks));
}

static cudaGraphExec_t capture(const Ranks &ranks, unsigned here, bool with_experts,
                               cudaStream_t stream)
{
    const unsigned channels = choose_channels();
    cudaGraphExec_t runnable;
    cudaGraph_t graph;

    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    count<<<dim3(1, 1, here), CHOICES, 0, stream>>>(ranks);
    launch_dispatch(ranks, dim3(channels, RANKS, here), stream);
    if (with_experts)
        run_experts<<<dim3(RANK_EXPERTS, 1, here), 1024, 0, stream>>>(ranks);
    combine<<<dim3(channels, 1, here), COMBINE_THREADS, 0, stream>>>(ranks);
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
    CUDA(cudaGraphDestroy(graph));
    return runnable;
}

/* Gives the ranks new tokens, calls `exchange`, and checks every value. */
template <typename Exchange>
static void run_round(const Ranks &ranks, int here, int round, bool with_experts,
                      cudaStream_t stream, Exchange exchange)
{
    auto inputs = std::make_unique<Input[]>(here);
    auto result = std::make_unique<Result>();

    for (int i = 0; i < here; i++) {
        const Rank &rank = ranks.at[i];

        make_input(rank.me, round, &inputs[i]);
        CUDA(cudaMemcpyAsync(rank.outbox->tokens, inputs[i].tokens, sizeof(inputs[i].tokens),
                             cudaMemcpyDefault, stream));
        CUDA(cudaMemcpyAsync(&rank.state->gating, &inputs[i].gating, sizeof(Gating),
                             cudaMemcpyDefault, stream));
    }
    exchange();
    CUDA(cudaStreamSynchronize(stream));
    for (int i = 0; i < here; i++) {
        const int me = ranks.at[i].me;

        CUDA(cudaMemcpy(result.get(), &ranks.at[i].state->result, sizeof(Result),
                        cudaMemcpyDefault));
        for (int peer = 0; peer < RANKS; peer++) {
            if (result->lost[peer])
                printf("rank %d, round %d: without rank %d (%s)\n", me, round, peer,
                       haul->status_name(result->lost[peer]));
            if (peer == options.victim ? round > 1 && !result->lost[peer] : result->lost[peer])
                errx(1, "rank %d is mistaken about rank %d", me, peer);
        }
        if (long wrong = count_wrong(inputs[i], with_experts, *result))
            errx(1, "rank %d, round %d: %ld values are wrong", me, round, wrong);
    }
}

/* The median time of what `queue` puts into the stream, in microseconds. */
template <typename Queue> static float time_of(cudaStream_t stream, Queue queue)
{
    constexpr int RUNS = 51;
    cudaEvent_t marks[RUNS + 1];
    float times[RUNS];

    for (cudaEvent_t &mark : marks)
        CUDA(cudaEventCreate(&mark));
    for (cudaEvent_t mark : marks) {
        queue();
        CUDA(cudaEventRecord(mark, stream));
    }
    CUDA(cudaStreamSynchronize(stream));
    for (int i = 0; i < RUNS; i++)
        CUDA(cudaEventElapsedTime(&times[i], marks[i], marks[i + 1]));
    for (cudaEvent_t mark : marks)
        CUDA(cudaEventDestroy(mark));
    std::sort(times, times + RUNS);
    return times[RUNS / 2] * 1000;
}

static void time_exchange(const Ranks &ranks, cudaStream_t stream)
{
    const size_t bytes = 2 * RANKS * CHOICES * sizeof(Row);
    cudaGraphExec_t graph = capture(ranks, RANKS, false, stream);
    float exchange_us = 0;
    char *spare;

    run_round(ranks, RANKS, options.rounds, false, stream, [&] {
        exchange_us = time_of(stream, [&] { CUDA(cudaGraphLaunch(graph, stream)); });
    });
    CUDA(cudaMalloc(&spare, 2 * bytes));

    float copy_us = time_of(stream, [&] {
        CUDA(cudaMemcpyAsync(spare, spare + bytes, bytes, cudaMemcpyDefault, stream));
    });

    printf("dispatch and combine of %zu bytes: %.1f us; one copy: %.1f us; %.0f%% of its speed\n",
           bytes, exchange_us, copy_us, 100 * copy_us / exchange_us);
}

/* Runs `here` ranks, from `first` on. It exits with 77 if there is no GPU. */
static void run_ranks(int first, int here)
{
    Member members[RANKS];
    Ranks ranks = {};
    cudaStream_t stream;
    int gpus = 0;

    if (cudaGetDeviceCount(&gpus) || !gpus)
        errx(77, "CUDA finds no GPU");
    CUDA(cudaSetDevice(gpus >= RANKS ? first : 0));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    load_haulway();
    for (int i = 0; i < here; i++)
        start_rank(first + i, &ranks.at[i], &members[i]);
    meet(launcher->started, here, RANKS);
    for (int i = 0; i < here; i++)
        join_team(&ranks.at[i], &members[i]);

    cudaGraphExec_t graph = capture(ranks, here, true, stream);

    meet(launcher->connected, here, RANKS);
    for (int round = 0; round < options.rounds; round++)
        run_round(ranks, here, round, true, stream, [&] {
            CUDA(cudaGraphLaunch(graph, stream));
            if (first == options.victim && round == 1) {
                usleep(10000);
                raise(SIGKILL);
            }
        });
    if (options.time)
        time_exchange(ranks, stream);
    for (int i = 0; i < here; i++)
        OK(haul->team_disarm(members[i].team, TIMEOUT_US));
    meet(launcher->finished, here, RANKS - (options.victim >= 0));
    for (int i = 0; i < here; i++) {
        printf("rank %d: every value of %d rounds is right\n", first + i, options.rounds);
        OK(haul->agent_destroy(members[i].agent));
    }
}

static int run_processes()
{
    pid_t children[RANKS];
    int result = 0;

    for (int rank = 0; rank < RANKS; rank++) {
        children[rank] = fork();
        if (children[rank] < 0)
            err(1, "fork");
        if (!children[rank]) {
            run_ranks(rank, 1);
            exit(0);
        }
    }
    for (int rank = 0; rank < RANKS; rank++) {
        int status;

        if (waitpid(children[rank], &status, 0) < 0)
            err(1, "waitpid");
        if (!result && !(rank == options.victim && WIFSIGNALED(status)))
            result = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
    }
    return result;
}

static int number(const char *name, int least, int most)
{
    char *end;
    long value = strtol(optarg, &end, 10);

    if (end == optarg || *end || value < least || value > most)
        errx(2, "--%s takes a number from %d to %d, not \"%s\"", name, least, most, optarg);
    return (int)value;
}

static void parse(int argc, char **argv)
{
    static const option known[] = {{"queued", 1, nullptr, 'q'},
                                   {"engine", 1, nullptr, 'e'},
                                   {"processes", 0, nullptr, 'p'},
                                   {"kill", 1, nullptr, 'k'},
                                   {"rounds", 1, nullptr, 'r'},
                                   {"time", 0, nullptr, 't'},
                                   {}};

    for (int letter; (letter = getopt_long(argc, argv, "", known, nullptr)) >= 0;) {
        if (letter == 'q')
            options.queued = number("queued", 0, RANKS);
        else if (letter == 'e')
            options.engine = optarg;
        else if (letter == 'k')
            options.victim = number("kill", 0, RANKS - 1);
        else if (letter == 'r')
            options.rounds = number("rounds", 2, 1000);
        else if (letter == '?')
            errx(2, "%s", usage);
        options.processes |= letter == 'p' || letter == 'k';
        options.time |= letter == 't';
    }
    if (optind < argc)
        errx(2, "%s", usage);
    if (options.time && options.processes)
        errx(2, "--time needs one process: several take turns on a GPU");
}

int main(int argc, char **argv)
{
    parse(argc, argv);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    stay_on_loopback();
    /* CUDA cannot load a kernel while another spins. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    launcher = (Launcher *)mmap(nullptr, sizeof(*launcher), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (launcher == MAP_FAILED)
        err(1, "mmap");
    if (options.processes)
        return run_processes();
    run_ranks(0, RANKS);
    return 0;
}
