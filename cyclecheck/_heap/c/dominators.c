/* The bytes that each node dominates. */
#include "loops.h"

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
    d->label = d->rank; /* No rank is looked up from here on, so their memory is used again. */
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

PyObject *dominators(PyObject *module, PyObject *arguments)
{
    Py_buffer in[4];
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*", in, in + 1, in + 2, in + 3))
        return NULL;
    size_t length = (size_t)in[0].len / 4 - 1;
    Dominators d = {in[0].buf, in[1].buf, in[3].buf, .root_count = (int32_t)(in[3].len / 4)};
    int32_t **arrays[] = {&d.rank, &d.semi, &d.ancestor, &d.node, &d.parent};
    const int64_t *sizes = in[2].buf;
    int failed = 0;
    PyThreadState *state = PyEval_SaveThread();
    for (int i = 0; i < 5; i++)
        failed |= !(*arrays[i] = calloc(length + 1, 4));
    failed = failed || find_dominators(&d) < 0;
    for (int i = 0; i < 3; i++)
        free(*arrays[i]);
    PyEval_RestoreThread(state);
    PyObject *result = failed ? PyErr_NoMemory() : filled(length * 8, 0);
    int64_t *bytes = result ? ITEMS(int64_t, result) : NULL;
    for (int32_t w = d.count - 1; bytes && w > 0; w--) {
        bytes[d.node[w]] += sizes[d.node[w]];
        if (d.parent[w])
            bytes[d.node[d.parent[w]]] += bytes[d.node[w]];
    }
    free(d.node);
    free(d.parent);
    release(in, 4);
    return result;
}
