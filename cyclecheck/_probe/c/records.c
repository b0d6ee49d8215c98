/* The names in a Reading: records of classes, code, namespaces and keys, each written once. */
#include "writer.h"

#include <errno.h>

#define NEXT_FIELD 0xFF /* neither byte occurs in UTF-8 */
#define END_OF_RECORD 0xFE
#define LONGEST_TEXT 4096
#define LONGEST_KEY 80
#define WIDEST_RECORD 64 /* entries; the keys of a larger dictionary are data, unless interned */
#define FIRST_KEYS 8
#define NO_RECORD 0xFFFFFFFF

static int64_t start_record(Writer *writer)
{
    return writer->columns[RECORDS].flushed + (int64_t)writer->columns[RECORDS].used;
}

static void put_byte(Writer *writer, unsigned byte) { PUT(writer, RECORDS, uint8_t, byte); }

static void put_digits(Writer *writer, uint64_t number)
{
    if (number > 15)
        put_digits(writer, number >> 4);
    put_byte(writer, (unsigned char)"0123456789abcdef"[number & 15]);
}

static void put_number(Writer *writer, int64_t number)
{
    put_digits(writer, (uint64_t)number);
    put_byte(writer, NEXT_FIELD);
}

static void put_name(Writer *writer, const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        put_byte(writer, (unsigned char)name[i] < END_OF_RECORD ? (unsigned char)name[i] : '?');
    put_byte(writer, NEXT_FIELD);
}

/* Asking a string for its UTF-8 would leave a copy in it. What is no string is written as empty. */
static void put_text(Writer *writer, PyObject *text)
{
    int is_text = text && PyUnicode_Check(text) && PyUnicode_KIND(text);
    Py_ssize_t length = is_text ? Py_MIN(PyUnicode_GET_LENGTH(text), LONGEST_TEXT) : 0;
    if (length && PyUnicode_IS_ASCII(text))
        put_bytes(writer, RECORDS, PyUnicode_DATA(text), (size_t)length);
    else
        for (Py_ssize_t i = 0; i < length; i++) {
            Py_UCS4 point = PyUnicode_READ_CHAR(text, i);
            int more = (point > 0x7F) + (point > 0x7FF) + (point > 0xFFFF);
            put_byte(writer, more ? (0xFF80 >> more & 0xFF) | point >> 6 * more : point);
            while (more--)
                put_byte(writer, 0x80 | (point >> 6 * more & 0x3F));
        }
    put_byte(writer, NEXT_FIELD);
}

/* Return the place of a class or of code among the handles. */
static int64_t add_handle(Writer *writer, void *object)
{
    if (writer->handles)
        push(writer, &writer->described, ADDRESS(object));
    return writer->handle_count++;
}

/* ---- classes ---- */

static Role role_of(PyTypeObject *type)
{
    const struct {
        PyTypeObject *base;
        Role role;
    } roles[] = {
        {&PyDict_Type, ROLE_DICT},
        {&PyList_Type, ROLE_LIST},
        {&PyTuple_Type, ROLE_TUPLE},
        {&PySet_Type, ROLE_SET},
        {&PyFrozenSet_Type, ROLE_FROZENSET},
        {&PyType_Type, ROLE_CLASS},
        {&PyModule_Type, ROLE_MODULE},
        {&PyFunction_Type, ROLE_FUNCTION},
        {&PyMethod_Type, ROLE_METHOD},
        {&PyFrame_Type, ROLE_FRAME},
        {&_PyWeakref_RefType, ROLE_WEAK_REFERENCE},
        {&PyContextVar_Type, ROLE_CONTEXT_VARIABLE},
        {&PyBool_Type, ROLE_BOOL},
    };
    for (; type; type = type->tp_base) {
        for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
            if (type == roles[i].base)
                return roles[i].role;
        if (is_generator_type(type))
            return ROLE_GENERATOR;
        if (type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE &&
            !strcmp(type->tp_name, "collections.deque"))
            return ROLE_DEQUE;
    }
    return ROLE_OTHER;
}

static int is_among(PyObject *tuple, void *object)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        if (PyTuple_GET_ITEM(tuple, i) == object)
            return 1;
    return 0;
}

/* `special` has classes, and the names of members by which a class is known. */
static int is_named_special(Writer *writer, PyTypeObject *type)
{
    PyObject *special = SETTING(writer, SPECIAL);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(special); i++) {
        PyObject *each = PyTuple_GET_ITEM(special, i);
        if (each == (PyObject *)type || (PyUnicode_CheckExact(each) && PyUnicode_IS_ASCII(each) &&
                                         entry_named(type_dict(type), PyUnicode_DATA(each))))
            return 1;
    }
    return 0;
}

