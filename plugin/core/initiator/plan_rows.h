/* Brings a group's inner dimensions into the form that is fastest to walk. */
#ifndef HW_INITIATOR_PLAN_ROWS_H
#define HW_INITIATOR_PLAN_ROWS_H

#include "plugin/engine/rows.h"

/*
 * Returns a group's dimensions, ordered so that the destination is written from its start to its
 * end. Those that continue each other on both sides are joined. If none is left, each block is one
 * row.
 */
struct hw_rows hw_rows_of_group(const struct haul_group *group, bool write);

/*
 * Returns the rows that move the same bytes, in the same order, between one side and a packed
 * buffer: see hw_plan.local_rows.
 */
struct hw_rows hw_rows_of_side(const struct hw_rows *both, bool remote);

#endif
