/* Growable arrays and tables of addresses. They allocate no Python object, so using them never
 * starts a collection. */
#include "reader.h"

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

/* Return where `key` is in the directory of pages, or else the free place where it belongs. */
static size_t place_of(const Table *table, uintptr_t key)
{
    size_t mask = table->capacity - 1, place = (size_t)((uint64_t)key * 0x9E3779B97F4A7C15u >> 32);
    while (table->keys[place & mask] && table->keys[place & mask] != key)
        place++;
    return place & mask;
}

static int enlarge(Table *table)
{
    Table larger = *table;
    larger.capacity = table->capacity ? 4 * table->capacity : 64;
    larger.keys = calloc(larger.capacity, sizeof *larger.keys);
    larger.pages = calloc(larger.capacity, sizeof *larger.pages);
    int failed = !larger.keys || !larger.pages;
    for (size_t old = 0; old < table->capacity && !failed; old++) {
        if (table->keys[old]) {
            size_t place = place_of(&larger, table->keys[old]);
            larger.keys[place] = table->keys[old];
            larger.pages[place] = table->pages[old];
        }
    }
    Table *unused = failed ? &larger : table;
    free(unused->keys);
    free(unused->pages);
    if (failed)
        return no_memory();
    *table = larger;
    return 0;
}

int32_t *table_page(Table *table, uintptr_t key, int create)
{
    if (create && 2 * table->used >= table->capacity && enlarge(table) < 0)
        return NULL;
    if (!table->capacity)
        return NULL;
    size_t place = place_of(table, key);
    if (!table->keys[place]) {
        if (!create)
            return NULL;
        if (!(table->pages[place] = calloc((size_t)1 << PAGE_BITS, sizeof(int32_t)))) {
            no_memory();
            return NULL;
        }
        table->keys[place] = key;
        table->used++;
    }
    table->last_key = key;
    return table->last_page = table->pages[place];
}

void table_free(Table *table)
{
    for (size_t place = 0; place < table->capacity; place++)
        free(table->pages[place]);
    free(table->keys);
    free(table->pages);
    *table = (Table){0};
}
