/* Reference-counted objects behind generation-checked handles. Looking one up takes no lock. */
#ifndef HW_HANDLE_H
#define HW_HANDLE_H

#include <stdbool.h>
#include <stdint.h>

enum hw_kind { HW_AGENT = 1, HW_REGION, HW_PEER, HW_XFER };

/* The first member of its owner. */
struct hw_object {
    uint64_t handle;
    void (*destroy)(struct hw_object *object); /* when it is retired and no reference is left */
};

/* Gives it a handle, which holds one reference, and the caller another. */
int hw_object_publish(struct hw_object *object, enum hw_kind kind,
                      void (*destroy)(struct hw_object *object));
/* Makes the handle stale and drops its reference. False if it was stale already. */
bool hw_object_retire(struct hw_object *object);

/* A new reference, or NULL. */
void *hw_object_find(uint64_t handle, enum hw_kind kind);
/* The same, with the message for HAUL_ESTALE. */
void *hw_object_get(uint64_t handle, enum hw_kind kind);
/* A reference to each live object of that kind in turn. Start `*cursor` at 0. */
void *hw_object_next(enum hw_kind kind, uint32_t *cursor);
void hw_object_hold(struct hw_object *object);
void hw_object_put(struct hw_object *object);

#endif
