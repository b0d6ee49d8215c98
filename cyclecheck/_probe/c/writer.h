/* The writer of a Reading. ../../_heap/format.py describes what it writes, and has the same
 * constants. sink.c has the columns, records.c the names, walk.c the objects, and writer.c the
 * type that Python calls.
 *
 * No function here raises. The first failure is noted in `error`, and later work is skipped.
 */
#include "probe.h"

enum {
    ADDRESSES,
    KINDS,
    SIZES,
    COUNTS,
    STATES,
    DEGREES, /* The columns up to here have an entry for each object. */
    TARGETS,
    LABELS, /* These two have an entry for each reference. */
    KIND_ROWS,
    DESCRIBED,
    DETAILS,
    STACKS,
    MEASURES,
    RECORDS,
    NOTES,
    COLUMN_COUNT,
    END_OF_READING = 255,
};

enum { UNTRACKED, TRACKED, FROZEN };

enum { LINE, OWNING_ARRAY, ARRAY_VIEW, GAUGE };
#define MOST_GAUGES 31

enum {
    INTERNAL,
    KEY,
    VALUE,
    ITEM,
    CLASS,
    DICT,
    SUPPLIED,
    FUNCTION,
    LOCALS,
    FRAME_OBJECT,
    FIELD = 16,
    VARIABLE = 0x4000,
    NOT_COUNTED = 0x8000,
};

typedef enum {
    ROLE_OTHER,
    ROLE_DICT,
    ROLE_LIST,
    ROLE_TUPLE,
    ROLE_DEQUE,
    ROLE_SET,
    ROLE_FROZENSET,
    ROLE_CLASS,
    ROLE_MODULE,
    ROLE_FUNCTION,
    ROLE_METHOD,
    ROLE_FRAME,
    ROLE_GENERATOR,
    ROLE_WEAK_REFERENCE,
    ROLE_CONTEXT_VARIABLE,
    ROLE_BOOL,
} Role;

#define CHUNK 65536
#define TOO_LARGE (-1) /* an error beside those of errno */

typedef struct {
    size_t used;
    int64_t flushed;  /* the bytes before those in `chunk` */
    PyObject *buffer; /* a bytearray that has them, unless they go to a file */
    uint64_t header[2];
    char chunk[CHUNK];
} Column;

/* A value for each key but 0. Start from {0}. */
typedef struct {
    struct Entry {
        uint64_t key;
        int64_t value;
    } *entries;
    size_t used, capacity;
} Map;

/* A bit for each address, in pages. Start from {0}. */
typedef struct {
    Map pages;
    struct {
        uint64_t key, *bits;
    } recent[256];
} Marks;

#define MARKS_PAGE_BITS 14

/* How to write the instances of one class. */
typedef struct {
    TypeFacts facts;
    Role role;
    int32_t kind;    /* -1 until there is an instance */
    int64_t record;  /* -1 while it is being written */
    int is_special;  /* its instances are handed back */
    int is_leaf;     /* they have no references */
    int is_array;    /* they are NumPy's, and the Reading is a watcher's */
    uint32_t gauges; /* a bit for each one that applies */
    Py_ssize_t size; /* of each, or 0 if they differ */
    int field_count;
    struct Field {
        Py_ssize_t offset;
        PyGetSetDef *getter; /* if there is no offset */
    } *fields;
} Class;

/* Which of the objects that a reference leads to are written, and how. */
typedef enum { FOLLOW_UNTRACKED, FOLLOW_ALL, FOLLOW_NONE } Following;

typedef struct {
    PyObject_HEAD PyObject *settings; /* the tuples `special`, `trusted` and `getters` */
    PyObject *watching;               /* for a watcher's Reading, the tuple that `WATCHING` reads */
    PyObject *handles;
    int descriptor, error;
    int64_t most, objects, references, chunks, kind_count, handle_count;
    Column *columns;
    Marks seen, spelled;

    /* The rest lasts for one call, since a class may die between two. */
    Map classes, kinds, records;
    Class *recent[256];
    Numbers handed_back, described; /* the special objects; the classes and the code */
    Py_ssize_t held[2];             /* how many of each we have a reference to */
    Following following;
    int is_atomic; /* the reference counts are those of the program alone */
    int has_stacks;
    Numbers waiting, slots;
    Py_ssize_t cursor, room, depth;
    int32_t degree, other_label, overflowed;
} Writer;

enum { SPECIAL, TRUSTED, GETTERS };
#define SETTING(writer, which) PyTuple_GET_ITEM((writer)->settings, which)

