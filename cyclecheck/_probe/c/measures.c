/* What a watcher's Reading has beside the objects: lines, gauges and NumPy's arrays.
 *
 * A check in the program's own thread holds such objects after the walk, and asks them in Python.
 * Beside a running program that would keep a dropped file open, or a dropped view exported. So here
 * they are asked during the walk, through functions that are written in C and only load a field.
 */
#include "writer.h"

/* The starts of NumPy's PyArrayObject and PyArray_Descr, which its ABI keeps as they are. */
typedef struct {
    PyObject head;
    PyTypeObject *scalar;
    char kind;
} DataType;

typedef struct {
    PyObject head;
    PyObject **data;
    int dimensions;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    DataType *type;
    int flags;
} Array;

#define OWNS_DATA 4

const Py_ssize_t array_base_offset = offsetof(Array, base);

void put_measure(Writer *writer, int64_t address, int what, int64_t value)
{
    PUT(writer, MEASURES, int64_t, address);
    PUT(writer, MEASURES, int64_t, what);
    PUT(writer, MEASURES, int64_t, value);
}

void learn_measures(Writer *writer, Class *cls)
{
    PyObject *gauges = WATCHING(writer, GAUGES), *array = WATCHING(writer, ARRAY_TYPE);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(gauges); i++)
        if (PyType_IsSubtype(cls->facts.type,
                             (PyTypeObject *)PyTuple_GET_ITEM(PyTuple_GET_ITEM(gauges, i), 0)))
            cls->gauges |= 1u << i;
    cls->is_array = PyType_Check(array) && PyType_IsSubtype(cls->facts.type, (PyTypeObject *)array);
    cls->is_leaf &= !cls->is_array;
}

void measure(Writer *writer, Class *cls, PyObject *object)
{
    PyObject *gauges = WATCHING(writer, GAUGES);
    for (int i = 0; cls->gauges >> i && !is_locked(object); i++) {
        if (!(cls->gauges >> i & 1))
            continue;
        PyObject *value =
            PyObject_CallOneArg(PyTuple_GET_ITEM(PyTuple_GET_ITEM(gauges, i), 1), object);
        int64_t number = value && PyLong_CheckExact(value) ? PyLong_AsLongLong(value) : -1;
        if (number >= 0)
            put_measure(writer, ADDRESS(object), GAUGE + i, number);
        Py_XDECREF(value);
        PyErr_Clear(); /* It is closed, or half-built. */
    }
    Array *array = (Array *)object;
    if (cls->is_array && array->type)
        put_measure(writer, ADDRESS(object), array->flags & OWNS_DATA ? OWNING_ARRAY : ARRAY_VIEW,
                    describe_array(writer, array->type->scalar, array->dimensions, array->shape));
}

int traverse_array(PyObject *object, visitproc visit, void *arg)
{
    Array *array = (Array *)object;
    Py_VISIT(array->base);
    if (!(array->flags & OWNS_DATA) || !array->data || !array->type || array->type->kind != 'O')
        return 0;
    Py_ssize_t length = 1;
    for (int i = 0; i < array->dimensions; i++)
        length *= array->shape[i];
    while (length--)
        Py_VISIT(array->data[length]);
    return 0;
}
