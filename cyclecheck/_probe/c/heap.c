/* Read every object, and every reference between them, in one piece. See ../twin/heap.py. */
#include "columns.h"

#define MANAGED_DICT (1 << 4)

/* A walk over a large heap waits for memory. So the references of a batch of objects are first
 * gathered, and then looked up, each while the processor fetches those that follow it. */
#define BATCH 256

enum { LISTED = 1, COUNTED = 2 };

typedef struct {
    PyObject *target;
    int32_t *slot, use;
} Pending;

typedef struct {
    Table numbers, class_numbers; /* one more than the number, so that 0 is "not seen" */
    Types types;
    Column classes, kinds, addresses, sizes, stamps, outside, starts, targets, supplied;
    int32_t count, walked, class_count, listed_references, use, waiting;
    uint64_t stamp;
    Pending pending[BATCH];
} Walk;

#define OBJECT_AT(walk, number) OBJECT(ITEMS(int64_t, (walk)->addresses)[number])

/* Give a new object a number, and a reference of ours. */
static int enrol(Walk *walk, PyObject *object, int32_t *slot)
{
    int32_t *kind = table_slot(&walk->class_numbers, Py_TYPE(object));
    if (kind && !*kind && add_wide(&walk->classes, ADDRESS(Py_TYPE(object))) == 0)
        *kind = ++walk->class_count;
    if (!kind || !*kind || walk->count == INT32_MAX - 1 || add(&walk->kinds, *kind - 1) < 0 ||
        add(&walk->outside, (int32_t)reference_count(object)) < 0 ||
        add_wide(&walk->addresses, ADDRESS(object)) < 0)
        return -1;
    Py_INCREF(object);
    *slot = ++walk->count;
    return 0;
}

/* Number the targets of the pending references. */
static int flush(Walk *walk)
{
    Pending *pending = walk->pending, *end = pending + walk->waiting;
    for (Pending *each = pending; each < end; each++) {
        if (!(each->slot = table_slot(&walk->numbers, each->target)))
            return -1;
        FETCH(each->slot);
    }
    for (Pending *each = pending; each < end; each++)
        FETCH(*each->slot ? (void *)&ITEMS(int32_t, walk->outside)[*each->slot - 1] : each->target);
    walk->waiting = 0;
    for (Pending *each = pending; each < end; each++) {
        if (!*each->slot && enrol(walk, each->target, each->slot) < 0)
            return -1;
        int32_t number = *each->slot - 1, *outside = &ITEMS(int32_t, walk->outside)[number];
        *outside -= each->use & COUNTED && *outside != UNCOUNTED;
        if (each->use & LISTED && add(&walk->targets, number) < 0)
            return -1;
    }
    return 0;
}

static int visit(PyObject *target, void *argument)
{
    Walk *walk = argument;
    walk->pending[walk->waiting++] = (Pending){target, NULL, walk->use};
    if (walk->use & LISTED) {
        walk->stamp = mix(walk->stamp, (uint64_t)ADDRESS(target));
        if (++walk->listed_references == INT32_MAX / 2)
            return -1;
    }
    return walk->waiting == BATCH ? flush(walk) : 0;
}

/* List the references of the objects found so far, and of all that those lead to. */
static int walk_on(Walk *walk)
{
    for (;; walk->walked++) {
        if (walk->walked == walk->count && flush(walk) < 0)
            return -1;
        if (walk->walked == walk->count)
            return 0;
        if (walk->walked + AHEAD < walk->count) {
            FETCH(OBJECT_AT(walk, walk->walked + AHEAD));
            FETCH((char *)OBJECT_AT(walk, walk->walked + AHEAD) + 64);
        }
        PyObject *object = OBJECT_AT(walk, walk->walked), *key, *value;
        unsigned long flags = type_facts(&walk->types, Py_TYPE(object))->flags;
        walk->stamp = (uint64_t)ADDRESS(Py_TYPE(object));
        if (flags & Py_TPFLAGS_DICT_SUBCLASS) { /* its traversal leaves out keys that are text */
            walk->use = LISTED;
            for (Py_ssize_t place = 0; PyDict_Next(object, &place, &key, &value);)
                if (visit(key, walk) < 0 || visit(value, walk) < 0)
                    return -1;
        }
        walk->use = PyDict_CheckExact(object) ? COUNTED : COUNTED | LISTED;
        if ((flags & (Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HEAPTYPE)) == Py_TPFLAGS_HEAPTYPE &&
            visit((PyObject *)Py_TYPE(object), walk) < 0)
            return -1;
        if (traverse(&walk->types, object, visit, walk) ||
            add(&walk->starts, walk->listed_references) < 0 ||
            add(&walk->stamps, (int32_t)(walk->stamp >> 32)) < 0)
            return -1;
    }
}