static void add_field(Writer *writer, Class *cls, char sort, const char *name, struct Field field)
{
    struct Field *fields = realloc(cls->fields, (size_t)(cls->field_count + 1) * sizeof field);
    if (!fields) {
        fail(writer, ENOMEM);
        return;
    }
    cls->fields = fields;
    fields[cls->field_count++] = field;
    put_byte(writer, (unsigned char)sort);
    put_name(writer, name, strlen(name));
}

/* Add the fields that one base defines. Of the built-in types' getters, these only load a field. */
static void add_fields(Writer *writer, Class *cls, PyTypeObject *base)
{
    PyTypeObject *exception = (PyTypeObject *)PyExc_BaseException;
    const struct {
        PyTypeObject *base;
        const char *name;
        Py_ssize_t offset;
    } built_in[] = {
        {exception, "args", offsetof(PyBaseExceptionObject, args)},
        {exception, "__traceback__", offsetof(PyBaseExceptionObject, traceback)},
        {exception, "__context__", offsetof(PyBaseExceptionObject, context)},
        {exception, "__cause__", offsetof(PyBaseExceptionObject, cause)},
        {&PyFunction_Type, "__defaults__", offsetof(PyFunctionObject, func_defaults)},
        {&PyFunction_Type, "__kwdefaults__", offsetof(PyFunctionObject, func_kwdefaults)},
        {&PyCell_Type, "cell_contents", offsetof(PyCellObject, ob_ref)},
        {&PyCFunction_Type, "__self__", offsetof(PyCFunctionObject, m_self)},
        {&PyType_Type, "__mro__", offsetof(PyTypeObject, tp_mro)},
        {&PyType_Type, "__bases__", offsetof(PyTypeObject, tp_bases)},
        {&PyFrame_Type, "f_back", offsetof(PyFrameObject, f_back)},
        {&PyFrame_Type, "f_trace", offsetof(PyFrameObject, f_trace)},
        {&PyTraceBack_Type, "tb_next", offsetof(PyTracebackObject, tb_next)},
    };
    int is_python =
        (base->tp_flags & (Py_TPFLAGS_HEAPTYPE | Py_TPFLAGS_IMMUTABLETYPE)) == Py_TPFLAGS_HEAPTYPE;
    for (PyMemberDef *member = base->tp_members; member && member->name; member++)
        if ((member->type == T_OBJECT || member->type == T_OBJECT_EX) && member->offset > 0 &&
            member->offset < cls->facts.type->tp_basicsize)
            add_field(writer, cls, is_python ? 'a' : 'f', member->name,
                      (struct Field){member->offset, NULL});
    for (size_t i = 0; i < sizeof built_in / sizeof *built_in; i++)
        if (built_in[i].base == base)
            add_field(writer, cls, 'f', built_in[i].name, (struct Field){built_in[i].offset, NULL});
    if (writer->watching && WATCHING(writer, ARRAY_TYPE) == (PyObject *)base)
        add_field(writer, cls, 'f', "base", (struct Field){array_base_offset, NULL});
    PyObject *getters = SETTING(writer, GETTERS);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(getters); i++) {
        PyGetSetDescrObject *getter = (PyGetSetDescrObject *)PyTuple_GET_ITEM(getters, i);
        if (PyDescr_TYPE(getter) == base)
            add_field(writer, cls, 'f', getter->d_getset->name,
                      (struct Field){0, getter->d_getset});
    }
}

static void put_class_names(Writer *writer, PyTypeObject *type)
{
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) {
        put_text(writer, ((PyHeapTypeObject *)type)->ht_qualname);
        put_text(writer, entry_named(type_dict(type), "__module__"));
        return;
    }
    const char *dot = strrchr(type->tp_name, '.'), *name = dot ? dot + 1 : type->tp_name;
    put_name(writer, name, strlen(name));
    put_name(writer, dot ? type->tp_name : "builtins", dot ? (size_t)(dot - type->tp_name) : 8);
}

