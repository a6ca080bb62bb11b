/*
 * Haulway for CUDA kernels: put, signal, wait and flush, with no call of the host in between.
 *
 * The host opens a team (see team_open() in haulway.h) and passes its struct haul_device_team to
 * kernels. haul_put(3) describes the calls. They need compute capability 7.0 and C++14, and link
 * nothing. A C compiler sees only the constants and the layout.
 *
 * Conventions
 *  - A call is made by one thread, or by all threads of a warp or of a block with equal arguments,
 *    as its template argument says. All of them get the same status: HAUL_OK or a HAUL_E* code.
 *  - A peer's first failure is final: all later calls that name it return that status.
 */
#ifndef HAULWAY_DEVICE_CUH
#define HAULWAY_DEVICE_CUH

#include "haulway.h"

#define HAUL_PUT_QUEUE 0x1u /* leave the work to the library's thread, even if memory is mapped */
#define HAUL_PUT_SET 0x2u   /* the signal stores its value; else it adds it */
#define HAUL_NO_PEER 0xffffffffu

/* ---- The layout that kernels and the library share. Programs only pass the handle on. ---- */

#define HAUL_TEAM_LAYOUT 1 /* what to pass to team_handle() */

#define HAUL_SPAN_LENGTH ((UINT64_C(1) << 56) - 1)
#define HAUL_SPAN_HOST (UINT64_C(1) << 56)   /* it is host memory */
#define HAUL_SPAN_NEAR (UINT64_C(1) << 57)   /* it is on the kernels' own GPU */
#define HAUL_SPAN_ATOMIC (UINT64_C(1) << 58) /* kernels may change its counters themselves */
#define HAUL_SPAN_LARGE (UINT64_C(1) << 59)  /* queued puts to it may use the large payloads */

struct haul_device_span {
    uint64_t address; /* as kernels reach it; 0 if it is not mapped */
    uint64_t traits;  /* its length, and HAUL_SPAN_* flags */
};

/* One peer's words in GPU memory. */
struct haul_device_peer {
    /*
     * The device guard. The lower half counts the calls that are under way. To stop access, the
     * library stores a status in the upper half and then waits for that count to be 0.
     */
    uint64_t door;
    uint64_t tickets; /* how many commands have been begun */
    uint64_t done;    /* the report's, as it was last seen */
    uint64_t asking;  /* 1 while a thread reads the report for all */
    uint64_t unused[12];
};

/* One peer's words in host memory. */
struct haul_device_report {
    uint64_t done; /* the commands before this ticket have been carried out */
    int32_t status;
    uint32_t unused[13];
    uint32_t gave_up; /* set by a kernel that found no room for a command whose ticket it has */
    uint32_t unused_too[15];
};

/*
 * Ticket t has slot t % depth. The top bit of each word is 1 in even laps of the queue, so the
 * words may arrive in any order.
 *   0  the kind, the remote span << 8, the local span << 32, and a signal's top bit << 56
 *   1  the offset in the remote span
 *   2  the offset in the local span, or a signal's other bits
 *   3  the length
 */
struct haul_device_command {
    uint64_t words[4];
};

#define HAUL_COMMAND_LAP (UINT64_C(1) << 63)
#define HAUL_COMMAND_PAYLOAD 128 /* bytes that each slot has for HAUL_COMMAND_PUT_COPIED */

/*
 * A longer HAUL_COMMAND_PUT_COPIED with ticket t has its bytes in the peer's large payload
 * t % HAUL_LARGE_PAYLOADS. The large payloads of all peers follow the last slot's payload.
 */
#define HAUL_LARGE_PAYLOADS 8
#define HAUL_LARGE_PAYLOAD 16384 /* bytes */

enum haul_command_kind {
    HAUL_COMMAND_PUT = 1,
    HAUL_COMMAND_PUT_COPIED = 2, /* to host memory, from a payload */
    HAUL_COMMAND_ADD = 3,
    HAUL_COMMAND_SET = 4
};

struct haul_device_team {
    uint32_t layout;
    uint32_t peer_count;
    uint32_t local_count;
    uint32_t remote_count; /* for each peer */
    uint64_t depth;        /* of each peer's queue; a power of two */
    uint64_t timeout_ns;
    const struct haul_device_span *locals;
    const struct haul_device_span *remotes;
    struct haul_device_peer *peers;
    struct haul_device_report *reports;
    struct haul_device_command *commands;
    uint8_t *payloads;
};