/* Number the items of a list. */
static int visit_items(Walk *walk, PyObject *list, int use)
{
    walk->use = use;
    for (Py_ssize_t i = 0, length = PyList_Size(list); i < length; i++)
        if (visit(PyList_GetItem(list, i), walk) < 0)
            return -1;
    return flush(walk);
}

/* The atomic part. Return the number of seeds and tracked objects. */
static int32_t walk_all(Walk *walk, PyObject *seeds)
{
    PyObject *tracked = tracked_objects(-1);
    if (!tracked)
        return -1;
    stop_world();
    int failed = add(&walk->starts, 0) < 0 || visit_items(walk, seeds, 0) < 0 ||
                 visit_items(walk, tracked, COUNTED) < 0;
    int32_t listed = walk->count;
    failed = failed || walk_on(walk) < 0;
    start_world();
    Py_DECREF(tracked);
    return failed ? -1 : listed;
}

/* A tuple whose one reference comes from C may be half full, and resizing it fails if we hold
 * another. So let go of it before any other thread runs. Return a flag for each object. */
static char *release_unfinished(Walk *walk, int32_t listed)
{
    char *released = calloc((size_t)walk->count + 1, 1);
    if (!released || column_grow(&walk->sizes, 8 * (size_t)walk->count) < 0) {
        free(released);
        return NULL;
    }
    for (int32_t number = 0; number < listed; number++) {
        PyObject *tuple = OBJECT_AT(walk, number);
        if (ITEMS(int32_t, walk->outside)[number] == 1 && PyTuple_CheckExact(tuple) &&
            reference_count(tuple) == 2) {
            ITEMS(int64_t, walk->sizes)[number] = own_size(&walk->types, tuple);
            *table_slot(&walk->numbers, tuple) = 0;
            released[number] = 1;
            Py_DECREF(tuple);
        }
    }
    return released;
}

static Py_ssize_t weigh(Walk *walk, int32_t number)
{
    PyObject *object = OBJECT_AT(walk, number);
    Py_ssize_t size = own_size(&walk->types, object);
    if (type_facts(&walk->types, Py_TYPE(object))->flags & MANAGED_DICT && !existing_dict(object)) {
        int32_t *starts = ITEMS(int32_t, walk->starts) + number; /* no __sizeof__ has its values */
        size += (Py_ssize_t)sizeof(void *) * (starts[1] - starts[0] + 1 + (PYTHON_MINOR >= 13));
    }
    return size;
}

/* Ask the caller's function for an object's size and for the references that it does not show. */
static int ask(Walk *walk, PyObject *expert, int32_t number, Py_ssize_t *size)
{
    PyObject *answer = PyObject_CallFunction(expert, "On", OBJECT_AT(walk, number), *size), *more;
    if (!answer || !PyArg_ParseTuple(answer, "nO!", size, &PyList_Type, &more)) {
        Py_XDECREF(answer);
        return -1;
    }
    int32_t known = walk->count;
    stop_world();
    int failed = visit_items(walk, more, COUNTED) < 0;
    for (Py_ssize_t i = 0; !failed && i < PyList_Size(more); i++)
        failed = add(&walk->supplied, number) < 0 ||
                 add(&walk->supplied, table_get(&walk->numbers, PyList_GetItem(more, i)) - 1) < 0;
    failed = failed || walk_on(walk) < 0;
    start_world();
    for (; known < walk->count; known++)
        ITEMS(int32_t, walk->outside)[known] = 0;
    Py_DECREF(answer);
    return -failed;
}