static void write_class(Writer *writer, Class *cls)
{
    PyTypeObject *type = cls->facts.type;
    Py_ssize_t bases = type->tp_mro ? PyTuple_GET_SIZE(type->tp_mro) : 0;
#define BASE(i) ((PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i))
    for (Py_ssize_t i = bases; i--;) {
        Class *base = class_of(writer, BASE(i));
        cls->is_special |= base && base->is_special;
    }
    int64_t record = start_record(writer);
    PyObject *constructor = entry_named(type_dict(type), "__new__");
    put_number(writer, ADDRESS(type));
    put_number(writer, add_handle(writer, type));
    put_number(writer, cls->role);
    put_number(writer, (type->tp_flags & Py_TPFLAGS_HAVE_GC ? 1 : 0) |
                           (type->tp_weaklistoffset ? 2 : 0) |
                           (constructor && PyCFunction_CheckExact(constructor) ? 4 : 0) |
                           (type->tp_flags & Py_TPFLAGS_HEAPTYPE ? 8 : 0));
    put_number(writer, header_size(type->tp_flags));
    put_class_names(writer, type);
    for (Py_ssize_t i = 0; !writer->error && i < bases; i++) {
        Class *base = class_of(writer, BASE(i));
        if (base && base->record >= 0) {
            put_digits(writer, (uint64_t)base->record);
            put_byte(writer, ' ');
        }
    }
    put_byte(writer, NEXT_FIELD);
    for (Py_ssize_t i = bases; i--;)
        add_fields(writer, cls, BASE(i));
#undef BASE
    for (Py_ssize_t place = 0; place < shared_key_count(type); place++) {
        put_byte(writer, 'a');
        put_text(writer, shared_key(type, place));
    }
    put_byte(writer, END_OF_RECORD);
    cls->record = record;
}

Class *learn_class(Writer *writer, PyTypeObject *type)
{
    int64_t *slot = map_slot(writer, &writer->classes, (uintptr_t)type);
    if (slot && *slot)
        return (Class *)(uintptr_t)*slot;
    Class *cls = slot ? calloc(1, sizeof *cls) : NULL;
    if (!cls) {
        fail(writer, ENOMEM);
        return NULL;
    }
    *slot = ADDRESS(cls);
    learn_type(&cls->facts, type);
    cls->role = role_of(type);
    cls->kind = -1;
    cls->record = -1;
    cls->is_leaf = !cls->facts.traverse && !(type->tp_flags & Py_TPFLAGS_HEAPTYPE);
    cls->is_special = is_named_special(writer, type);
    if (writer->watching)
        learn_measures(writer, cls);
    write_class(writer, cls);
    /* Another's __sizeof__ may run Python code, so that is left for after the walk. */
    cls->facts.size_of = native_size_of(&type);
    if (!is_among(SETTING(writer, TRUSTED), type)) {
        type = &PyBaseObject_Type;
        cls->facts.size_of = native_size_of(&type);
        cls->is_special |= !writer->watching;
    }
    if (type == &PyBaseObject_Type && !cls->facts.type->tp_itemsize)
        cls->size = cls->facts.type->tp_basicsize + header_size(cls->facts.flags);
    return cls;
}

void free_class(void *cls)
{
    free(((Class *)cls)->fields);
    free(cls);
}

/* ---- code and namespaces ---- */

static void write_code(Writer *writer, PyObject *object)
{
    PyCodeObject *code = (PyCodeObject *)object;
    put_number(writer, add_handle(writer, code));
    put_number(writer, code->co_flags & CO_OPTIMIZED ? 1 : 0);
    put_number(writer, (uint32_t)code->co_firstlineno);
    put_number(writer, code->co_nfreevars);
    put_text(writer, code->co_qualname);
    put_text(writer, code->co_filename);
    for (int i = 0; i < code->co_nlocalsplus; i++)
        put_text(writer, PyTuple_GET_ITEM(code->co_localsplusnames, i));
}

static int is_loaded(PyObject *namespace, PyObject *name)
{
    PyObject *modules = PyImport_GetModuleDict();
    if (!name || !PyDict_Check(modules) || is_locked(modules))
        return 0;
    PyObject *module = PyDict_GetItem(modules, name);
    return module && PyModule_Check(module) && existing_dict(module) == namespace;
}

static void write_namespace(Writer *writer, PyObject *namespace)
{
    PyObject *name = entry_named(namespace, "__name__"), *key, *value;
    name = name && PyUnicode_CheckExact(name) ? name : NULL;
    int loaded = is_loaded(namespace, name);
    put_number(writer, loaded);
    put_text(writer, name);
    put_text(writer, entry_named(namespace, "__file__"));
    Py_ssize_t place = 0;
    for (int n = 0; !loaded && n < FIRST_KEYS && PyDict_Next(namespace, &place, &key, &value); n++)
        put_text(writer, PyUnicode_CheckExact(key) ? key : NULL);
}

static int64_t record_of(Writer *writer, PyObject *object, void (*write)(Writer *, PyObject *))
{
    int64_t *slot = object ? map_slot(writer, &writer->records, (uintptr_t)object) : NULL;
    if (slot && !*slot) {
        *slot = start_record(writer) + 1;
        write(writer, object);
        put_byte(writer, END_OF_RECORD);
    }
    return slot ? *slot - 1 : NO_RECORD;
}

static int64_t namespace_record(Writer *writer, PyObject *globals)
{
    return record_of(writer, globals && PyDict_Check(globals) ? globals : NULL, write_namespace);
}

