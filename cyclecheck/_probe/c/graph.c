/* The loops over millions of integers. ../twin/graph.py says what each function does.
 * They touch no object, so other threads run meanwhile. Their arrays come from read_heap(). */
#include "columns.h"

static _Thread_local int keeps_gil;

static PyThreadState *let_others_run(void) { return keeps_gil ? NULL : PyEval_SaveThread(); }

static void resume(PyThreadState *state)
{
    if (state)
        PyEval_RestoreThread(state);
}

static PyObject *keep_gil(PyObject *module, PyObject *keep)
{
    keeps_gil = keep == Py_True;
    return Py_NewRef(Py_None);
}

enum { BY_POSITION, ALIKE, BY_KEY, NAMESPACE };
#define WATCHED 255

static void release(Py_buffer *buffers, int count)
{
    while (count--)
        PyBuffer_Release(&buffers[count]);
}

static int32_t *filled(Column *column, size_t length, size_t width, int byte)
{
    if (!(column->at = malloc(length * width + 1)))
        return NULL;
    column->used = column->capacity = length * width;
    return memset(column->at, byte, column->used);
}

static PyObject *spread(PyObject *module, PyObject *arguments)
{
    Py_buffer in[7];
    int begin, end, phase, failed = 0;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*w*w*w*iii", in, in + 1, in + 2, in + 3, in + 4,
                          in + 5, in + 6, &begin, &end, &phase))
        return NULL;
    const int32_t *starts = in[0].buf, *targets = in[1].buf, *kinds = in[2].buf;
    int32_t *parents = in[4].buf, *order = in[6].buf;
    uint8_t *barriers = in[3].buf, *phases = in[5].buf;
    Column stopped = {0}, *columns[] = {&stopped};
    PyThreadState *state = let_others_run();
    for (; !failed && begin < end; begin++)
        for (int32_t node = order[begin], edge = starts[node]; edge < starts[node + 1]; edge++) {
            int32_t target = targets[edge];
            if (phases[target] && phases[target] != WATCHED)
                continue;
            if (phases[target] || barriers[kinds[target]] > phase) {
                failed |= add(&stopped, node) < 0 || add(&stopped, target) < 0;
                continue;
            }
            phases[target] = (uint8_t)phase;
            parents[target] = node;
            order[end++] = target;
        }
    resume(state);
    release(in, 7);
    return Py_BuildValue("iN", end, export_columns(!failed, columns, 1));
}

/* A hash table of positions in an array of keys. */
typedef struct {
    int32_t *slots;
    size_t mask;
} Index;

static int index_make(Index *index, size_t length)
{
    for (index->mask = 15; index->mask < length + length / 2;)
        index->mask = 2 * index->mask + 1;
    return (index->slots = calloc(index->mask + 1, 4)) ? 0 : -1;
}

static inline size_t index_home(Index *index, int64_t key)
{
    return (size_t)((uint64_t)key * 0x9E3779B97F4A7C15u >> 32) & index->mask;
}

/* Return the slot that has one more than the position of `key`, or the empty one meant for it. */
static inline int32_t *index_slot(Index *index, const int64_t *keys, int64_t key)
{
    size_t at = index_home(index, key);
    while (index->slots[at] && keys[index->slots[at] - 1] != key)
        at = (at + 1) & index->mask;
    return &index->slots[at];
}

typedef struct {
    Index index;
    Column keys, parents, firsts;
} Places;

static inline int32_t place_of(Places *places, int64_t key, int32_t parent, int32_t node)
{
    int32_t *slot = index_slot(&places->index, ITEMS(int64_t, places->keys), key);
    if (!*slot && add_wide(&places->keys, key) == 0 && add(&places->parents, parent) == 0 &&
        add(&places->firsts, node) == 0)
        *slot = (int32_t)(places->firsts.used / 4);
    return *slot - 1;
}

