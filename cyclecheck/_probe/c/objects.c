/* Read one object without changing it. tests/probe/test_objects.py guards this on each
 * interpreter. */
#include "probe.h"

PyObject *gc_garbage;
static PyObject *gc_functions[SET_DEBUG + 1];

void learn_type(TypeFacts *facts, PyTypeObject *type)
{
    *facts = (TypeFacts){.type = type, .flags = type->tp_flags};
    if (!(facts->flags & Py_TPFLAGS_HAVE_GC))
        return;
    facts->traverse = type->tp_traverse;
    facts->is_gc = type->tp_is_gc;
    facts->needs_care = facts->traverse && (facts->is_gc || type == &PyCapsule_Type ||
                                            (ASYNCIO_LISTS_FREED && type == &PyModule_Type) ||
                                            (STACKS_BORROW && is_generator_type(type)));
}

PyCFunction native_size_of(PyTypeObject **type)
{
    for (;; *type = (*type)->tp_base) { /* `object` has one */
        if (!*type) /* a type that was never readied has no base; TensorFlow 2.15 has one */
            *type = &PyBaseObject_Type;
        for (PyMethodDef *method = (*type)->tp_methods; method && method->ml_name; method++)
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
    return Py_TYPE(object)->tp_basicsize;
}

Py_ssize_t size_as(TypeFacts *facts, PyObject *object)
{
    PyTypeObject *type = facts->type;
    if (!facts->size_of)
        facts->size_of = native_size_of(&type);
    return call_size_of(facts->size_of, object) + header_size(facts->flags);
}

Py_ssize_t own_words(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    Py_ssize_t size = type->tp_basicsize;
    if (type == &PyFrame_Type || is_generator_type(type)) /* its variables follow it */
        size = call_size_of(native_size_of(&type), object);
    return size / (Py_ssize_t)sizeof(void *);
}

typedef struct {
    const StackRef *slot, *end;
    visitproc visit;
    void *argument;
} Stack;

/* A generator lists the slots of its stack in order, among its other references. Subtracting one
 * that is only borrowed would cancel a real reference, and make a live cycle look like garbage. */
static int visit_if_owned(PyObject *target, void *argument)
{
    Stack *stack = argument;
    while (stack->slot < stack->end && !ref_object(*stack->slot))
        stack->slot++;
    if (stack->slot < stack->end && ref_object(*stack->slot) == target &&
        !ref_is_counted(*stack->slot++) && reference_count(target) < UNCOUNTED)
        return 0;
    return stack->visit(target, stack->argument);
}

int traverse_with_care(const TypeFacts *facts, PyObject *object, visitproc visit, void *argument)
{
    traverseproc own = facts->traverse;
    if (facts->is_gc && !facts->is_gc(object))
        return 0; /* a static type, or a greenlet that is under way */
    if (facts->type == &PyCapsule_Type && !PyObject_GC_IsTracked(object))
        return 0; /* 3.13.0 would call a null pointer */
    if (facts->type == &PyModule_Type) {
        PyModuleDef *definition = PyModule_GetDef(object);
        if (definition && !strcmp(definition->m_name, "_asyncio"))
            return existing_dict(object) ? visit(existing_dict(object), argument) : 0;
    }
    if (!is_generator_type(facts->type))
        return own(object, visit, argument);
    const StackRef *words = (const StackRef *)object;
    Py_ssize_t first = facts->type->tp_basicsize / (Py_ssize_t)sizeof *words;
    Stack stack = {words + first, words + own_words(object), visit, argument};
    return own(object, visit_if_owned, &stack);
}

/* Asking for __dict__ would make a dictionary, which the program's own gc.collect() would then
 * count, and which a leak check would take for growth. */
int each_attribute(PyObject *object, attributeproc visit, void *argument)
{
    PyObject *dict = existing_dict(object), *name, *value, **values;
    Py_ssize_t place = 0, length;
    int stop = 0;
    if (dict) {
        while (!stop && PyDict_Next(dict, &place, &name, &value))
            stop = visit(name, value, argument);
        return stop;
    }
    for (values = inline_values(object, &length); !stop && place < length; place++)
        if (values[place])
            stop = visit(shared_key(Py_TYPE(object), place), values[place], argument);
    return stop;
}

PyObject *entry_named(PyObject *dict, const char *name)
{
    PyObject *key, *value;
    for (Py_ssize_t place = 0; dict && PyDict_Next(dict, &place, &key, &value);)
        if (PyUnicode_CheckExact(key) && !PyUnicode_CompareWithASCIIString(key, name))
            return value;
    return NULL;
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
    PyObject *dict;
    LOCK_OBJECT(object);
    dict = Py_XNewRef(existing_dict(object));
    if (!dict)
        each_attribute(object, keep_pair, &pairs);
    UNLOCK_OBJECT();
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
    {NULL, NULL, 0, NULL},
};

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
    return PyErr_Occurred() ? -1 : 0;
}
