/* Registered memory, and the keys through which a peer reaches it. */
#ifndef HV_MEM_H
#define HV_MEM_H

#include "verbs_backend/device/rail.h"

#define HV_MAX_PIECES 4096
#define HV_WHOLE 63 /* hv_keys.shift for a region that is one piece */

/* The values are on the wire. */
enum hv_key_flags {
    HV_KEY_ATOMIC = 1 << 0,        /* every rail applies atomics to it */
    HV_KEY_ATOMIC_GLOBAL = 1 << 1, /* those atomics are safe beside the CPU's and other NICs' */
    HV_KEY_NEEDS_FLUSH = 1 << 2,   /* its GPU sees writes only after a flush */
    HV_KEY_ON_GPU = 1 << 3,        /* its table has one more row: see hv_keys_count() */
};

/*
 * The keys of a region, ours or a peer's, on the rails that reach it. A region that is too long for
 * a device is cut into pieces at the multiples of 1 << shift, so that no counter straddles two.
 */
struct hv_keys {
    uint64_t address; /* where the region starts */
    uint64_t first;   /* address >> shift: the number of its first piece */
    uint8_t shift;
    uint8_t rail_count;
    uint8_t flags;
    uint32_t pieces;
    _Atomic uint32_t rails; /* a bit for each rail that has it registered */
    _Atomic uint32_t near;  /* the subset that is nearest to the memory */
    uint32_t *table;        /* a key for each rail of each piece */
    /* for a peer's region: why its NIC cannot reach it after all, or NULL */
    char *fault;
};

struct hv_mem {
    struct hv_keys keys;     /* with lkeys in the table */
    struct ibv_mr **mrs;     /* laid out like keys.table */
    _Atomic uint32_t *rkeys; /* laid out like keys.table */
    struct hv_engine *engine;
    struct hw_extent extent;
    bool ran_short;      /* a rail refused it for a limit on pinned memory */
    char *_Atomic fault; /* why our NIC cannot reach it after all, or NULL */
    LIST_ENTRY(hv_mem) in_engine;
};

/* Returns the key that covers `address` on a rail: an lkey for our region, an rkey for a peer's. */
static inline uint32_t hv_key_at(const struct hv_keys *keys, uint64_t address, unsigned rail)
{
    return keys->table[((address >> keys->shift) - keys->first) * keys->rail_count + rail];
}

/*
 * Returns the number of keys in the table. GPU memory has an extra last row of keys, which only
 * allow reading its first byte and have no relaxed ordering. A read with such a key cannot pass
 * earlier writes to that GPU, so it serves as a flush.
 */
static inline size_t hv_keys_count(const struct hv_keys *keys)
{
    return ((size_t)keys->pieces + !!(keys->flags & HV_KEY_ON_GPU)) * keys->rail_count;
}

/* Returns the index in the table of a rail's strictly ordered key. See hv_keys_count(). */
static inline size_t hv_strict_place(const struct hv_keys *keys, unsigned rail)
{
    return (size_t)keys->pieces * keys->rail_count + rail;
}

/* Returns the bytes from `address` to the end of its piece. */
static inline uint64_t hv_piece_left(const struct hv_keys *keys, uint64_t address)
{
    return (~address & ((UINT64_C(1) << keys->shift) - 1)) + 1;
}

/* ---- keys.c ---- */

/*
 * Splits a range into pieces at the multiples of 1 << `shift`, and records that in `keys`. Returns
 * false if the shift is invalid or there would be more than HV_MAX_PIECES.
 */
bool hv_keys_split(struct hv_keys *keys, uint64_t address, uint64_t length, unsigned shift);

/*
 * Encodes a region's rkeys for a peer, on those of `rails` that have it registered. Needs no lock.
 */
void hv_keys_put(struct hw_writer *out, const struct hv_mem *mem, uint32_t rails);

/*
 * Decodes what hv_keys_put() wrote for a range of a peer with `rail_count` rails. The caller frees
 * `*keys` with hv_keys_free(). Returns a status, which is HAUL_EIO if they are malformed.
 */
int hv_keys_get(struct hw_reader *in, uint64_t address, uint64_t length, unsigned rail_count,
                struct hv_keys **keys);

/* Frees keys from hv_keys_get(). Ignores NULL. */
void hv_keys_free(struct hv_keys *keys);

/* ---- pin.c ---- */

/*
 * Registers a region with each rail in `rails`, starting with those in `near`. The caller holds the
 * engine's `device_lock`. Returns false, with the first reason in hw_error(), if any rail refuses;
 * the others keep the region.
 */
bool hv_pin(struct hv_mem *mem, uint32_t rails, uint32_t near);

/*
 * Deregisters a region from one rail, if it is registered there. The caller holds the engine's
 * `device_lock`.
 */
void hv_unpin(struct hv_mem *mem, unsigned rail);

/* ---- mem.c ---- */

/*
 * Registers a region with all live rails, which may take long. Takes the engine's `device_lock` and
 * `lock`. Returns an error only if every rail refuses it, or the region cannot be used for RDMA at
 * all.
 */
int hv_mem_register(struct hv_engine *engine, const struct hw_extent *region, struct hv_mem **mem);

/*
 * Deregisters a region from all rails and frees it. The NICs then refuse its keys. Takes the
 * engine's `device_lock` and `lock`.
 */
void hv_mem_deregister(struct hv_mem *mem);

/*
 * Keeps a region off the direct lane from now on, because a NIC has failed to reach it, and logs
 * `reason`. Thread-safe.
 */
void hv_mem_disable(struct hv_mem *mem, const char *reason);

/*
 * Deregisters all regions from a rail whose device has failed. The caller holds the engine's
 * `device_lock` exclusively.
 */
void hv_mems_unpin_rail(struct hv_rail *rail);

/*
 * Registers all regions with a rail that is becoming live. The caller holds the engine's
 * `device_lock` exclusively.
 */
void hv_mems_pin_rail(struct hv_rail *rail);

#endif
