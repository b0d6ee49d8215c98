/* The type through which Python writes a Reading. ../twin/writer.py says what each method does. */
#include "writer.h"

#include <errno.h>

static int start_columns(Writer *writer)
{
    if (!(writer->columns = malloc(COLUMN_COUNT * sizeof(Column)))) {
        PyErr_NoMemory();
        return -1;
    }
    for (int number = 0; number < COLUMN_COUNT; number++)
        memset(&writer->columns[number], 0, offsetof(Column, chunk));
    int has_file = writer->watching != NULL;
    for (int number = 0; !has_file && number < COLUMN_COUNT; number++)
        if (!(writer->columns[number].buffer = PyByteArray_FromStringAndSize(NULL, 0)))
            return -1;
    return has_file || (writer->handles = PyList_New(0)) ? 0 : -1;
}

static int check_watching(PyObject *watching)
{
    PyObject *path, *gauges, *array, *held, *cls, *gauge;
    if (!PyArg_ParseTuple(watching, "SO!OO!", &path, &PyTuple_Type, &gauges, &array, &PyTuple_Type,
                          &held))
        return -1;
    int is_right = PyTuple_GET_SIZE(gauges) <= MOST_GAUGES;
    for (Py_ssize_t i = 0; is_right && i < PyTuple_GET_SIZE(gauges); i++)
        is_right =
            PyTuple_Check(PyTuple_GET_ITEM(gauges, i)) &&
            PyArg_ParseTuple(PyTuple_GET_ITEM(gauges, i), "O!O", &PyType_Type, &cls, &gauge) &&
            !PyFunction_Check(gauge);
    for (Py_ssize_t i = 0; is_right && i < PyTuple_GET_SIZE(held); i++)
        is_right = PyType_Check(PyTuple_GET_ITEM(held, i));
    if (!is_right)
        PyErr_SetString(PyExc_TypeError, "a gauge is a class and a function that is written in C");
    return is_right ? 0 : -1;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    PyObject *special, *trusted, *getters, *watching = NULL;
    long long most;
    if (!PyArg_ParseTuple(arguments, "O!O!O!L|O!", &PyTuple_Type, &special, &PyTuple_Type, &trusted,
                          &PyTuple_Type, &getters, &most, &PyTuple_Type, &watching))
        return NULL;
    if (watching && check_watching(watching) < 0)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(getters); i++)
        if (!Py_IS_TYPE(PyTuple_GET_ITEM(getters, i), &PyGetSetDescr_Type) ||
            !((PyGetSetDescrObject *)PyTuple_GET_ITEM(getters, i))->d_getset->get)
            return PyErr_Format(PyExc_TypeError, "each getter must be one that is written in C");
    Writer *writer = (Writer *)type->tp_alloc(type, 0);
    if (!writer)
        return NULL;
    writer->most = most;
    writer->descriptor = -1;
    writer->watching = Py_XNewRef(watching);
    if (!(writer->settings = PyTuple_Pack(3, special, trusted, getters)) ||
        start_columns(writer) < 0)
        Py_CLEAR(writer);
    return (PyObject *)writer;
}

static int show_references(Writer *writer, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(writer));
    Py_VISIT(writer->settings);
    Py_VISIT(writer->watching);
    Py_VISIT(writer->handles);
    return 0;
}

static void dispose(Writer *writer)
{
    PyTypeObject *type = Py_TYPE(writer);
    PyObject_GC_UnTrack(writer);
    for (int number = 0; writer->columns && number < COLUMN_COUNT; number++)
        Py_XDECREF(writer->columns[number].buffer);
    free(writer->columns);
    map_free(&writer->seen.pages, free);
    map_free(&writer->spelled.pages, free);
    Py_XDECREF(writer->settings);
    Py_XDECREF(writer->watching);
    Py_XDECREF(writer->handles);
    type->tp_free(writer);
    Py_DECREF(type);
}

