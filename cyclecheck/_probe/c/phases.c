/* When each object was made.
 *
 * Python cuts time into numbered phases, at the start of a check and at each end of an import. No
 * collection is needed for that. The youngest generation lists its objects in the order in which
 * they were made, so a marker object in it shows where a phase begins. Before a collection moves
 * them on, their phases are written down by address. Every tracked object passes through here, so
 * an address that is used again gets its new phase.
 *
 * Free-threaded Python has no such list. There the end of a phase marks the objects whose address
 * cannot be used again before a collection: garbage, and those that only the collector frees.
 */
#include "collector.h"

Py_ssize_t freezes;
static Table phases;    /* the phase plus one */
static Numbers markers; /* the address of each marker, and the phase that it ends */
static int current_phase;
static int promoted_in[3]; /* by generation: the last phase in which objects moved there */
static PyObject *canary;   /* always in generation 0, unless gc.freeze() took it */

static void make_young(PyObject *object)
{
    PyObject_GC_UnTrack(object);
    PyObject_GC_Track(object);
}

/* Drop the markers in the first `length` places. */
static void drop_markers(Py_ssize_t length)
{
    for (Py_ssize_t i = 0; i < length; i += 2)
        Py_DECREF(OBJECT(markers.at[i]));
    markers.length -= length;
    if (markers.length)
        memmove(markers.at, markers.at + length, (size_t)markers.length * sizeof *markers.at);
}

int phases_start(void) { return canary || (canary = PyList_New(0)) ? 0 : -1; }

void phases_stop(void)
{
    promoted_in[1] = promoted_in[2] = current_phase = 0;
    drop_markers(markers.length);
    table_free(&phases);
    Py_CLEAR(canary);
}

int phase_of(PyObject *object)
{
    int32_t stored = table_get(&phases, object);
    return stored ? stored - 1 : 0;
}

static int mark_survivor(PyObject *object)
{
    int32_t *slot = table_slot(&phases, object);
    if (slot && !*slot)
        *slot = current_phase + 1;
    return slot ? 0 : -1;
}

static int mark_what_awaits_the_collector(void)
{
    PyObject *objects = tracked_objects(-1);
    if (!objects)
        return -1;
    Types types = {0};
    Numbers garbage = {0};
    stop_world();
    int status = find_garbage(&types, objects, NULL, &garbage);
    start_world();
    for (Py_ssize_t i = 0; i < garbage.length && status == 0; i++)
        status = mark_survivor(OBJECT(garbage.at[i]));
    for (Py_ssize_t i = 0; i < PyList_Size(objects) && status == 0; i++)
        if (reference_count(PyList_GetItem(objects, i)) == UNCOUNTED)
            status = mark_survivor(PyList_GetItem(objects, i));
    numbers_free(&garbage);
    Py_DECREF(objects);
    return status;
}

int phases_mark(int phase)
{
    if (HAS_GENERATIONS) {
        PyObject *marker;
        if (numbers_reserve(&markers, markers.length + 2) < 0 || !(marker = PyList_New(0)))
            return -1;
        markers.at[markers.length++] = ADDRESS(marker);
        markers.at[markers.length++] = current_phase;
    } else if (mark_what_awaits_the_collector() < 0) {
        return -1;
    }
    current_phase = phase;
    return 0;
}

/* Return generation 0, with its phases written down. */
static PyObject *youngest(int expects_canary)
{
    PyObject *objects = tracked_objects(HAS_GENERATIONS ? 0 : -1);
    if (!objects)
        return NULL;
    int phase = current_phase;
    Py_ssize_t unseen = markers.length;
    for (Py_ssize_t i = PyList_Size(objects) - 1; i >= 0; i--) {
        PyObject *object = PyList_GetItem(objects, i);
        if (unseen && object == OBJECT(markers.at[unseen - 2])) {
            phase = (int)markers.at[unseen - 1];
            unseen -= 2;
        }
        expects_canary &= object != canary;
        if (HAS_GENERATIONS && current_phase) { /* until there is a phase, all are 0 */
            int32_t *slot = table_slot(&phases, object);
            if (!slot) {
                Py_DECREF(objects);
                return NULL;
            }
            *slot = phase + 1;
        }
    }
    drop_markers(unseen); /* they have left generation 0 */
    if (expects_canary && canary) {
        freezes++;
        if (!HAS_GENERATIONS) { /* a frozen object stays so there */
            Py_CLEAR(canary);
            phases_start();
        }
        phases_collected();
    }
    return objects;
}

/* Put `younger` and generation `older` in one list. Takes over the reference to `younger`. */
static PyObject *with_generation(PyObject *younger, int older)
{
    PyObject *objects = younger ? tracked_objects(older) : NULL;
    if (objects && PyList_SetSlice(objects, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, younger) < 0)
        Py_CLEAR(objects);
    Py_XDECREF(younger);
    return objects;
}

PyObject *phases_collecting(int generation, int promotes_to)
{
    PyObject *objects = youngest(1);
    promoted_in[promotes_to] = current_phase;
    for (int older = 1; HAS_GENERATIONS && older <= generation; older++)
        objects = with_generation(objects, older);
    return objects;
}

int phases_were_passed_over(void)
{
    PyObject *objects = HAS_GENERATIONS && canary ? tracked_objects(0) : NULL;
    int found = 0;
    for (Py_ssize_t i = 0; objects && i < PyList_Size(objects); i++)
        found |= PyList_GetItem(objects, i) == canary;
    Py_XDECREF(objects);
    return found;
}

void phases_collected(void)
{
    if (canary && HAS_GENERATIONS)
        make_young(canary);
}

PyObject *phases_new_objects(int since, int is_collecting)
{
    PyObject *objects = youngest(!is_collecting), *found;
    for (int older = 1; HAS_GENERATIONS && older <= OLDEST; older++)
        if (promoted_in[older] >= since)
            objects = with_generation(objects, older);
    if (!objects)
        return NULL;
    found = PyList_New(0);
    for (Py_ssize_t i = 0; found && (HAS_GENERATIONS || !since) && i < PyList_Size(objects); i++) {
        PyObject *object = PyList_GetItem(objects, i);
        if (phase_of(object) >= since && object != canary && PyList_Append(found, object) < 0)
            Py_CLEAR(found);
    }
    Py_DECREF(objects);
    return found;
}

int phases_of_cycle(Graph *graph, const Cycle *cycle, int *all_odd)
{
    int newest = -1;
    *all_odd = 1;
    for (Py_ssize_t place = cycle->first; place < cycle->end; place++) {
        int32_t *slot = table_find(&phases, OBJECT_AT(graph, place), 0), stored = slot ? *slot : 0;
        if (slot && !HAS_GENERATIONS)
            *slot = 0; /* its address is about to be free */
        if (place < cycle->first + cycle->members && (stored || HAS_GENERATIONS)) {
            int phase = stored ? stored - 1 : 0;
            newest = phase > newest ? phase : newest;
            *all_odd &= phase & 1;
        }
    }
    if (newest < 0)
        *all_odd = (newest = current_phase) & 1;
    return newest;
}
