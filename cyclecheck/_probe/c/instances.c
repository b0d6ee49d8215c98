/* Find the instances of some classes, tracked or not, in one pass. See ../twin/instances.py. */
#include "probe.h"

/* A walk over a large heap waits for memory, unless it asks for what lies a few steps ahead. */
#define BATCH 64
#define AHEAD 12

typedef struct {
    PyObject *classes, *pending[BATCH];
    int waiting;
    Types types;
    Table seen, verdicts; /* the untracked objects; for each class, 1 + whether it is wanted */
    Numbers found, containers;
} Search;

static int is_wanted(Search *search, PyTypeObject *type)
{
    int32_t *verdict = table_slot(&search->verdicts, type);
    if (!verdict)
        return -1;
    for (Py_ssize_t i = 0; !*verdict && i < PyTuple_Size(search->classes); i++)
        if (PyType_IsSubtype(type, (PyTypeObject *)PyTuple_GetItem(search->classes, i)))
            *verdict = 2;
    *verdict += !*verdict;
    return *verdict - 1;
}

/* Look at the pending objects, which the processor has had time to fetch. */
static int flush(Search *search)
{
    for (int i = 0, waiting = search->waiting; search->waiting = 0, i < waiting; i++) {
        PyObject *object = search->pending[i];
        if (PyUnicode_CheckExact(object))
            continue; /* by far the most common */
        int wanted = is_wanted(search, Py_TYPE(object));
        int opens = (PyTuple_CheckExact(object) || PyDict_CheckExact(object)) &&
                    !PyObject_GC_IsTracked(object);
        int32_t *seen = wanted > 0 || opens ? table_slot(&search->seen, object) : NULL;
        if (wanted < 0 || ((wanted || opens) && !seen))
            return -1;
        if (!seen || *seen)
            continue;
        *seen = 1;
        if (numbers_add(wanted ? &search->found : &search->containers, ADDRESS(object)) < 0)
            return -1;
        if (wanted)
            Py_INCREF(object);
    }
    return 0;
}

static int visit(PyObject *target, void *argument)
{
    Search *search = argument;
    FETCH(target);
    search->pending[search->waiting++] = target;
    return search->waiting == BATCH ? flush(search) : 0;
}

static int visit_variables(Frame *frame, unsigned long thread, void *search)
{
    for (int i = 0; i < variable_count(frame); i++)
        if (ref_object(frame->localsplus[i]) && visit(ref_object(frame->localsplus[i]), search) < 0)
            return -1;
    return 0;
}

static int search_list(Search *search, PyObject *list)
{
    for (Py_ssize_t i = 0, length = PyList_Size(list); i < length; i++) {
        if (i + AHEAD < length)
            FETCH(PyList_GetItem(list, i + AHEAD));
        PyObject *object = PyList_GetItem(list, i);
        if (visit(object, search) < 0 || traverse(&search->types, object, visit, search))
            return -1;
    }
    while (search->waiting || search->containers.length) {
        if (!search->containers.length) {
            if (flush(search) < 0)
                return -1;
            continue;
        }
        PyObject *object = OBJECT(search->containers.at[--search->containers.length]);
        if (traverse(&search->types, object, visit, search))
            return -1;
    }
    return 0;
}

static PyObject *find_instances(PyObject *module, PyObject *arguments)
{
    PyObject *seeds, *classes, *tracked = NULL;
    int everywhere;
    if (!PyArg_ParseTuple(arguments, "O!O!p", &PyList_Type, &seeds, &PyTuple_Type, &classes,
                          &everywhere))
        return NULL;
    Search *search = calloc(1, sizeof *search);
    if (!search || (everywhere && !(tracked = tracked_objects(-1)))) {
        free(search);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    search->classes = classes;
    stop_world();
    int failed = search_list(search, seeds) < 0 ||
                 (tracked && (each_running_frame(visit_variables, search) < 0 ||
                              search_list(search, tracked) < 0));
    start_world();
    Py_XDECREF(tracked);
    PyObject *found = numbers_to_list(&search->found, failed);
    table_free(&search->seen);
    table_free(&search->verdicts);
    numbers_free(&search->containers);
    free(search);
    return found;
}

PyMethodDef instance_functions[] = {
    {"find_instances", find_instances, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