static PyObject *raise_error(Writer *writer)
{
    if (writer->error == ENOMEM)
        return PyErr_NoMemory();
    if (writer->error == TOO_LARGE)
        return PyErr_Format(PyExc_OverflowError, "the heap is too large for a reading");
    errno = writer->error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

/* From here to `end_call` no collection starts. */
static int begin_call(Writer *writer, Following following, int is_atomic)
{
    writer->following = following;
    writer->is_atomic = is_atomic;
    writer->held[0] = writer->held[1] = 0;
    return COLLECTS_ON_ALLOCATION && PyGC_Disable();
}

/* Take a reference to what the call returns, before another thread can free it. */
static void hold_results(Writer *writer)
{
    Numbers *results[] = {&writer->handed_back, &writer->described};
    for (int n = 0; n < 2; n++)
        for (; writer->held[n] < results[n]->length; writer->held[n]++)
            Py_INCREF(OBJECT(results[n]->at[writer->held[n]]));
}

/* Between these two no other thread runs. No reference is taken until all counts are written. */
static void begin_writing(Writer *writer)
{
    stop_world();
    open_file(writer);
}

static void end_writing(Writer *writer)
{
    hold_results(writer);
    close_file(writer);
    start_world();
}

/* A class is held weakly. Code is held strongly, and keeps nothing alive but its constants. */
static int add_handles(Writer *writer, PyObject *described)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(described); i++) {
        PyObject *each = PyList_GET_ITEM(described, i);
        PyObject *handle = PyType_Check(each) ? PyWeakref_NewRef(each, NULL) : Py_NewRef(each);
        int failed = !handle || PyList_Append(writer->handles, handle) < 0;
        Py_XDECREF(handle);
        if (failed)
            return -1;
    }
    return 0;
}

/* The program runs on while a watcher's special objects are read, and must be able to free them. */
static int weaken(Writer *writer, PyObject *special)
{
    PyObject *held = WATCHING(writer, HELD);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(special); i++) {
        PyTypeObject *type = Py_TYPE(PyList_GET_ITEM(special, i));
        int stays = !type->tp_weaklistoffset;
        for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(held); n++) {
            PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(held, n);
            stays |= type != base && PyType_IsSubtype(type, base);
        }
        PyObject *weak = stays ? NULL : PyWeakref_NewRef(PyList_GET_ITEM(special, i), NULL);
        if (!stays && (!weak || PyList_SetItem(special, i, weak) < 0))
            return -1;
    }
    return 0;
}

/* Return the special objects. */
static PyObject *end_call(Writer *writer, int was_enabled)
{
    map_free(&writer->classes, free_class);
    map_free(&writer->kinds, NULL);
    map_free(&writer->records, NULL);
    memset(writer->recent, 0, sizeof writer->recent);
    numbers_free(&writer->waiting);
    numbers_free(&writer->slots);
    PyObject *described = numbers_to_list(&writer->described, writer->error);
    int failed = !described || add_handles(writer, described) < 0;
    PyObject *special = numbers_to_list(&writer->handed_back, failed);
    Py_XDECREF(described);
    if (special && writer->watching && weaken(writer, special) < 0)
        Py_CLEAR(special);
    if (was_enabled)
        PyGC_Enable();
    return writer->error ? raise_error(writer) : special;
}

#if HAS_GC_LISTS
static PyObject *heap(Writer *writer, PyObject *unused)
{
    int was_enabled = begin_call(writer, FOLLOW_UNTRACKED, 1);
    begin_writing(writer);
    write_gc_lists(writer);
    write_stacks(writer);
    end_writing(writer);
    return end_call(writer, was_enabled);
}
#else
/* A list of all objects would keep them alive while the program runs on. So they are written during
 * the interpreter's own visit, which stops the world, and does not say which object is the last.
 * Each is written with all that it leads to, so a result's own count is written before it is held.
 */
