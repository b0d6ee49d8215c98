/* Read one object without changing it. Every difference between interpreters is in this file.
 *
 * Two things have no API, and are read from the object's memory:
 *
 * - The names of an instance's attributes. Asking for __dict__ makes a dictionary, which the
 *   program's own gc.collect() would then count, and which a leak check would take for growth.
 * - Which references on a generator's stack are only borrowed, from 3.14 on. Subtracting one
 *   would cancel a real reference, and make a live cycle look like garbage.
 *
 * On a version whose layout is not known here, or if a probe reads wrongly, the import fails and
 * the twin takes over. tests/reader/test_objects.py guards both on each interpreter.
 */
#include "reader.h"
#include <structmember.h>

#define NEWEST_KNOWN_MINOR 15
#define INLINE_VALUES (1 << 2) /* these three are type flags */
#define MANAGED_WEAKREF (1 << 3)
#define MANAGED_DICT (1 << 4)
#define BORROWED_TAG 1

#ifdef Py_GIL_DISABLED
#if PY_VERSION_HEX < 0x030E0000
#error "free-threaded Python can be stopped for a reading only from 3.14 on"
#endif
PyAPI_FUNC(void) _PyEval_StopTheWorld(PyInterpreterState *);
PyAPI_FUNC(void) _PyEval_StartTheWorld(PyInterpreterState *);
void stop_world(void) { _PyEval_StopTheWorld(PyInterpreterState_Get()); }
void start_world(void) { _PyEval_StartTheWorld(PyInterpreterState_Get()); }
#define GC_HEADER_WORDS 0
#else
void stop_world(void) {}
void start_world(void) {}
#define GC_HEADER_WORDS 2
#endif

typedef struct { /* the attribute names that the instances of a class share */
    Py_ssize_t references;
    uint8_t log2_size, log2_index_bytes, kind;
    uint32_t version;
    Py_ssize_t usable, length;
    char indices[]; /* followed by `length` pairs of words, each starting with a name */
} SharedKeys;

typedef struct { /* from 3.13, this follows the instance */
    uint8_t capacity, length, embedded, valid;
    PyObject *values[];
} InlineValues;

PyObject *gc_garbage, *co_qualname;
PyTypeObject *code_type, *function_type;
static PyObject *gc_functions[SET_DEBUG + 1];
static PyTypeObject *frame_type, *generator_types[3];
static Py_ssize_t basic_size_at, dict_offset_at, shared_keys_at; /* offsets into a type */

#define FIELD(kind, base, offset) (*(kind *)((char *)(base) + (offset)))

static int is_generator_type(PyTypeObject *type)
{
    return type == generator_types[0] || type == generator_types[1] || type == generator_types[2];
}

void learn_type(TypeFacts *facts, PyTypeObject *type)
{
    *facts = (TypeFacts){.type = type, .flags = PyType_GetFlags(type)};
    if (!(facts->flags & Py_TPFLAGS_HAVE_GC))
        return;
    facts->traverse = (traverseproc)PyType_GetSlot(type, Py_tp_traverse);
    facts->is_gc = (inquiry)PyType_GetSlot(type, Py_tp_is_gc);
    facts->is_special = facts->traverse && (facts->is_gc || type == &PyCapsule_Type ||
                                            (PYTHON_MINOR == 12 && type == &PyModule_Type) ||
                                            (PYTHON_MINOR >= 14 && is_generator_type(type)));
}

static PyCFunction native_size_of(PyTypeObject *type)
{
    for (;; type = PyType_GetSlot(type, Py_tp_base)) { /* `object` has one */
        if (!type) /* a type that was never readied has no base; TensorFlow 2.15 has one */
            type = &PyBaseObject_Type;
        PyMethodDef *method = PyType_GetSlot(type, Py_tp_methods);
        for (; method && method->ml_name; method++)
            if (method->ml_flags == METH_NOARGS && !strcmp(method->ml_name, "__sizeof__"))
                return method->ml_meth;
    }
}

