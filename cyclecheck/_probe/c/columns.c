#include "columns.h"

int column_grow(Column *column, size_t more)
{
    size_t capacity = 2 * column->used + more + 256;
    char *at = realloc(column->at, capacity);
    if (!at)
        return -1;
    column->at = at;
    column->capacity = capacity;
    return 0;
}

/* The owner of a finished column. A copy would double the memory that a reading touches. */
typedef struct {
    PyObject_HEAD Column column;
} Buffer;

static PyObject *buffer_type;

static int lend(PyObject *self, Py_buffer *view, int flags)
{
    Column *column = &((Buffer *)self)->column;
    return PyBuffer_FillInfo(view, self, column->at ? column->at : "", (Py_ssize_t)column->used, 0,
                             flags);
}

static void dispose(PyObject *self)
{
    free(((Buffer *)self)->column.at);
    PyObject_Free(self);
    Py_DECREF(buffer_type);
}

int prepare_columns(void)
{
    static PyType_Slot slots[] = {{Py_bf_getbuffer, lend}, {Py_tp_dealloc, dispose}, {0, NULL}};
    static PyType_Spec spec = {"cyclecheck._probe._native.Column", sizeof(Buffer), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return (buffer_type = PyType_FromSpec(&spec)) ? 0 : -1;
}

PyObject *export_columns(int succeeded, Column **columns, int count)
{
    PyObject *list = succeeded ? PyList_New(0) : NULL;
    for (int i = 0; i < count; i++) {
        PyObject *buffer = list ? PyType_GenericAlloc((PyTypeObject *)buffer_type, 0) : NULL;
        if (buffer) {
            char *trimmed = realloc(columns[i]->at, columns[i]->used + 1);
            ((Buffer *)buffer)->column = *columns[i];
            if (trimmed)
                ((Buffer *)buffer)->column.at = trimmed;
        } else
            free(columns[i]->at);
        if (list && (!buffer || PyList_Append(list, buffer) < 0))
            Py_CLEAR(list);
        Py_XDECREF(buffer);
    }
    return list || PyErr_Occurred() ? list : PyErr_NoMemory();
}
