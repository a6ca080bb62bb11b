/* Registered memory, and the keys through which a peer reaches it. */
#ifndef HV_MEM_H
#define HV_MEM_H

#include "verbs_backend/device/rail.h"

#define HV_MAX_PIECES 4096
#define HV_WHOLE 63 /* hv_keys.shift for a region that is one piece */

/* The values are on the wire. */
enum hv_key_flags {
    HV_KEY_ATOMIC = 1 << 0,        /* every rail applies atomics to it */
    HV_KEY_ATOMIC_GLOBAL = 1 << 1, /* and they cannot race the CPU's or each other's */
    HV_KEY_NEEDS_FLUSH = 1 << 2,   /* its GPU sees writes only after a flush */
    HV_KEY_ON_GPU = 1 << 3,        /* its table has one more row: see hv_keys_count() */
};

/*
 * The keys of a region, ours or a peer's, on the rails that reach it. A region that is too long for
 * a device is cut into pieces at the multiples of 1 << shift, so that no counter straddles two.
 */
struct hv_keys {
    uint64_t address; /* the region's */
    uint64_t first;   /* that >> shift */
    uint8_t shift;
    uint8_t rail_count;
    uint8_t flags;
    uint32_t pieces;
    _Atomic uint32_t rails; /* a bit for each rail that has it registered */
    _Atomic uint32_t near;  /* those of them that are nearest to the memory */
    uint32_t *table;        /* a key for each rail of each piece */
    char *fault;            /* a peer's: why its NIC cannot reach the memory after all, or NULL */
};

struct hv_mem {
    struct hv_keys keys;     /* with lkeys in the table */
    struct ibv_mr **mrs;     /* laid out like keys.table */
    _Atomic uint32_t *rkeys; /* the same */
    struct hv_engine *engine;
    struct hw_extent extent;
    bool ran_short;      /* a rail refused it for a limit on pinned memory */
    char *_Atomic fault; /* why our NIC cannot reach it after all, or NULL */
    LIST_ENTRY(hv_mem) in_engine;
};

static inline uint32_t hv_key_at(const struct hv_keys *keys, uint64_t address, unsigned rail)
{
    return keys->table[((address >> keys->shift) - keys->first) * keys->rail_count + rail];
}

/*
 * The number of keys in the table. GPU memory has a last row of keys that only read its first byte,
 * without relaxed ordering. A read through those cannot pass the writes to that GPU.
 */
static inline size_t hv_keys_count(const struct hv_keys *keys)
{
    return ((size_t)keys->pieces + !!(keys->flags & HV_KEY_ON_GPU)) * keys->rail_count;
}

/* The place in the table of a rail's key in that last row. */
static inline size_t hv_strict_place(const struct hv_keys *keys, unsigned rail)
{
    return (size_t)keys->pieces * keys->rail_count + rail;
}

/* Bytes from `address` to the end of its piece. */
static inline uint64_t hv_piece_left(const struct hv_keys *keys, uint64_t address)
{
    return (~address & ((UINT64_C(1) << keys->shift) - 1)) + 1;
}

/* keys.c */
/* Sets `address`, `first`, `shift` and `pieces`. False if the pieces are too many. */
bool hv_keys_split(struct hv_keys *keys, uint64_t address, uint64_t length, unsigned shift);
/* Offers the keys of those of `rails` that have it. */
void hv_keys_put(struct hw_writer *out, const struct hv_mem *mem, uint32_t rails);
/* Decodes the keys for a range of a peer that has `rail_count` rails. */
int hv_keys_get(struct hw_reader *in, uint64_t address, uint64_t length, unsigned rail_count,
                struct hv_keys **keys);
/* Takes NULL too. */
void hv_keys_free(struct hv_keys *keys);

/* pin.c */
/* Registers it with `rails`, the near ones first. False, with the first reason, if any refuses. */
bool hv_pin(struct hv_mem *mem, uint32_t rails, uint32_t near);
void hv_unpin(struct hv_mem *mem, unsigned rail);

/* mem.c */
int hv_mem_register(struct hv_engine *engine, const struct hw_extent *region, struct hv_mem **mem);
void hv_mem_deregister(struct hv_mem *mem);
/* Takes it off the direct lane for good, and logs the reason. */
void hv_mem_disable(struct hv_mem *mem, const char *reason);
/* With the engine's `device_lock` held exclusively: all regions leave a rail, or register with it.
 */
void hv_mems_unpin_rail(struct hv_rail *rail);
void hv_mems_pin_rail(struct hv_rail *rail);

#endif