static Py_ssize_t call_size_of(PyCFunction size_of, PyObject *object)
{
    PyObject *answer = size_of(object, NULL);
    Py_ssize_t size = answer ? PyLong_AsSsize_t(answer) : -1;
    Py_XDECREF(answer);
    if (size >= 0)
        return size;
    PyErr_Clear(); /* a closed or half-built object */
    return FIELD(Py_ssize_t, Py_TYPE(object), basic_size_at);
}

Py_ssize_t own_size(Types *types, PyObject *object)
{
    TypeFacts *facts = type_facts(types, Py_TYPE(object));
    if (!facts->size_of)
        facts->size_of = native_size_of(facts->type);
    Py_ssize_t header = (facts->flags & Py_TPFLAGS_HAVE_GC ? GC_HEADER_WORDS : 0) +
                        (facts->flags & (MANAGED_DICT | MANAGED_WEAKREF) ? 2 : 0);
    return call_size_of(facts->size_of, object) + header * (Py_ssize_t)sizeof(void *);
}

Py_ssize_t own_words(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    Py_ssize_t size = FIELD(Py_ssize_t, type, basic_size_at);
    if (type == frame_type || is_generator_type(type)) /* its variables follow it */
        size = call_size_of(native_size_of(type), object);
    return size / (Py_ssize_t)sizeof(void *);
}

typedef struct {
    const uintptr_t *slot, *end;
    visitproc visit;
    void *argument;
} Stack;

/* A generator lists the slots of its stack in order, among its other references. */
static int visit_if_owned(PyObject *target, void *argument)
{
    Stack *stack = argument;
    while (stack->slot < stack->end && (*stack->slot <= BORROWED_TAG || (*stack->slot & 3) == 3))
        stack->slot++; /* empty, or a small integer */
    if (stack->slot < stack->end && (*stack->slot & ~(uintptr_t)3) == (uintptr_t)target &&
        (*stack->slot++ & BORROWED_TAG) && reference_count(target) < UNCOUNTED)
        return 0;
    return stack->visit(target, stack->argument);
}

int traverse_with_care(const TypeFacts *facts, PyObject *object, visitproc visit, void *argument)
{
    traverseproc own = facts->traverse;
    if (facts->is_gc && !facts->is_gc(object))
        return 0; /* a static type */
    if (facts->type == &PyCapsule_Type && !PyObject_GC_IsTracked(object))
        return 0;                        /* 3.13.0 would call a null pointer */
    if (facts->type == &PyModule_Type) { /* 3.12's _asyncio lists freed objects: gh-122695 */
        PyModuleDef *definition = PyModule_GetDef(object);
        if (definition && !strcmp(definition->m_name, "_asyncio"))
            return existing_dict(object) ? visit(existing_dict(object), argument) : 0;
    }
    if (!is_generator_type(facts->type))
        return own(object, visit, argument);
    const uintptr_t *words = (const uintptr_t *)object;
    Py_ssize_t first = FIELD(Py_ssize_t, facts->type, basic_size_at) / (Py_ssize_t)sizeof *words;
    Stack stack = {words + first, words + own_words(object), visit, argument};
    return own(object, visit_if_owned, &stack);
}

PyObject *existing_dict(PyObject *object)
{
    if (PyType_GetFlags(Py_TYPE(object)) & MANAGED_DICT) {
        PyObject *dict = ((PyObject **)object)[-1 - GC_HEADER_WORDS];
        return (uintptr_t)dict & 1 ? NULL : dict; /* 3.12 tags a pointer to bare values */
    }
    Py_ssize_t offset = FIELD(Py_ssize_t, Py_TYPE(object), dict_offset_at);
    if (offset < 0) { /* 3.11: counted from the end of an object of variable size */
        Py_ssize_t *sizes = &FIELD(Py_ssize_t, Py_TYPE(object), basic_size_at),
                   word = sizeof offset;
        Py_ssize_t items = Py_SIZE(object) < 0 ? -Py_SIZE(object) : Py_SIZE(object);
        offset += (sizes[0] + items * sizes[1] + word - 1) / word * word;
    }
    return offset ? FIELD(PyObject *, object, offset) : NULL;
}

