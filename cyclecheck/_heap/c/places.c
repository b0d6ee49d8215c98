/* Sort the nodes of a tree into places. ../places.py says what those are. */
#include "loops.h"

enum { BY_POSITION, ALIKE, BY_KEY, NAMESPACE, LAYOUT = 3, RECORD = 4 };

#define WIDEST 64
#define LONGEST_LINK 8
#define DEEPEST_NESTING 3

typedef struct {
    const int32_t *starts, *targets, *kinds, *parents;
    const uint16_t *labels;
    const int64_t *addresses, *identities;
    const uint8_t *layouts;
    Index index;
    Vector keys, above, firsts, links;
} Places;

#define AT(kind, vector, place) (((kind *)(vector).at)[place])

static int64_t slot_of(Places *p, int32_t node, int32_t edge)
{
    int32_t position = edge - p->starts[node], degree = p->starts[node + 1] - p->starts[node];
    int label = p->labels[edge], layout = p->layouts[p->kinds[node]] & LAYOUT;
    if (label == VALUE) {
        int32_t parent = p->parents[node];
        int is_named = degree <= 2 * WIDEST || layout == NAMESPACE || parent == node ||
                       (p->layouts[p->kinds[parent]] & LAYOUT) == NAMESPACE;
        return is_named && position ? p->addresses[p->targets[edge - 1]] : 0;
    }
    if (label != INTERNAL && label != ITEM && label != SUPPLIED)
        return -label;
    return (layout == BY_POSITION || layout == NAMESPACE) && degree <= WIDEST ? position + 1 : 0;
}

/* Return the place above `place` whose chain or tree a node of this kind goes on, or -1. */
static int32_t chain_above(Places *p, int32_t place, int32_t kind)
{
    int is_record = p->layouts[kind] & RECORD, repeats = 0;
    int32_t nearest = -1;
    for (int step = 0; step < LONGEST_LINK * (is_record ? 1 : DEEPEST_NESTING); step++) {
        int32_t other = p->kinds[AT(int32_t, p->firsts, place)];
        if (AT(int32_t, p->above, place) < 0 || (!is_record && p->layouts[other] & RECORD))
            break;
        if (p->identities[other] == p->identities[kind]) {
            nearest = nearest < 0 ? place : nearest;
            if (is_record || ++repeats == DEEPEST_NESTING)
                return nearest;
        }
        place = AT(int32_t, p->above, place);
    }
    return -1;
}

/* Most heaps have few places, so their index starts small and stays in the processor's cache. */
static int enlarge_index(Places *p)
{
    const int64_t *keys = (int64_t *)p->keys.at;
    size_t count = p->keys.used / 8;
    free(p->index.slots);
    p->index.length = 3 * count + 64;
    if (!(p->index.slots = calloc(p->index.length, 4)))
        return -1;
    for (size_t place = 0; place < count; place++)
        *index_slot(p->index, keys, keys[place]) = (int32_t)place + 1;
    return 0;
}

/* Return -1 without memory. */
static int32_t place_of(Places *p, int64_t key, int32_t parent, int32_t node)
{
    if (index_length(p->keys.used / 8) >= p->index.length && enlarge_index(p) < 0)
        return -1;
    int32_t *slot = index_slot(p->index, (int64_t *)p->keys.at, key);
    int32_t chain = *slot || parent < 0 ? -1 : chain_above(p, parent, p->kinds[node]);
    if (chain >= 0) {
        AT(int32_t, p->links, chain)++;
        return chain;
    }
    if (!*slot) {
        vector_add(&p->keys, &key, 8);
        add(&p->above, parent);
        add(&p->firsts, node);
        add(&p->links, 0);
        if (p->keys.failed || p->above.failed || p->firsts.failed || p->links.failed)
            return -1;
        *slot = (int32_t)(p->firsts.used / 4);
    }
    return *slot - 1;
}