/* ---- kinds ---- */

static int32_t add_kind(Writer *writer, Class *cls, int64_t identity, int64_t namespace, int runs)
{
    PUT(writer, KIND_ROWS, int64_t, identity);
    PUT(writer, KIND_ROWS, int64_t, cls->record);
    PUT(writer, KIND_ROWS, int64_t, namespace);
    PUT(writer, KIND_ROWS, int64_t, runs);
    return (int32_t)writer->kind_count++;
}

int32_t kind_of_class(Writer *writer, Class *cls)
{
    return cls->kind = add_kind(writer, cls, ADDRESS(cls->facts.type), NO_RECORD, 0);
}

static uint64_t text_hash(PyObject *text)
{
    return text && PyUnicode_CheckExact(text) ? (uint64_t)PyObject_Hash(text) : 0;
}

/* By name and not by address, so that code which is compiled again and again is of one kind. */
int32_t kind_of_code(Writer *writer, Class *cls, PyCodeObject *code, PyObject *globals, int runs)
{
    uint64_t names = text_hash(code->co_qualname) + 31 * text_hash(code->co_filename);
    uint64_t identity =
        (names + (uintptr_t)cls->facts.type + (uint64_t)(2 * runs + !globals)) << 1 | 1;
    int64_t namespace = namespace_record(writer, globals);
    int64_t *slot = map_slot(writer, &writer->kinds, identity);
    if (slot && !*slot)
        *slot = add_kind(writer, cls, (int64_t)identity, namespace, runs) + 1;
    return slot ? (int32_t)(*slot - 1) : 0;
}

/* ---- the details of single objects ---- */

static void put_detail(Writer *writer, int64_t address, int64_t detail)
{
    PUT(writer, DESCRIBED, int64_t, address);
    PUT(writer, DETAILS, int64_t, detail);
}

static void describe_text(Writer *writer, PyObject *object, PyObject *text)
{
    put_detail(writer, ADDRESS(object), start_record(writer));
    put_number(writer, PyUnicode_CHECK_INTERNED(text) ? 1 : 0);
    put_text(writer, text);
    put_byte(writer, END_OF_RECORD);
}

void describe_key(Writer *writer, PyObject *key, Py_ssize_t entries)
{
    if (PyUnicode_CheckExact(key) && (entries <= WIDEST_RECORD || PyUnicode_CHECK_INTERNED(key)) &&
        PyUnicode_KIND(key) && PyUnicode_GET_LENGTH(key) <= LONGEST_KEY &&
        mark(writer, &writer->spelled, key))
        describe_text(writer, key, key);
}

void describe_code(Writer *writer, int64_t address, PyCodeObject *code, PyObject *globals)
{
    int64_t record = record_of(writer, (PyObject *)code, write_code);
    put_detail(writer, address,
               (int64_t)((uint64_t)record << 32) | namespace_record(writer, globals));
}

int64_t describe_array(Writer *writer, PyTypeObject *scalar, int dimensions, Py_ssize_t *shape)
{
    int64_t record = start_record(writer);
    put_name(writer, scalar->tp_name, strlen(scalar->tp_name));
    for (int i = 0; i < dimensions; i++)
        put_number(writer, shape[i]);
    put_byte(writer, END_OF_RECORD);
    return record;
}

void describe(Writer *writer, Class *cls, PyObject *object)
{
    PyObject *inner = object;
    switch (cls->role) {
    case ROLE_CLASS:
        if ((cls = class_of(writer, (PyTypeObject *)object)))
            put_detail(writer, ADDRESS(object), cls->record);
        break;
    case ROLE_MODULE:
        put_detail(writer, ADDRESS(object), namespace_record(writer, existing_dict(object)));
        break;
    case ROLE_METHOD:
        inner = PyMethod_GET_FUNCTION(object);
        /* fall through */
    case ROLE_FUNCTION:
        if (PyFunction_Check(inner) && ((PyFunctionObject *)inner)->func_code)
            describe_code(writer, ADDRESS(object), (PyCodeObject *)PyFunction_GET_CODE(inner),
                          PyFunction_GET_GLOBALS(inner));
        break;
    case ROLE_WEAK_REFERENCE: /* the lowest bit says that its target is a class */
        if ((inner = ((PyWeakReference *)object)->wr_object) && inner != Py_None)
            put_detail(writer, ADDRESS(object), ADDRESS(inner) | (PyType_Check(inner) ? 1 : 0));
        break;
    case ROLE_CONTEXT_VARIABLE:
        if ((inner = ((PyContextVar *)object)->var_name))
            describe_text(writer, object, inner);
        break;
    case ROLE_BOOL:
        put_detail(writer, ADDRESS(object), object == Py_True);
        break;
    default:
        break;
    }
}
