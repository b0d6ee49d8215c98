/* The extension module. Its state is the process's, so it serves the main interpreter only. */
#include "reader.h"

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void)
{
    PyMethodDef *tables[] = {
        graph_functions,    heap_functions,    instance_functions,  object_functions,
        deletion_functions, garbage_functions, collector_functions,
    };
    if (PyInterpreterState_GetID(PyInterpreterState_Get()) != 0)
        return PyErr_Format(PyExc_ImportError, "the C reader serves the main interpreter only");
    PyObject *module =
        prepare_objects() < 0 || prepare_columns() < 0 ? NULL : PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof tables / sizeof *tables; i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            Py_CLEAR(module);
    if (module && add_callback(module) < 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