#ifdef __CUDACC__

/* Who makes a call together. A warp has all its 32 threads. */
enum haul_scope { HAUL_THREAD, HAUL_WARP, HAUL_BLOCK };

/* An offset in one of the team's local spans, or in one of a peer's. */
struct haul_place {
    uint32_t span;
    uint64_t offset;
};

namespace haul_detail
{

#define HAUL_INLINE static __device__ __forceinline__

/* A wait polls without a pause for this long. */
constexpr uint64_t EAGER_NS = 8000;
/*
 * Reads of one word of host memory take turns, at a microsecond each. So a wait learns of a failure
 * from the device guard, and reads the report only this often, in case the library cannot get at
 * the GPU.
 */
constexpr uint64_t REPORT_GAP_NS = 20000000;
/* The most words that one thread copies into a large payload. */
constexpr uint32_t PAYLOAD_WORDS = 64;

/* Returns the GPU's clock, in nanoseconds. */
HAUL_INLINE uint64_t now()
{
    uint64_t time;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

/* Loads a word that the host or another GPU writes, with acquire semantics. */
HAUL_INLINE uint64_t acquire(const uint64_t *word)
{
    uint64_t value;

    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

/* Loads a word that only this GPU's threads need to agree on, with no ordering. */
HAUL_INLINE uint64_t peek(const uint64_t *word)
{
    uint64_t value;

    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

/* Adds atomically, and returns what was there before. */
HAUL_INLINE uint64_t add(uint64_t *word, uint64_t value)
{
    return atomicAdd((unsigned long long *)word, value);
}

/* Orders this thread's accesses, as seen by this GPU or else by the whole system. */
HAUL_INLINE void fence(bool within_gpu)
{
    if (within_gpu)
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
    else
        asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Returns the thread's index in its warp. */
HAUL_INLINE uint32_t lane()
{
    uint32_t id;

    asm("mov.u32 %0, %%laneid;" : "=r"(id));
    return id;
}

/* Returns the thread's index among those that make the call. */
template <haul_scope scope> HAUL_INLINE uint32_t rank()
{
    return scope == HAUL_BLOCK ? (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x
           : scope == HAUL_WARP ? lane()
                                : 0;
}

/* Returns how many threads make the call. */
template <haul_scope scope> HAUL_INLINE uint32_t size()
{
    return scope == HAUL_BLOCK ? blockDim.x * blockDim.y * blockDim.z : scope == HAUL_WARP ? 32 : 1;
}

/* Waits for all threads that make the call. */
template <haul_scope scope> HAUL_INLINE void meet()
{
    if (scope == HAUL_BLOCK)
        __syncthreads();
    else if (scope == HAUL_WARP)
        __syncwarp();
}

/* Waits for all threads, and returns the first one's status. The others must pass HAUL_OK. */
template <haul_scope scope> HAUL_INLINE int agree(int status)
{
    if (scope == HAUL_WARP) {
        __syncwarp();
        return __shfl_sync(~0u, status, 0);
    }
    if (scope == HAUL_THREAD || !__syncthreads_or(status))
        return status;

    int agreed = 0;

    for (int bit = 1; bit < 256; bit *= 2)
        agreed |= __syncthreads_or(-status & bit) ? bit : 0;
    return -agreed;
}

/* Loads a word of a put's source, past the L1 cache. */
HAUL_INLINE unsigned load_source(const unsigned *word)
{
    return __ldcg(word);
}

/* Loads a vector of a put's source. The L2 cache evicts it first, and keeps what the peer reads. */
HAUL_INLINE uint4 load_source(const uint4 *vector)
{
#if __CUDA_ARCH__ >= 800 && __CUDACC_VER_MAJOR__ >= 12
    uint64_t policy;
    uint4 value;

    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("ld.global.cg.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(vector), "l"(policy)
                 : "memory");
    return value;
#else
    return __ldcg(vector);
#endif
}

/* Returns how many bytes it has copied. Several loads go out before the first store. */
template <haul_scope scope, typename Word>
HAUL_INLINE uint64_t copy_words(uint64_t to, uint64_t from, uint64_t length)
{
    constexpr uint32_t depth = scope == HAUL_THREAD ? 4 : 8;
    const uint64_t count = length / sizeof(Word);
    const uint32_t step = size<scope>();

#pragma unroll 1
    for (uint64_t i = rank<scope>(); i < count; i += depth * step) {
        const uint32_t left = (uint32_t)min(count - i, (uint64_t)depth * step);
        Word words[depth] = {};

#pragma unroll
        for (uint32_t k = 0; k < depth; k++)
            if (k * step < left)
                words[k] = load_source((const Word *)from + i + k * step);
#pragma unroll
        for (uint32_t k = 0; k < depth; k++)
            if (k * step < left)
                __stcg((Word *)to + i + k * step, words[k]);
    }
    return count * sizeof(Word);
}

/* Copies bytes with all threads of the call, in the widest words that the alignment allows. */
template <haul_scope scope> HAUL_INLINE void copy(uint64_t to, uint64_t from, uint64_t length)
{
    uint64_t done = 0;

    if ((to | from) % 16 == 0)
        done = copy_words<scope, uint4>(to, from, length);
    else if ((to | from) % 4 == 0)
        done = copy_words<scope, unsigned>(to, from, length);
#pragma unroll 1
    for (uint64_t i = done + rank<scope>(); i < length; i += size<scope>())
        __stcg((unsigned char *)to + i, __ldcg((const unsigned char *)from + i));
}

/* Reads a span's record through the read-only cache. */
HAUL_INLINE haul_device_span load(const haul_device_span *span)
{
    ulonglong2 words = __ldg((const ulonglong2 *)span);

    return {words.x, words.y};
}

/* Returns whether the range lies inside the span. */
HAUL_INLINE bool holds(haul_device_span span, uint64_t offset, uint64_t length)
{
    uint64_t room = span.traits & HAUL_SPAN_LENGTH;

    return length <= room && offset <= room - length;
}

/* Returns HAUL_OK if the team has this header's layout and that peer, and else the error. */
HAUL_INLINE int check(const haul_device_team &team, uint32_t peer)
{
    return team.layout != HAUL_TEAM_LAYOUT ? HAUL_EVERSION
           : peer >= team.peer_count       ? HAUL_EINVAL
                                           : HAUL_OK;
}

/* Returns the peer's status from its report in host memory. */
HAUL_INLINE int reported(const haul_device_team &team, uint32_t peer)
{
    return peer == HAUL_NO_PEER ? HAUL_OK : *(volatile int32_t *)&team.reports[peer].status;
}

/* Spins until `reached()`, the peer's failure or the deadline. */
template <typename Condition>
HAUL_INLINE int spin(const haul_device_team &team, uint32_t peer, uint64_t timeout_ns,
                     Condition reached)
{
    for (uint64_t start = 0, looked = 0, time = 0;;) {
#pragma unroll 1
        for (int tries = time - start < EAGER_NS ? 8 : 1; tries; tries--)
            if (reached())
                return HAUL_OK;
        time = now();
        if (!start)
            start = looked = time;

        const bool late = time - start >= timeout_ns;

        if (!late && time - start < EAGER_NS)
            continue;

        int status = peer == HAUL_NO_PEER ? HAUL_OK : (int32_t)(peek(&team.peers[peer].door) >> 32);

        if (!status && (late || time - looked >= REPORT_GAP_NS)) {
            status = reported(team, peer);
            looked = time;
        }
        if (status || late)
            return reached() ? HAUL_OK : status ? status : HAUL_ETIMEDOUT;
        __nanosleep(100);
    }
}

/* Reads from the report how many commands are done, and leaves that for others to see. */
HAUL_INLINE uint64_t ask(const haul_device_team &team, uint32_t peer)
{
    uint64_t done = acquire(&team.reports[peer].done);

    atomicMax((unsigned long long *)&team.peers[peer].done, done);
    return done;
}

/* Waits until the commands before that ticket, which may be negative, are done. */
HAUL_INLINE int await_done(const haul_device_team &team, uint32_t peer, int64_t ticket)
{
    haul_device_peer *words = &team.peers[peer];
    bool asks = false;
    int status = ticket <= 0 ? HAUL_OK : spin(team, peer, team.timeout_ns, [&] {
        if (!asks) {
            const uint64_t asking = peek(&words->asking);

            if ((int64_t)peek(&words->done) >= ticket)
                return true;
            asks = !asking && !atomicExch((unsigned long long *)&words->asking, 1);
        }
        return asks && (int64_t)ask(team, peer) >= ticket;
    });

    if (asks)
        atomicExch((unsigned long long *)&words->asking, 0);
    return status;
}

/*
 * Returns whether the commands before that ticket are done, without waiting. `done` is an earlier
 * value of the peer's word.
 */
HAUL_INLINE bool is_done(const haul_device_team &team, uint32_t peer, int64_t ticket, uint64_t done)
{
    uint64_t *asking = &team.peers[peer].asking;

    if ((int64_t)done < ticket && !atomicExch((unsigned long long *)asking, 1)) {
        done = ask(team, peer);
        atomicExch((unsigned long long *)asking, 0);
    }
    return (int64_t)done >= ticket;
}

/* The threads of a warp that want as many tickets of one peer take them with one addition. */
HAUL_INLINE uint64_t take_tickets(haul_device_peer *peer, uint32_t count)
{
    uint32_t alike = __match_any_sync(__activemask(), (unsigned long long)peer + count);
    uint32_t ahead = __popc(alike & ((1u << lane()) - 1));
    unsigned long long first = ahead ? 0 : add(&peer->tickets, count * __popc(alike));

    return __shfl_sync(alike, first, __ffs(alike) - 1) + count * ahead;
}

/* Writes a command into the ticket's slot of the peer's queue. */
HAUL_INLINE void store_command(const haul_device_team &team, uint32_t peer, uint64_t ticket,
                               uint64_t head, uint64_t to, uint64_t from, uint64_t length)
{
    uint64_t *words = team.commands[peer * team.depth + (ticket & (team.depth - 1))].words;
    uint64_t lap = ticket & team.depth ? 0 : HAUL_COMMAND_LAP;

    asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};\n\t"
                 "st.relaxed.sys.v2.u64 [%0 + 16], {%3, %4};" ::"l"(words),
                 "l"(head | lap), "l"(to | lap), "l"(from | lap), "l"(length | lap)
                 : "memory");
}

struct request {
    uint32_t peer;
    uint32_t flags;
    bool puts;
    haul_place to;
    haul_place from;
    uint64_t length;
    bool signals;
    haul_place counter;
    uint64_t value;
};

/*
 * Returns whether a queued put should travel in a large payload. The library would have to launch a
 * copy out of GPU memory, which takes longer than it takes these threads to copy a few words each.
 */
template <haul_scope scope>
HAUL_INLINE bool suits_large_payload(const request &r, haul_device_span to, haul_device_span from)
{
    const uint64_t source = from.address + r.from.offset;
    const uint32_t word = source % 16 == 0 ? 16 : source % 4 == 0 ? 4 : 1;

    return to.traits & HAUL_SPAN_LARGE && !(from.traits & HAUL_SPAN_HOST) &&
           r.length > HAUL_COMMAND_PAYLOAD && r.length <= HAUL_LARGE_PAYLOAD &&
           r.length <= size<scope>() * word * PAYLOAD_WORDS;
}

/*
 * Returns the address of the large payload of the first thread's ticket to all threads, or 0 if an
 * earlier command may still be using it. Nobody waits for one: when so many commands are ahead, one
 * launch of the library's copies the bytes of them all.
 */
template <haul_scope scope>
HAUL_INLINE uint64_t find_large_payload(const haul_device_team &team, uint32_t peer,
                                        uint64_t ticket, uint64_t done)
{
    const bool is_free =
        rank<scope>() == 0 && is_done(team, peer, (int64_t)ticket + 1 - HAUL_LARGE_PAYLOADS, done);
    const int nth = -agree<scope>(is_free ? -1 - (int)(ticket % HAUL_LARGE_PAYLOADS) : 0);

    return !nth ? 0
                : (uint64_t)team.payloads + team.peer_count * team.depth * HAUL_COMMAND_PAYLOAD +
                      (peer * HAUL_LARGE_PAYLOADS + nth - 1) * (uint64_t)HAUL_LARGE_PAYLOAD;
}

/*
 * Queues the put, the signal or both, from `ticket` on. `source` is the bytes to copy into the
 * slot, or 0. With `in_large`, they are in the ticket's large payload.
 */
HAUL_INLINE int enqueue(const haul_device_team &team, const request &r, uint64_t ticket, bool puts,
                        uint64_t source, bool in_large)
{
    const int status =
        in_large ? HAUL_OK
                 : await_done(team, r.peer, (int64_t)(ticket + puts + r.signals - team.depth));

    if (status) {
        /* The queue now has a hole, which nothing can pass. */
        *(volatile uint32_t *)&team.reports[r.peer].gave_up = 1;
        return status;
    }
    if (source)
        copy<HAUL_THREAD>((uint64_t)team.payloads +
                              (r.peer * team.depth + (ticket & (team.depth - 1))) *
                                  HAUL_COMMAND_PAYLOAD,
                          source, r.length);
    fence(false);
    if (puts)
        store_command(team, r.peer, ticket,
                      (source || in_large ? HAUL_COMMAND_PUT_COPIED : HAUL_COMMAND_PUT) |
                          (uint64_t)r.to.span << 8 | (uint64_t)r.from.span << 32,
                      r.to.offset, r.from.offset, r.length);
    if (r.signals)
        store_command(team, r.peer, ticket + puts,
                      (r.flags & HAUL_PUT_SET ? HAUL_COMMAND_SET : HAUL_COMMAND_ADD) |
                          (uint64_t)r.counter.span << 8 | r.value >> 63 << 56,
                      r.counter.offset, r.value & ~HAUL_COMMAND_LAP, 0);
    return HAUL_OK;
}

/* Adds to a mapped counter, or sets it. */
HAUL_INLINE void apply_signal(uint64_t address, const request &r)
{
    if (r.flags & HAUL_PUT_SET)
        asm volatile("st.relaxed.sys.u64 [%0], %1;" ::"l"(address), "l"(r.value) : "memory");
    else
        asm volatile("red.relaxed.sys.add.u64 [%0], %1;" ::"l"(address), "l"(r.value) : "memory");
}

/*
 * Carries out a put, a signal or both inside the peer's device guard, by stores or through the
 * queue.
 */
template <haul_scope scope> HAUL_INLINE int send(const haul_device_team &team, const request &r)
{
    int status = check(team, r.peer);

    if (status)
        return status;
    if (r.flags & ~(HAUL_PUT_QUEUE | HAUL_PUT_SET) ||
        (r.puts && (r.to.span >= team.remote_count || r.from.span >= team.local_count)) ||
        (r.signals && (r.counter.span >= team.remote_count || r.counter.offset % 8)))
        return HAUL_EINVAL;

    const bool leads = rank<scope>() == 0;
    haul_device_peer *peer = &team.peers[r.peer];
    const haul_device_span *remotes = team.remotes + r.peer * team.remote_count;
    haul_device_span to = {}, from = {}, counter = {};
    uint64_t door = 0, tickets = 0, done = 0;

    /* All these accesses are under way at once. */
    meet<scope>();
    if (leads)
        door = add(&peer->door, 1);
    if (leads && r.signals) {
        tickets = peek(&peer->tickets);
        done = peek(&peer->done);
    }
    if (r.puts) {
        to = load(remotes + r.to.span);
        from = load(team.locals + r.from.span);
    }
    if (r.signals)
        counter = load(remotes + r.counter.span);
    status = agree<scope>((int32_t)(door >> 32));
    if (!status &&
        ((r.puts && !(holds(to, r.to.offset, r.length) && holds(from, r.from.offset, r.length))) ||
         (r.signals && !holds(counter, r.counter.offset, 8))))
        status = HAUL_ERANGE;
    if (status) {
        if (leads)
            add(&peer->door, ~UINT64_C(0));
        return status;
    }

    const bool may_store = !(r.flags & HAUL_PUT_QUEUE);
    const bool stores = r.length && may_store && to.address;
    const bool queues = r.length && !stores;
    uint64_t target = stores ? to.address + r.to.offset : 0, ticket = 0;

    if (queues) {
        const bool large = suits_large_payload<scope>(r, to, from);

        if (leads && large)
            done = peek(&peer->done);
        if (leads)
            ticket = take_tickets(peer, 1 + r.signals);
        if (large)
            target = find_large_payload<scope>(team, r.peer, ticket, done);
    }
    if (target) {
        copy<scope>(target, from.address + r.from.offset, r.length);
        meet<scope>();
    }
    if (leads) {
        /* A signal must not overtake the puts that are still in the queue. */
        bool direct = r.signals && !queues && may_store && counter.traits & HAUL_SPAN_ATOMIC &&
                      (done >= tickets || ask(team, r.peer) >= tickets);

        if (queues || (r.signals && !direct)) {
            bool copied = queues && to.traits & HAUL_SPAN_HOST && r.length <= HAUL_COMMAND_PAYLOAD;

            status = enqueue(team, r, queues ? ticket : take_tickets(peer, 1), queues,
                             copied ? from.address + r.from.offset : 0, queues && target);
            if (status)
                fence(false);
        } else {
            fence((!stores || to.traits & HAUL_SPAN_NEAR) &&
                  (!direct || counter.traits & HAUL_SPAN_NEAR));
        }
        if (direct) {
            apply_signal(counter.address + r.counter.offset, r);
            fence(counter.traits & HAUL_SPAN_NEAR);
        }
        add(&peer->door, ~UINT64_C(0));
    }
    return agree<scope>(status);
}

} // namespace haul_detail

/*
 * Copies `length` bytes to a peer. The source must stay as it is until a flush, or until the peer
 * has answered. Puts are unordered among themselves.
 */
template <haul_scope scope>
HAUL_INLINE int haul_put(const haul_device_team &team, uint32_t peer, haul_place to,
                         haul_place from, uint64_t length, uint32_t flags = 0)
{
    return haul_detail::send<scope>(team, {peer, flags, true, to, from, length, false, {}, 0});
}

/*
 * Changes a counter of the peer's, exactly once, after all puts to that peer that have returned to
 * these threads, or to threads with which they have synchronised since.
 */
template <haul_scope scope>
HAUL_INLINE int haul_signal(const haul_device_team &team, uint32_t peer, haul_place counter,
                            uint64_t value, uint32_t flags = 0)
{
    return haul_detail::send<scope>(team, {peer, flags, false, {}, {}, 0, true, counter, value});
}

/* A put and then a signal, for the price of one call. */
template <haul_scope scope>
HAUL_INLINE int haul_put_signal(const haul_device_team &team, uint32_t peer, haul_place to,
                                haul_place from, uint64_t length, haul_place counter,
                                uint64_t value, uint32_t flags = 0)
{
    return haul_detail::send<scope>(team,
                                    {peer, flags, true, to, from, length, true, counter, value});
}

/*
 * Waits until a counter in this agent's memory is at least `value`. `peer` is the one that signals,
 * whose failure ends the wait, or HAUL_NO_PEER. A negative timeout asks for the team's.
 */
template <haul_scope scope>
HAUL_INLINE int haul_wait(const haul_device_team &team, uint32_t peer, const uint64_t *counter,
                          uint64_t value, int64_t timeout_us = -1)
{
    using namespace haul_detail;
    int status = check(team, peer == HAUL_NO_PEER ? 0 : peer);
    uint64_t timeout_ns =
        timeout_us < 0 ? team.timeout_ns : min((uint64_t)timeout_us, UINT64_C(1) << 50) * 1000;

    if (status || !counter || (uintptr_t)counter % 8)
        return status ? status : HAUL_EINVAL;
    if (rank<scope>() == 0)
        status = spin(team, peer, timeout_ns, [&] { return acquire(counter) >= value; });
    return agree<scope>(status);
}

/* Waits until the puts and signals that a signal would follow are placed at the peer. */
template <haul_scope scope> HAUL_INLINE int haul_flush(const haul_device_team &team, uint32_t peer)
{
    using namespace haul_detail;
    int status = check(team, peer);

    if (status)
        return status;
    meet<scope>();
    if (rank<scope>() == 0)
        status = await_done(team, peer, (int64_t)peek(&team.peers[peer].tickets));
    return agree<scope>(status);
}

/* For one thread: HAUL_OK, or what the peer has failed with. */
HAUL_INLINE int haul_peer_status(const haul_device_team &team, uint32_t peer)
{
    int status = haul_detail::check(team, peer);

    return status ? status : haul_detail::reported(team, peer);
}

#undef HAUL_INLINE

#endif /* __CUDACC__ */

#endif
