/* Reference-counted objects behind generation-checked handles. Looking one up takes no lock. */
#ifndef HW_HANDLE_H
#define HW_HANDLE_H

#include <stdbool.h>
#include <stdint.h>

enum hw_kind { HW_AGENT = 1, HW_REGION, HW_PEER, HW_XFER, HW_CUE, HW_TEAM };

/* The first member of each struct that a handle names. */
struct hw_object {
    uint64_t handle;
    void (*destroy)(struct hw_object *object); /* when it is retired and no reference is left */
};

/*
 * Gives the object a handle. The handle holds one reference, and the caller gets another. `owner`
 * may be NULL; otherwise the object must keep it alive. Returns HAUL_OK or an error.
 */
int hw_object_publish(struct hw_object *object, enum hw_kind kind, const struct hw_object *owner,
                      void (*destroy)(struct hw_object *object));

/* Makes the handle stale and drops its reference. Returns false if it was stale already. */
bool hw_object_retire(struct hw_object *object);

/*
 * Returns a new reference to the object that the handle names, or NULL if the handle is stale or of
 * another kind.
 */
void *hw_object_find(uint64_t handle, enum hw_kind kind);

/*
 * Does what hw_object_find() does. When it returns NULL, it also sets the message for HAUL_ESTALE.
 */
void *hw_object_get(uint64_t handle, enum hw_kind kind);

/*
 * Returns a reference to the owner's next live object of that kind, or NULL after the last.
 * `previous` is NULL at first and then the last result, whose reference this drops.
 */
void *hw_object_next(const struct hw_object *owner, enum hw_kind kind, struct hw_object *previous);

/* Takes one more reference to an object of which the caller has one. */
void hw_object_hold(struct hw_object *object);

/* Drops a reference. The last one calls the object's destroy(). */
void hw_object_put(struct hw_object *object);

#endif