static PyObject *places(PyObject *module, PyObject *arguments)
{
    Py_buffer in[10];
    int widest;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*y*y*y*y*y*i", in, in + 1, in + 2, in + 3, in + 4,
                          in + 5, in + 6, in + 7, in + 8, in + 9, &widest))
        return NULL;
    const int32_t *starts = in[0].buf, *targets = in[1].buf, *kinds = in[2].buf;
    const int64_t *addresses = in[3].buf, *sizes = in[4].buf, *classes = in[5].buf;
    const uint8_t *layouts = in[6].buf;
    const int32_t *parents = in[7].buf, *order = in[8].buf;
    const int64_t *root_keys = in[9].buf;
    size_t length = (size_t)in[8].len / 4;
    Places found = {0};
    Column nodes = {0}, counts = {0}, references = {0}, own = {0}, bytes = {0}, objects = {0},
           by_class = {0};
    int failed;
    PyThreadState *state = let_others_run();
    int32_t *of_node = filled(&nodes, (size_t)in[2].len / 4, 4, 0xff);
    failed = !of_node || index_make(&found.index, length) < 0;
    for (size_t i = 0; !failed && i < length; i++) {
        int32_t node = order[i], begin = starts[node], end = starts[node + 1];
        if (parents[node] == node && (of_node[node] = place_of(&found, *root_keys++, -1, node)) < 0)
            failed = 1;
        if (i + AHEAD < length) {
            FETCH(&starts[order[i + AHEAD]]);
            FETCH(&kinds[order[i + AHEAD]]);
            FETCH(&targets[starts[order[i + AHEAD / 2]]]);
        }
        if (begin == end)
            continue;
        int layout = layouts[kinds[node]];
        int named = end - begin <= 2 * widest || parents[node] == node ||
                    layouts[kinds[parents[node]]] == NAMESPACE;
        for (int32_t edge = begin; !failed && edge < end; edge++) {
            int32_t target = targets[edge], position = edge - begin;
            if (parents[target] != node || of_node[target] >= 0)
                continue;
            int64_t slot = 0;
            if (layout == BY_KEY)
                slot = position % 2 == 0 ? -1 : named ? addresses[targets[edge - 1]] : 0;
            else if (layout != ALIKE && end - begin <= widest)
                slot = position + 1;
            uint64_t above = (uint64_t)ITEMS(int64_t, found.keys)[of_node[node]];
            uint64_t key = mix(mix(above, (uint64_t)slot), (uint64_t)classes[kinds[target]]);
            failed = (of_node[target] = place_of(&found, (int64_t)key, of_node[node], target)) < 0;
        }
    }
    free(found.index.slots);
    size_t count = found.firsts.used / 4;
    failed = failed || !filled(&counts, count, 4, 0) || !filled(&references, count, 4, 0) ||
             !filled(&own, count, 8, 0) || !filled(&bytes, count, 8, 0) ||
             !filled(&objects, count, 4, 0) || !filled(&by_class, (size_t)in[6].len, 4, 0);
    for (int32_t node = 0; !failed && node < in[2].len / 4; node++) {
        int32_t place = of_node[node];
        if (place < 0)
            continue;
        ITEMS(int32_t, counts)[place]++;
        ITEMS(int32_t, references)[place] += starts[node + 1] - starts[node];
        ITEMS(int64_t, own)[place] += sizes[node];
        ITEMS(int32_t, by_class)[kinds[node]]++;
    }
    for (size_t place = count; !failed && place--;) { /* a place comes after its parent */
        int32_t parent = ITEMS(int32_t, found.parents)[place];
        ITEMS(int64_t, bytes)[place] += ITEMS(int64_t, own)[place];
        ITEMS(int32_t, objects)[place] += ITEMS(int32_t, counts)[place];
        if (parent >= 0) {
            ITEMS(int64_t, bytes)[parent] += ITEMS(int64_t, bytes)[place];
            ITEMS(int32_t, objects)[parent] += ITEMS(int32_t, objects)[place];
        }
    }
    resume(state);
    release(in, 10);
    Column *columns[] = {&nodes,      &found.keys, &found.parents, &found.firsts, &counts,
                         &references, &own,        &bytes,         &objects,      &by_class};
    return export_columns(!failed, columns, 10);
}

static PyObject *only(PyObject *list)
{
    PyObject *item = list ? Py_NewRef(PyList_GetItem(list, 0)) : NULL;
    Py_XDECREF(list);
    return item;
}