enum { PATH, GAUGES, ARRAY_TYPE, HELD };
#define WATCHING(writer, which) PyTuple_GET_ITEM((writer)->watching, which)

static inline void fail(Writer *writer, int error)
{
    writer->error = writer->error ? writer->error : error;
}

/* ---- sink.c ---- */

void flush_column(Writer *writer, int column);
void put_bytes(Writer *writer, int column, const char *bytes, size_t length);

#define PUT(writer, column, kind, value)                                                           \
    do {                                                                                           \
        kind value_ = (kind)(value);                                                               \
        Column *column_ = &(writer)->columns[column];                                              \
        if (column_->used + sizeof value_ > CHUNK)                                                 \
            flush_column(writer, column);                                                          \
        memcpy(column_->chunk + column_->used, &value_, sizeof value_);                            \
        column_->used += sizeof value_;                                                            \
    } while (0)

/* The columns of objects fill in step, and so do those of references. Writing them is most of the
 * work, so one count serves each group, and one test says when to flush it. */
#define BATCH_LENGTH (CHUNK / 8)
#define BATCH(writer, column, kind) ((kind *)(void *)(writer)->columns[column].chunk)
void flush_batch(Writer *writer, int first_column, int last_column, size_t length);

void write_end(Writer *writer);

/* A watcher's file is open only during a call, in which the program cannot close or reuse it. */
void open_file(Writer *writer);
void close_file(Writer *writer);

void push(Writer *writer, Numbers *numbers, int64_t value);

/* Return the place of a key's value, which is 0 at first, until the next key is added. */
int64_t *map_slot(Writer *writer, Map *map, uint64_t key);
void map_free(Map *map, void (*free_value)(void *));

uint64_t *marks_page(Writer *writer, Marks *marks, uint64_t key);

/* Return the word that has an object's mark, and in `bit` its mask. */
static inline uint64_t *mark_of(Writer *writer, Marks *marks, const void *object, uint64_t *bit)
{
    uint64_t grain = (uintptr_t)object >> GRAIN_BITS, key = (grain >> MARKS_PAGE_BITS) + 1;
    uint64_t *bits = marks->recent[key & 255].key == key ? marks->recent[key & 255].bits
                                                         : marks_page(writer, marks, key);
    *bit = (uint64_t)1 << (grain & 63);
    return bits + ((grain & ((1 << MARKS_PAGE_BITS) - 1)) >> 6);
}

/* Mark an object, and say whether it had no mark. */
static inline int mark(Writer *writer, Marks *marks, const void *object)
{
    uint64_t bit, *word = mark_of(writer, marks, object, &bit), before = *word;
    *word |= bit;
    return !(before & bit);
}

/* ---- records.c ---- */

Class *learn_class(Writer *writer, PyTypeObject *type);

/* Return NULL after a failure. */
static inline Class *class_of(Writer *writer, PyTypeObject *type)
{
    Class **recent = &writer->recent[(uint64_t)(uintptr_t)type * 0x9E3779B97F4A7C15u >> 56];
    if (*recent && (*recent)->facts.type == type)
        return *recent;
    return *recent = learn_class(writer, type);
}

void free_class(void *cls);
int32_t kind_of_class(Writer *writer, Class *cls);
int32_t kind_of_code(Writer *writer, Class *cls, PyCodeObject *code, PyObject *globals, int runs);
void describe(Writer *writer, Class *cls, PyObject *object);
void describe_code(Writer *writer, int64_t address, PyCodeObject *code, PyObject *globals);
void describe_key(Writer *writer, PyObject *key, Py_ssize_t entries);
int64_t describe_array(Writer *writer, PyTypeObject *scalar, int dimensions, Py_ssize_t *shape);

/* ---- measures.c ---- */

extern const Py_ssize_t array_base_offset;
void put_measure(Writer *writer, int64_t address, int what, int64_t value);
void learn_measures(Writer *writer, Class *cls);
void measure(Writer *writer, Class *cls, PyObject *object);
int traverse_array(PyObject *object, visitproc visit, void *argument);

/* ---- walk.c ---- */

int prepare_walk(void);
void write_gc_lists(Writer *writer);
void write_reachable(Writer *writer, PyObject *object);
void write_stacks(Writer *writer);
void write_listed(Writer *writer, PyObject *list);
void write_stand_in(Writer *writer, PyTypeObject *type, int64_t address, int64_t size);
