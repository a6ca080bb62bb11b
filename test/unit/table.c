/* The table of regions against a linear search, through random additions and removals. */
#include "plugin/core/wire/region_table.h"
#include "test/support/check.h"

#include <stdio.h>
#include <stdlib.h>

#define IDS 300
#define SPACE 4000

static unsigned short seed[3] = {4, 5, 6};
static struct hw_extent model[IDS]; /* by id; an absent one has no length */

static uint64_t below(uint64_t limit)
{
    return (uint64_t)nrand48(seed) % limit;
}

/* A peer's table can hold several regions of one name. */
static const char *name_of(uint64_t id)
{
    static const char *const names[] = {"", "a", "ab", "b", "kv", "kv.0", "kv.1"};

    return names[id % HW_COUNT(names)];
}

static void toggle(struct hw_region_table *table, uint64_t id)
{
    if (model[id].length) {
        hw_region_table_remove(table, id);
        model[id].length = 0;
        return;
    }
    model[id] = (struct hw_extent){id, below(SPACE), 1 + below(below(10) ? 30 : SPACE),
                                   HAUL_MEMORY_HOST, below(3) ? 0 : HAUL_REGION_READ_ONLY};

    struct hw_region_record record = {model[id]};

    snprintf(record.name, sizeof(record.name), "%s", name_of(id));

    struct hw_region_ref *ref = hw_region_ref_new(&record);

    CHECK_EQ(hw_region_table_add(table, ref), HAUL_OK);
    CHECK_EQ(hw_region_table_add(table, ref), HAUL_OK);
    hw_region_ref_put(ref);
}

static uint64_t newest(uint64_t address, uint64_t length, uint32_t without)
{
    for (uint64_t id = IDS - 1; id; id--)
        if (address >= model[id].address &&
            address + length <= model[id].address + model[id].length &&
            !(model[id].flags & without))
            return id;
    return 0;
}

static void look_up(struct hw_region_table *table, bool write)
{
    uint64_t address = below(2 * (uint64_t)SPACE);
    uint64_t length = 1 + below(20);
    uint64_t want = write ? newest(address, length, HAUL_REGION_READ_ONLY) : 0;
    struct hw_region_ref *ref = hw_region_table_by_range(table, address, length, write);

    CHECK_EQ(ref ? ref->extent.id : 0, want ? want : newest(address, length, 0));
    hw_region_ref_put(ref);
}

static uint64_t id_of(struct hw_region_ref *ref)
{
    uint64_t id = ref ? ref->extent.id : 0;

    hw_region_ref_put(ref);
    return id;
}

static void check_order_and_names(struct hw_region_table *table)
{
    const char *name = name_of(1 + below(6));
    uint64_t named = 0;
    uint64_t last = 0;
    size_t position = 0;

    for (uint64_t id = 1; id < IDS; id++) {
        CHECK_EQ(id_of(hw_region_table_by_id(table, id)), model[id].length ? id : 0);
        if (!model[id].length)
            continue;
        CHECK_EQ(id_of(hw_region_table_by_position(table, position++)), id);
        CHECK_EQ(id_of(hw_region_table_after(table, last)), id);
        last = id;
        named = name_of(id) == name ? id : named;
    }
    CHECK(!hw_region_table_by_position(table, position));
    CHECK(!hw_region_table_after(table, last));
    CHECK_EQ(id_of(hw_region_table_by_name(table, name)), named);
    CHECK(!hw_region_table_by_name(table, "k"));
}

int main(void)
{
    struct hw_region_table table;

    hw_region_table_init(&table);
    for (int round = 0; round < 3000; round++) {
        for (uint64_t i = below(20) ? 1 : 200; i; i--)
            toggle(&table, 1 + below(IDS - 1));
        for (int i = 0; i < 10; i++)
            look_up(&table, i % 2);
        check_order_and_names(&table);
    }

    size_t count = 0;

    for (uint64_t id = 1; id < IDS; id++)
        count += model[id].length > 0;
    CHECK_EQ(hw_region_table_count(&table), count);
    hw_region_table_free(&table);
    return 0;
}