static PyObject *match(PyObject *module, PyObject *arguments)
{
    Py_buffer in[2];
    if (!PyArg_ParseTuple(arguments, "y*y*", in, in + 1))
        return NULL;
    const int64_t *keys = in[0].buf, *earlier = in[1].buf;
    int32_t length = (int32_t)(in[0].len / 8), earlier_length = (int32_t)(in[1].len / 8);
    Column result = {0}, *columns[] = {&result};
    Index index = {0};
    int failed;
    PyThreadState *state = let_others_run();
    int32_t *positions = filled(&result, (size_t)length, 4, 0);
    failed = !positions || index_make(&index, (size_t)earlier_length) < 0;
    for (int32_t i = 0; !failed && i < earlier_length; i++) {
        if (i + AHEAD < earlier_length)
            FETCH(&index.slots[index_home(&index, earlier[i + AHEAD])]);
        size_t at = index_home(&index, earlier[i]); /* the keys are distinct */
        while (index.slots[at])
            at = (at + 1) & index.mask;
        index.slots[at] = i + 1;
    }
    for (int32_t i = 0, next = 0; !failed && i < length; next = positions[i++] + 1) {
        int in_step = next < earlier_length && earlier[next] == keys[i]; /* as most are */
        positions[i] = in_step ? next : *index_slot(&index, earlier, keys[i]) - 1;
    }
    free(index.slots);
    resume(state);
    release(in, 2);
    return only(export_columns(!failed, columns, 1));
}

static PyObject *differing(PyObject *module, PyObject *arguments)
{
    Py_buffer in[3];
    if (!PyArg_ParseTuple(arguments, "y*y*y*", in, in + 1, in + 2))
        return NULL;
    const int32_t *positions = in[2].buf, *narrow = in[0].buf, *narrow_earlier = in[1].buf;
    const int64_t *wide = in[0].buf, *wide_earlier = in[1].buf;
    Column result = {0}, *columns[] = {&result};
    int failed = 0, is_wide = in[0].len > in[2].len;
    for (int32_t i = 0; !failed && i < in[2].len / 4; i++) {
        int32_t at = positions[i];
        if (at < 0 || (is_wide ? wide[i] != wide_earlier[at] : narrow[i] != narrow_earlier[at]))
            failed = add(&result, i) < 0;
    }
    release(in, 3);
    return only(export_columns(!failed, columns, 1));
}

/* Semi-NCA (Georgiadis, 2005), without recursion. All arrays but `rank` are indexed by the rank of
 * a node in a depth-first walk, in which 0 stands above the roots. */
typedef struct {
    const int32_t *starts, *targets, *roots;
    int32_t root_count, count, *rank, *node, *parent, *semi, *label, *ancestor;
} Dominators;

static void rank_nodes(Dominators *d)
{
    int32_t *next_edge = d->semi;
    d->count = 1;
    for (int32_t i = 0; i < d->root_count; i++)
        for (int32_t top = 0, target = d->roots[i];;) {
            if (!d->rank[target]) {
                d->parent[d->count] = top;
                top = d->rank[target] = d->count++;
                d->node[top] = target;
                next_edge[top] = d->starts[target];
            }
            while (top && next_edge[top] == d->starts[d->node[top] + 1])
                top = d->parent[top];
            if (!top)
                break;
            target = d->targets[next_edge[top]++];
        }
}

/* Return the least semidominator on the way up from `v` through ranks above `last`. The way is
 * reversed on the way up, and shortened on the way back. */
static inline int32_t least_above(Dominators *d, int32_t v, int32_t last)
{
    int32_t below = 0;
    while (d->ancestor[v] > last) {
        int32_t above = d->ancestor[v];
        d->ancestor[v] = below;
        below = v;
        v = above;
    }
    while (below) {
        int32_t further = d->ancestor[below];
        d->ancestor[below] = d->ancestor[v];
        if (d->label[v] < d->label[below])
            d->label[below] = d->label[v];
        v = below;
        below = further;
    }
    return d->label[v];
}

