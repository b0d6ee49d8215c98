/* Hash a cycle, so that Python has to name only the first of many that are alike.
 *
 * Two cycles may share a hash only if naming would tell the same story of both. Types alone are
 * not enough: `job.a = job` and `job.b = job` would merge, and ignoring one would hide the other.
 * So the hash takes in every name and place through which one member refers to another. Where it
 * tells apart cycles that are alike after all, that costs time and nothing else. The twin names
 * every cycle, and tests/probe/test_collector.py demands the same report from both.
 */
#include "garbage.h"

typedef struct {
    uint64_t bits[8];
} Set;

static void set_add(Set *set, uint64_t hash)
{
    set->bits[hash >> 6 & 7] |= (uint64_t)1 << (hash & 63);
}

static uint64_t set_hash(const Set *set)
{
    uint64_t hash = 0;
    for (int i = 0; i < 8; i++)
        hash = mix(hash, set->bits[i]);
    return hash;
}

static uint64_t text_hash(PyObject *text)
{
    return text && PyUnicode_CheckExact(text) ? (uint64_t)PyObject_Hash(text) : 0;
}

static uint64_t entry_hash(PyObject *dict, const char *name)
{
    return text_hash(entry_named(dict, name));
}

/* By name and not by address: the address of a class that dies is used again. */
static uint64_t class_hash(Types *types, PyTypeObject *type)
{
    TypeFacts *facts = type_facts(types, type);
    if (facts->name_hash || !(facts->flags & Py_TPFLAGS_HEAPTYPE))
        return facts->name_hash ? facts->name_hash : mix(0, (uintptr_t)type);
    uint64_t hash = 0;
    for (PyTypeObject *base = type; base; base = base->tp_base) {
        if (!(base->tp_flags & Py_TPFLAGS_HEAPTYPE))
            return facts->name_hash = mix(hash, (uintptr_t)base);
        PyObject *name = ((PyHeapTypeObject *)base)->ht_qualname;
        hash = mix(hash, text_hash(name) + entry_hash(base->tp_dict, "__module__"));
    }
    return hash;
}

static int add_names(PyObject *target, void *hash)
{
    PyObject *name = PyCode_Check(target) ? ((PyCodeObject *)target)->co_qualname : target;
    *(uint64_t *)hash = mix(*(uint64_t *)hash, text_hash(name));
    return 0;
}

/* Return 0 for an object that has no name of its own. */
static uint64_t name_hash(Types *types, PyObject *object)
{
    uint64_t hash = 0;
    if (type_facts(types, Py_TYPE(object))->flags & Py_TPFLAGS_TYPE_SUBCLASS)
        return class_hash(types, (PyTypeObject *)object);
    if (PyFunction_Check(object))
        traverse(types, object, add_names, &hash);
    else if (Py_TYPE(object) == &PyModule_Type)
        hash = entry_hash(existing_dict(object), "__name__");
    return hash;
}

typedef struct {
    Graph *graph;
    Cycle *cycle;
    Set kinds;
    uint64_t source; /* the kind of the member that is being read */
} Hasher;

static Py_ssize_t member_number(Hasher *hasher, int64_t node)
{
    int64_t place = node < 0 ? -1 : hasher->graph->place.at[node] - hasher->cycle->first;
    return place >= 0 && place < hasher->cycle->members ? place : -1;
}

/* `word` need not be an object: it is looked up before it is trusted. */
static void add_reference(Hasher *hasher, uint64_t name, PyObject *word)
{
    Graph *graph = hasher->graph;
    int64_t node = table_get(&graph->index, word) - 1;
    Py_ssize_t target = member_number(hasher, node);
    if (target < 0 || OBJECT(graph->object.at[node]) != word)
        return;
    hasher->cycle->exact = mix(mix(hasher->cycle->exact, name), (uint64_t)target);
    set_add(&hasher->kinds, mix(hasher->source + name, class_hash(&graph->types, Py_TYPE(word))));
}

static int add_attribute(PyObject *name, PyObject *value, void *hasher)
{
    add_reference(hasher, text_hash(name), value);
    return 0;
}

static void add_member(Hasher *hasher, int64_t node)
{
    Graph *graph = hasher->graph;
    Cycle *cycle = hasher->cycle;
    PyObject *object = OBJECT(graph->object.at[node]), *key, *value;
    hasher->source =
        mix(class_hash(&graph->types, Py_TYPE(object)), name_hash(&graph->types, object));
    set_add(&hasher->kinds, hasher->source);
    cycle->exact = mix(cycle->exact, hasher->source);
    int is_dict = PyDict_Check(object), is_sequence = PyList_Check(object) || PyTuple_Check(object);
    for (int64_t edge = graph->first_edge.at[node]; edge < graph->end_edge.at[node]; edge++) {
        int64_t child = graph->edges.at[edge], place = edge - graph->first_edge.at[node];
        Py_ssize_t target = member_number(hasher, child);
        uint64_t name = 0;
        if (target >= 0) /* a list gives its items from the last to the first */
            cycle->exact =
                mix(cycle->exact,
                    mix((uint64_t)target, (uint64_t)(is_sequence ? graph->end_edge.at[node] - edge
                                                     : is_dict   ? 0
                                                                 : place)));
        else if (!is_dict && !is_sequence) /* a frame or a method is named after its function */
            name = name_hash(&graph->types, OBJECT(graph->object.at[child]));
        if (name) {
            cycle->exact = mix(cycle->exact, name);
            set_add(&hasher->kinds, mix(hasher->source, name));
        }
    }
    each_attribute(object, add_attribute, hasher);
    for (Py_ssize_t place = 0; is_dict && PyDict_Next(object, &place, &key, &value);) {
        int is_name = PyUnicode_CheckExact(key) && PyUnicode_IsIdentifier(key);
        add_reference(hasher, is_name ? text_hash(key) : class_hash(&graph->types, Py_TYPE(key)),
                      value);
    }
    /* Slots, C fields and a frame's variables are told apart by where in the object they lie. */
    for (Py_ssize_t word = 2, words = own_words(object); word < words; word++)
        add_reference(hasher, (uint64_t)word, ((PyObject **)object)[word]);
}

void hash_cycle(Graph *graph, Cycle *cycle)
{
    Hasher hasher = {.graph = graph, .cycle = cycle};
    Set payload = {{0}};
    for (Py_ssize_t place = cycle->first; place < cycle->end; place++) {
        if (place < cycle->first + cycle->members)
            add_member(&hasher, graph->order.at[place]);
        else
            set_add(&payload, class_hash(&graph->types, Py_TYPE(OBJECT_AT(graph, place))));
    }
    cycle->exact = mix(cycle->exact, set_hash(&payload));
    cycle->rough = set_hash(&hasher.kinds);
}