static int sort_nodes(Places *p, const int32_t *order, size_t length, const int64_t *root_keys,
                      int32_t *of_node)
{
    for (size_t i = 0; i < length; i++) {
        int32_t node = order[i];
        if (p->parents[node] == node && (of_node[node] = place_of(p, *root_keys++, -1, node)) < 0)
            return -1;
        if (i + AHEAD < length) {
            FETCH(&p->starts[order[i + AHEAD]]);
            FETCH(&p->kinds[order[i + AHEAD]]);
            FETCH(&p->targets[p->starts[order[i + AHEAD / 2]]]);
        }
        for (int32_t edge = p->starts[node]; edge < p->starts[node + 1]; edge++) {
            int32_t target = p->targets[edge];
            if (p->parents[target] != node || of_node[target] >= 0)
                continue;
            uint64_t key = mix((uint64_t)AT(int64_t, p->keys, of_node[node]),
                               (uint64_t)slot_of(p, node, edge));
            key = mix(key, (uint64_t)p->identities[p->kinds[target]]);
            if ((of_node[target] = place_of(p, (int64_t)key, of_node[node], target)) < 0)
                return -1;
        }
    }
    return 0;
}

enum {
    NODES,
    KEYS,
    PARENTS,
    FIRSTS,
    LINKS,
    COUNTS,
    REFERENCES,
    OWN,
    BYTES,
    OBJECTS,
    BY_KIND,
    COLUMNS
};

static void add_up(Places *p, const int64_t *sizes, size_t length, PyObject **out)
{
    for (size_t node = 0; node < length; node++) {
        int32_t place = ITEMS(int32_t, out[NODES])[node];
        if (place < 0)
            continue;
        ITEMS(int32_t, out[COUNTS])[place]++;
        ITEMS(int32_t, out[REFERENCES])[place] += p->starts[node + 1] - p->starts[node];
        ITEMS(int64_t, out[OWN])[place] += sizes[node];
        ITEMS(int32_t, out[BY_KIND])[p->kinds[node]]++;
    }
    int64_t *bytes = ITEMS(int64_t, out[BYTES]);
    int32_t *objects = ITEMS(int32_t, out[OBJECTS]);
    for (Py_ssize_t place = PyByteArray_GET_SIZE(out[FIRSTS]) / 4; place--;) {
        int32_t parent = ITEMS(int32_t, out[PARENTS])[place]; /* which comes before it */
        bytes[place] += ITEMS(int64_t, out[OWN])[place];
        objects[place] += ITEMS(int32_t, out[COUNTS])[place];
        if (parent >= 0) {
            bytes[parent] += bytes[place];
            objects[parent] += objects[place];
        }
    }
}

PyObject *places(PyObject *module, PyObject *arguments)
{
    Py_buffer in[11];
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*y*y*y*y*y*y*", in, in + 1, in + 2, in + 3, in + 4,
                          in + 5, in + 6, in + 7, in + 8, in + 9, in + 10))
        return NULL;
    Places p = {.starts = in[0].buf,
                .targets = in[1].buf,
                .labels = in[2].buf,
                .kinds = in[3].buf,
                .addresses = in[4].buf,
                .identities = in[6].buf,
                .layouts = in[7].buf,
                .parents = in[8].buf};
    size_t nodes = (size_t)in[3].len / 4, reached = (size_t)in[9].len / 4;
    PyObject *out[COLUMNS] = {filled(4 * nodes, 0xff)};
    PyThreadState *state = PyEval_SaveThread();
    int failed = !out[NODES] ||
                 sort_nodes(&p, in[9].buf, reached, in[10].buf, ITEMS(int32_t, out[NODES])) < 0;
    free(p.index.slots);
    PyEval_RestoreThread(state);
    size_t count = p.firsts.used / 4;
    Vector *vectors[] = {&p.keys, &p.above, &p.firsts, &p.links};
    for (int i = KEYS; i < COLUMNS; i++) {
        size_t length =
            i == BY_KIND ? 4 * (size_t)in[7].len : count * (i == OWN || i == BYTES ? 8 : 4);
        failed |= !(out[i] = i < COUNTS ? vector_export(vectors[i - KEYS]) : filled(length, 0));
    }
    PyObject *result = failed ? PyErr_NoMemory() : PyList_New(0);
    if (result)
        add_up(&p, in[5].buf, nodes, out);
    for (int i = 0; i < COLUMNS; i++) {
        if (result && PyList_Append(result, out[i]) < 0)
            Py_CLEAR(result);
        Py_XDECREF(out[i]);
    }
    release(in, 11);
    return result;
}