static int find_dominators(Dominators *d)
{
    rank_nodes(d);
    /* An edge from a lower rank settles its part at once, so only the others are reversed. */
    int32_t *ends = calloc((size_t)d->count + 1, 4), *sources = NULL;
    for (int32_t v = 1; v < d->count; v++)
        d->semi[v] = d->ancestor[v] = d->parent[v];
    for (int32_t i = 0; i < d->root_count; i++)
        d->semi[d->rank[d->roots[i]]] = 0;
    for (int pass = 0; ends && pass < 2; pass++) {
        for (int32_t v = 1; v < d->count; v++)
            for (int32_t e = d->starts[d->node[v]]; e < d->starts[d->node[v] + 1]; e++) {
                int32_t w = d->rank[d->targets[e]];
                if (v < d->semi[w])
                    d->semi[w] = v;
                else if (v > w && pass)
                    sources[ends[w]++] = v;
                else if (v > w)
                    ends[w + 1]++;
            }
        for (int32_t v = 1; !pass && v <= d->count; v++)
            ends[v] += ends[v - 1];
        if (!pass && !(sources = malloc(4 * (size_t)ends[d->count] + 1)))
            break;
    }
    for (int32_t w = d->count - 1; sources && w > 0; w--) {
        for (int32_t e = ends[w - 1]; e < ends[w] && d->semi[w]; e++) {
            int32_t least = least_above(d, sources[e], w);
            if (least < d->semi[w])
                d->semi[w] = least;
        }
        d->label[w] = d->semi[w];
    }
    /* `parent` becomes the dominator. `ancestor` skips ahead along it, as in a skew-binary list,
     * or a long chain whose links all share one object would take quadratic time. */
    int32_t *depth = d->label, *skip = d->ancestor;
    depth[0] = skip[0] = 0;
    for (int32_t w = 1; sources && w < d->count; w++) {
        int32_t v = d->parent[w];
        while (v > d->semi[w])
            v = skip[v] > d->semi[w] ? skip[v] : d->parent[v];
        d->parent[w] = v;
        depth[w] = depth[v] + 1;
        int even = depth[v] - depth[skip[v]] == depth[skip[v]] - depth[skip[skip[v]]];
        skip[w] = even ? skip[skip[v]] : v;
    }
    int failed = !sources;
    free(ends);
    free(sources);
    return -failed;
}

static PyObject *dominators(PyObject *module, PyObject *arguments)
{
    Py_buffer in[4];
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*", in, in + 1, in + 2, in + 3))
        return NULL;
    size_t length = (size_t)in[0].len / 4 - 1;
    Dominators d = {in[0].buf, in[1].buf, in[3].buf, .root_count = (int32_t)(in[3].len / 4)};
    int32_t **arrays[] = {&d.rank, &d.semi, &d.label, &d.ancestor, &d.node, &d.parent};
    const int64_t *sizes = in[2].buf;
    Column holders = {0}, bytes = {0}, objects = {0}, *columns[] = {&holders, &bytes, &objects};
    int failed = 0;
    PyThreadState *state = let_others_run();
    for (int i = 0; i < 6; i++)
        failed |= !(*arrays[i] = calloc(length + 1, 4));
    failed = failed || find_dominators(&d) < 0;
    for (int i = 0; i < 4; i++)
        free(*arrays[i]);
    failed = failed || !filled(&holders, length, 4, 0xff) || !filled(&bytes, length, 8, 0) ||
             !filled(&objects, length, 4, 0);
    for (int32_t w = d.count - 1; !failed && w > 0; w--) {
        int32_t node = d.node[w], holder = d.node[d.parent[w]];
        ITEMS(int64_t, bytes)[node] += sizes[node];
        ITEMS(int32_t, objects)[node]++;
        if (d.parent[w]) {
            ITEMS(int32_t, holders)[node] = holder;
            ITEMS(int64_t, bytes)[holder] += ITEMS(int64_t, bytes)[node];
            ITEMS(int32_t, objects)[holder] += ITEMS(int32_t, objects)[node];
        }
    }
    free(d.node);
    free(d.parent);
    resume(state);
    release(in, 4);
    return export_columns(!failed, columns, 3);
}

PyMethodDef graph_functions[] = {
    {"keep_gil", keep_gil, METH_O, NULL},
    {"spread", spread, METH_VARARGS, NULL},
    {"places", places, METH_VARARGS, NULL},
    {"match", match, METH_VARARGS, NULL},
    {"differing", differing, METH_VARARGS, NULL},
    {"dominators", dominators, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