static int write_visited(PyObject *object, void *argument)
{
    Writer *writer = argument;
    if (!writer->has_stacks) {
        writer->has_stacks = 1;
        open_file(writer);
        write_stacks(writer);
    }
    write_reachable(writer, object);
    hold_results(writer);
    return !writer->error;
}

static PyObject *heap(Writer *writer, PyObject *unused)
{
    int was_enabled = begin_call(writer, FOLLOW_ALL, 1);
    writer->has_stacks = 0;
    PyUnstable_GC_VisitObjects(write_visited, writer);
    close_file(writer);
    return end_call(writer, was_enabled);
}
#endif

static PyObject *objects(Writer *writer, PyObject *arguments)
{
    PyObject *list;
    int follow;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyList_Type, &list, &follow))
        return NULL;
    int was_enabled = begin_call(writer, follow ? FOLLOW_ALL : FOLLOW_NONE, 0);
    begin_writing(writer);
    write_listed(writer, list);
    end_writing(writer);
    return end_call(writer, was_enabled);
}

static PyObject *stand_ins(Writer *writer, PyObject *rows)
{
    if (!PyList_CheckExact(rows))
        return PyErr_Format(PyExc_TypeError, "stand_ins() takes a list");
    Numbers parsed = {0};
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(rows); i++) {
        PyObject *type;
        long long address, size;
        if (!PyArg_Parse(PyList_GET_ITEM(rows, i), "(O!LL)", &PyType_Type, &type, &address,
                         &size)) {
            numbers_free(&parsed);
            return NULL;
        }
        push(writer, &parsed, ADDRESS(type));
        push(writer, &parsed, address);
        push(writer, &parsed, size);
    }
    int was_enabled = begin_call(writer, FOLLOW_NONE, 0);
    begin_writing(writer);
    for (int64_t *row = parsed.at, left = parsed.length; left && !writer->error;
         row += 3, left -= 3)
        write_stand_in(writer, (PyTypeObject *)OBJECT(row[0]), row[1], row[2]);
    end_writing(writer);
    numbers_free(&parsed);
    PyObject *none_special = end_call(writer, was_enabled);
    Py_XDECREF(none_special);
    return none_special ? Py_NewRef(Py_None) : NULL;
}

static PyObject *finish(Writer *writer, PyObject *notes)
{
    if (!PyBytes_CheckExact(notes))
        return PyErr_Format(PyExc_TypeError, "finish() takes bytes");
    open_file(writer);
    put_bytes(writer, NOTES, PyBytes_AS_STRING(notes), (size_t)PyBytes_GET_SIZE(notes));
    write_end(writer);
    close_file(writer);
    if (writer->error)
        return raise_error(writer);
    writer->error = EBADF; /* nothing more may be written */
    PyObject *columns = PyList_New(0);
    for (int number = 0; columns && writer->handles && number < COLUMN_COUNT; number++)
        if (PyList_Append(columns, writer->columns[number].buffer) < 0)
            Py_CLEAR(columns);
    if (!columns)
        return NULL;
    return Py_BuildValue("NO", columns, writer->handles ? writer->handles : columns);
}

int add_writer(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"heap", (PyCFunction)heap, METH_NOARGS, NULL},
        {"objects", (PyCFunction)objects, METH_VARARGS, NULL},
        {"stand_ins", (PyCFunction)stand_ins, METH_O, NULL},
        {"finish", (PyCFunction)finish, METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    static PyType_Slot slots[] = {
        {Py_tp_new, create},
        {Py_tp_dealloc, dispose},
        {Py_tp_traverse, show_references},
        {Py_tp_methods, methods},
        {0, NULL},
    };
    static PyType_Spec spec = {"cyclecheck._probe._native.Writer", sizeof(Writer), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
                               slots};
    PyObject *type = prepare_walk() < 0 ? NULL : PyType_FromSpec(&spec);
    int status = type ? PyModule_AddObjectRef(module, "Writer", type) : -1;
    Py_XDECREF(type);
    return status;
}
