/* Arrays of 32-bit or 64-bit numbers on their way to Python, for heap.c and graph.c.
 * Running out of memory sets no exception, so they can grow while other threads are stopped or
 * while we do not hold the GIL. */
#ifndef CYCLECHECK_COLUMNS_H
#define CYCLECHECK_COLUMNS_H

#include "reader.h"

typedef struct { /* start from {0} */
    char *at;
    size_t used, capacity; /* in bytes */
} Column;

#define ITEMS(kind, column) ((kind *)(column).at)

/* A loop over a large array waits for memory, unless it asks for what lies a few steps ahead. */
#define AHEAD 12
#ifdef __GNUC__
#define FETCH(address) __builtin_prefetch(address)
#else
#define FETCH(address) ((void)0)
#endif

int column_grow(Column *column, size_t more);

/* Hand the columns over as a list of buffers. If the work has not succeeded, free them and raise.
 */
PyObject *export_columns(int succeeded, Column **columns, int count);

static inline int column_add(Column *column, const void *value, size_t size)
{
    if (column->used + size > column->capacity && column_grow(column, size) < 0)
        return -1;
    memcpy(column->at + column->used, value, size);
    column->used += size;
    return 0;
}

static inline int add(Column *column, int32_t value) { return column_add(column, &value, 4); }
static inline int add_wide(Column *column, int64_t value) { return column_add(column, &value, 8); }

static inline uint64_t mix(uint64_t hash, uint64_t value)
{
    return ((hash >> 29 | hash << 35) ^ value) * 0x9E3779B97F4A7C15u;
}

#endif