/* Return the values of an instance that has no dictionary, in the order of its class's keys. */
static PyObject **bare_values(PyObject *object, Py_ssize_t *capacity)
{
    unsigned long flags = PyType_GetFlags(Py_TYPE(object));
    if (!(flags & MANAGED_DICT))
        return NULL;
    if (PYTHON_MINOR == 11)
        return ((PyObject ***)object)[-4];
    if (PYTHON_MINOR == 12) {
        char *tagged = ((char **)object)[-3];
        return tagged ? (PyObject **)(tagged + 1) : NULL;
    }
    if (!(flags & INLINE_VALUES))
        return NULL;
    InlineValues *block =
        &FIELD(InlineValues, object, FIELD(Py_ssize_t, Py_TYPE(object), basic_size_at));
    *capacity = block->capacity;
    return block->valid ? block->values : NULL;
}

int each_attribute(PyObject *object, attributeproc visit, void *argument)
{
    PyObject *dict = existing_dict(object), *name, *value;
    Py_ssize_t place = 0, capacity = PY_SSIZE_T_MAX;
    int stop = 0;
    if (dict) {
        while (!stop && PyDict_Next(dict, &place, &name, &value))
            stop = visit(name, value, argument);
        return stop;
    }
    PyObject **values = bare_values(object, &capacity);
    if (!values)
        return 0;
    SharedKeys *keys = FIELD(SharedKeys *, Py_TYPE(object), shared_keys_at);
    PyObject **entries = (PyObject **)(keys->indices + ((size_t)1 << keys->log2_index_bytes));
    for (; !stop && place < keys->length && place < capacity; place++)
        if (values[place])
            stop = visit(entries[2 * place], values[place], argument);
    return stop;
}

PyObject *call_gc(GcFunction name, int argument)
{
    typedef PyObject *(*Fast)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
    PyObject *function = gc_functions[name], *number = NULL, *result;
    if (argument >= 0 && !(number = PyLong_FromLong(argument)))
        return NULL;
    int flags = PyCFunction_Check(function) ? PyCFunction_GetFlags(function) : 0;
    if (flags == (METH_FASTCALL | METH_KEYWORDS))
        result = ((Fast)(void (*)(void))PyCFunction_GetFunction(function))(
            PyCFunction_GetSelf(function), &number, number != NULL, NULL);
    else if (flags == (number ? METH_O : METH_NOARGS))
        result = PyCFunction_GetFunction(function)(PyCFunction_GetSelf(function), number);
    else /* somebody had replaced it */
        result = PyObject_CallFunctionObjArgs(function, number, NULL);
    Py_XDECREF(number);
    return result;
}

PyObject *tracked_objects(int generation) { return call_gc(GET_OBJECTS, generation); }

typedef struct {
    PyObject *words[2 * 255]; /* names and values; a class shares at most 30 keys */
    int length;
} Pairs;

static int keep_pair(PyObject *name, PyObject *value, void *argument)
{
    Pairs *pairs = argument;
    pairs->words[pairs->length++] = Py_NewRef(name);
    pairs->words[pairs->length++] = Py_NewRef(value);
    return 0;
}

static PyObject *attributes(PyObject *module, PyObject *object)
{
    Pairs pairs;
    pairs.length = 0;
#ifdef Py_GIL_DISABLED
    PyCriticalSection section;
    PyCriticalSection_Begin(&section, object);
#endif
    PyObject *dict = Py_XNewRef(existing_dict(object));
    if (!dict)
        each_attribute(object, keep_pair, &pairs);
#ifdef Py_GIL_DISABLED
    PyCriticalSection_End(&section);
#endif
    if (!dict)
        dict = PyDict_New();
    for (int i = 0; i < pairs.length; i += 2) {
        if (dict && PyDict_SetItem(dict, pairs.words[i], pairs.words[i + 1]) < 0)
            Py_CLEAR(dict);
        Py_DECREF(pairs.words[i]);
        Py_DECREF(pairs.words[i + 1]);
    }
    return dict;
}

