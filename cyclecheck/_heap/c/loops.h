/* The loops over millions of integers. ../twin.py says what each function does.
 *
 * They touch no object of the program's, so other threads run meanwhile. `link_references` checks
 * what it is given. The others trust their arrays, which come from a Reading that has passed it.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(hidden)
#endif

/* A loop over a large array waits for memory, unless it asks for what lies a few steps ahead. */
#define AHEAD 12
#ifdef __GNUC__
#define FETCH(address) __builtin_prefetch(address)
#else
#define FETCH(address) ((void)0)
#endif

/* The labels that matter here, as in ../format.py. */
enum { INTERNAL, KEY, VALUE, ITEM, SUPPLIED = 6, NOT_COUNTED = 0x8000 };

#define ITEMS(kind, bytearray) ((kind *)PyByteArray_AS_STRING(bytearray))

/* Return a bytearray of one byte, repeated. */
PyObject *filled(size_t length, int byte);
void release(Py_buffer *buffers, int count);

/* An array that can grow without the GIL. Start from {0}. */
typedef struct {
    char *at;
    size_t used, capacity; /* in bytes */
    int failed;
} Vector;

void vector_add(Vector *vector, const void *value, size_t size);
static inline void add(Vector *vector, int32_t value) { vector_add(vector, &value, 4); }

/* Free a vector, and return its contents as a bytearray. */
PyObject *vector_export(Vector *vector);

/* A hash table of positions in an array of keys. */
typedef struct {
    int32_t *slots;
    size_t length;
} Index;

static inline size_t index_length(size_t keys) { return keys + keys / 2 + 1; }

static inline int32_t *index_home(Index index, int64_t key)
{
    return index.slots + (((uint64_t)key * 0x9E3779B97F4A7C15u >> 32) * index.length >> 32);
}

/* Return the slot that has one more than the position of `key`, or the empty one meant for it. */
static inline int32_t *index_slot(Index index, const int64_t *keys, int64_t key)
{
    int32_t *slot = index_home(index, key);
    while (*slot && keys[*slot - 1] != key)
        slot = slot + 1 < index.slots + index.length ? slot + 1 : index.slots;
    return slot;
}

static inline uint64_t mix(uint64_t hash, uint64_t value)
{
    return ((hash >> 29 | hash << 35) ^ value) * 0x9E3779B97F4A7C15u;
}

PyObject *dominators(PyObject *module, PyObject *arguments);
PyObject *places(PyObject *module, PyObject *arguments);