/* Hold the classes that are new, and then get the expert for each, or None. */
static int find_experts(Walk *walk, PyObject *expert_for, PyObject *classes, PyObject *experts)
{
    for (Py_ssize_t i = PyList_Size(classes); i < walk->class_count; i++)
        if (PyList_Append(classes, OBJECT(ITEMS(int64_t, walk->classes)[i])) < 0)
            return -1;
    for (Py_ssize_t i = PyList_Size(experts); i < walk->class_count; i++) {
        PyObject *found =
            PyObject_CallFunctionObjArgs(expert_for, PyList_GetItem(classes, i), NULL);
        int failed = !found || PyList_Append(experts, found) < 0;
        Py_XDECREF(found);
        if (failed)
            return -1;
    }
    return 0;
}

static int weigh_all(Walk *walk, PyObject *expert_for, PyObject *classes, const char *released)
{
    PyObject *experts = PyList_New(0);
    int failed = !experts;
    int32_t first_count = walk->count, class_count = 0;
    for (int32_t number = 0; !failed && number < walk->count; number++) {
        if (number < first_count && released[number]) {
            walk->sizes.used += 8;
            continue;
        }
        if (class_count < walk->class_count &&
            (failed = find_experts(walk, expert_for, classes, experts) < 0))
            break;
        class_count = walk->class_count;
        if (number + AHEAD < walk->count)
            FETCH(OBJECT_AT(walk, number + AHEAD));
        int32_t kind = ITEMS(int32_t, walk->kinds)[number];
        Py_ssize_t size = weigh(walk, number);
        PyObject *expert = PyList_GetItem(experts, kind);
        failed = (expert != Py_None && ask(walk, expert, number, &size) < 0) ||
                 add_wide(&walk->sizes, size) < 0;
        ITEMS(uint32_t, walk->stamps)[number] += (uint32_t)size;
    }
    Py_XDECREF(experts);
    return -failed;
}

/* Move each supplied reference to the end of its source's own, working from the back. */
static int merge_supplied(Walk *walk)
{
    int32_t left = (int32_t)(walk->supplied.used / 8), *pairs = ITEMS(int32_t, walk->supplied);
    if (column_grow(&walk->targets, 4 * (size_t)left) < 0)
        return -1;
    walk->targets.used += 4 * (size_t)left;
    int32_t *starts = ITEMS(int32_t, walk->starts), *targets = ITEMS(int32_t, walk->targets);
    for (int32_t number = walk->count - 1; left; number--) {
        int32_t begin = starts[number], end = starts[number + 1];
        starts[number + 1] += left;
        for (; left && pairs[2 * left - 2] == number; left--)
            targets[end + left - 1] = pairs[2 * left - 1];
        memmove(targets + begin + left, targets + begin, 4 * (size_t)(end - begin));
    }
    return 0;
}

static PyObject *read_heap(PyObject *module, PyObject *arguments)
{
    PyObject *seeds, *expert_for, *objects = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &seeds, &expert_for))
        return NULL;
    Walk *walk = calloc(1, sizeof *walk);
    if (!walk)
        return PyErr_NoMemory();
    int32_t listed = walk_all(walk, seeds), first_count = walk->count;
    char *released = listed < 0 ? NULL : release_unfinished(walk, listed);
    PyObject *classes = released ? PyList_New(0) : NULL;
    int failed = !classes || weigh_all(walk, expert_for, classes, released) < 0;
    table_free(&walk->numbers);
    table_free(&walk->class_numbers);
    if (!failed && merge_supplied(walk) == 0 && (objects = PyList_New(walk->count)))
        PyObject_GC_UnTrack(objects); /* or each collection would walk it */
    for (int32_t number = 0; number < walk->count; number++) {
        int held = !released || number >= first_count || !released[number];
        if (objects)
            PyList_SetItem(objects, number, held ? OBJECT_AT(walk, number) : Py_NewRef(Py_None));
        else if (held)
            Py_DECREF(OBJECT_AT(walk, number));
    }
    free(released);
    free(walk->classes.at);
    Column *columns[] = {&walk->kinds,   &walk->addresses, &walk->sizes,   &walk->stamps,
                         &walk->outside, &walk->starts,    &walk->targets, &walk->supplied};
    PyObject *exported = export_columns(objects != NULL, columns, 8);
    free(walk);
    PyObject *result = exported ? Py_BuildValue("OOiN", objects, classes, listed, exported) : NULL;
    Py_XDECREF(objects);
    Py_XDECREF(classes);
    return result;
}

PyMethodDef heap_functions[] = {
    {"read_heap", read_heap, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