static PyObject *untrack_if_empty(PyObject *module, PyObject *dict)
{
    /* Until 3.13 an empty dictionary need not be tracked, and is tracked again when it fills. */
    if (PYTHON_MINOR <= 13 && PyDict_CheckExact(dict) && !PyDict_Size(dict))
        PyObject_GC_UnTrack(dict);
    return Py_NewRef(Py_None);
}

static PyObject *dispatch(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 3 || !PyDict_CheckExact(arguments[0]))
        return PyErr_Format(PyExc_TypeError, "dispatch() takes a dict, a key and an argument");
    PyObject *handler = PyDict_Contains(arguments[0], arguments[1]) > 0
                            ? PyObject_GetItem(arguments[0], arguments[1])
                            : NULL;
    if (!handler) { /* another thread may have emptied the table */
        PyErr_Clear();
        return Py_NewRef(Py_None);
    }
    PyObject *result = PyObject_CallFunctionObjArgs(handler, arguments[2], NULL);
    Py_DECREF(handler);
    return result;
}

PyMethodDef object_functions[] = {
    {"dispatch", (PyCFunction)(void (*)(void))dispatch, METH_FASTCALL, NULL},
    {"attributes", attributes, METH_O, NULL},
    {"untrack_if_empty", untrack_if_empty, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static Py_ssize_t offset_in_types(const char *name)
{
    PyMemberDef *member = PyType_GetSlot(&PyType_Type, Py_tp_members);
    while (member->name && strcmp(member->name, name))
        member++;
    return member->offset;
}

/* Find a class's shared keys, which follow its qualified name, and try them on an instance. */
static int probe_layout(void)
{
    static PyObject *probe; /* a class is a cycle, so dropping it would leave garbage */
    PyObject *name = PyUnicode_FromString("LayoutProbe"), *instance = NULL, *read = NULL;
    if (name)
        probe = PyObject_CallFunction((PyObject *)&PyType_Type, "s(){sO}", "Probe", "__qualname__",
                                      name);
    for (Py_ssize_t word = 1; probe && word < own_words(probe); word++)
        if (((PyObject **)probe)[word - 1] == name)
            shared_keys_at = word * (Py_ssize_t)sizeof(void *);
    if (shared_keys_at && (instance = PyObject_CallNoArgs(probe)) &&
        PyObject_SetAttrString(instance, "first", Py_None) == 0 &&
        PyObject_SetAttrString(instance, "second", name) == 0)
        read = attributes(NULL, instance);
    int works = read && PyDict_Size(read) == 2 && PyDict_GetItemString(read, "second") == name;
    Py_XDECREF(read);
    Py_XDECREF(instance);
    Py_XDECREF(name);
    return works;
}

static void *imported(const char *module_name, const char *name)
{
    PyObject *module = PyErr_Occurred() ? NULL : PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

int prepare_objects(void)
{
    const char *names[] = {"collect",     "get_count",     "get_debug",
                           "get_objects", "get_threshold", "set_debug"};
    for (int i = 0; i <= SET_DEBUG; i++)
        gc_functions[i] = imported("gc", names[i]);
    gc_garbage = imported("gc", "garbage");
    generator_types[0] = imported("types", "GeneratorType");
    generator_types[1] = imported("types", "CoroutineType");
    generator_types[2] = imported("types", "AsyncGeneratorType");
    frame_type = imported("types", "FrameType");
    code_type = imported("types", "CodeType");
    function_type = imported("types", "FunctionType");
    if (PyErr_Occurred() || !(co_qualname = PyUnicode_InternFromString("co_qualname")))
        return -1;
    basic_size_at = offset_in_types("__basicsize__");
    dict_offset_at = offset_in_types("__dictoffset__");
    if (PYTHON_MINOR <= NEWEST_KNOWN_MINOR && probe_layout())
        return 0;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_ImportError, "the C reader does not know this Python's objects");
    return -1;
}
