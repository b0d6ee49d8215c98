/* Growable arrays and tables of addresses. They grow without making a Python object, so using
 * them never starts a collection. */
#include "probe.h"

static int no_memory(void)
{
    PyErr_NoMemory();
    return -1;
}

int numbers_reserve(Numbers *numbers, Py_ssize_t capacity)
{
    if (capacity <= numbers->capacity)
        return 0;
    if ((size_t)capacity > SIZE_MAX / sizeof(int64_t))
        return no_memory();
    int64_t *larger = realloc(numbers->at, (size_t)capacity * sizeof(int64_t));
    if (!larger)
        return no_memory();
    numbers->at = larger;
    numbers->capacity = capacity;
    return 0;
}

int numbers_fill(Numbers *numbers, Py_ssize_t length, int64_t value)
{
    if (numbers_reserve(numbers, length) < 0)
        return -1;
    for (Py_ssize_t i = 0; i < length; i++)
        numbers->at[i] = value;
    numbers->length = length;
    return 0;
}

void numbers_free(Numbers *numbers)
{
    free(numbers->at);
    *numbers = (Numbers){0};
}

PyObject *numbers_to_list(Numbers *owned, int failed)
{
    PyObject *list = failed ? NULL : PyList_New(owned->length);
    for (Py_ssize_t i = 0; i < owned->length; i++) {
        if (list)
            PyList_SET_ITEM(list, i, OBJECT(owned->at[i]));
        else
            Py_DECREF(OBJECT(owned->at[i]));
    }
    numbers_free(owned);
    return list;
}

/* Return the entry for `key` in the directory of pages, or else the free one where it belongs.
 * Four neighbouring pages share a line of the processor's cache. */
static struct Page *entry_for(const Table *table, uintptr_t key)
{
    size_t mask = table->capacity - 1;
    size_t place = (size_t)((uint64_t)(key >> 2) * 0x9E3779B97F4A7C15u >> 32) << 2 | (key & 3);
    while (table->pages[place & mask].key && table->pages[place & mask].key != key)
        place += 5; /* odd, so it comes by every entry */
    return &table->pages[place & mask];
}

static int enlarge(Table *table)
{
    Table larger = *table;
    larger.capacity = table->capacity ? 4 * table->capacity : 256;
    if (!(larger.pages = calloc(larger.capacity, sizeof *larger.pages)))
        return no_memory();
    for (size_t old = 0; old < table->capacity; old++)
        if (table->pages[old].key)
            *entry_for(&larger, table->pages[old].key) = table->pages[old];
    free(table->pages);
    *table = larger;
    return 0;
}

int32_t *table_page(Table *table, uintptr_t key, int create)
{
    if (create && 2 * table->used >= table->capacity && enlarge(table) < 0)
        return NULL;
    struct Page *page = table->capacity ? entry_for(table, key) : NULL;
    if (create && !page->key) {
        if (!(page->numbers = calloc((size_t)1 << PAGE_BITS, sizeof(int32_t)))) {
            no_memory();
            return NULL;
        }
        page->key = key;
        table->used++;
    }
    if (!page || !page->key)
        return NULL;
    table->last_key = key;
    return table->last_page = page->numbers;
}

void table_free(Table *table)
{
    for (size_t place = 0; place < table->capacity; place++)
        if (table->pages[place].key)
            free(table->pages[place].numbers);
    free(table->pages);
    *table = (Table){0};
}
