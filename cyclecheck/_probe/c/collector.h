/* What collector.c, phases.c and tally.c share. The state is the process's. */
#include "garbage.h"

#ifdef Py_GIL_DISABLED
#define HAS_GENERATIONS 0
#else
#define HAS_GENERATIONS 1
#endif
#define OLDEST 2

/* ---- phases.c: when each object was made ---- */

extern Py_ssize_t freezes; /* how often gc.freeze() was noticed */

int phases_start(void);
void phases_stop(void);
int phases_mark(int phase);
/* Return what a collection of `generation` is about to look at. */
PyObject *phases_collecting(int generation, int promotes_to);
/* Say whether the collection that is ending has left generation 0 alone. */
int phases_were_passed_over(void);
void phases_collected(void);
/* Return the objects made in phase `since` or later. */
PyObject *phases_new_objects(int since, int is_collecting);
int phase_of(PyObject *object);
/* Return a cycle's newest phase, and say whether all its phases are odd. */
int phases_of_cycle(Graph *graph, const Cycle *cycle, int *all_odd);

/* ---- tally.c: count cycles, and hold those that Python has yet to name ---- */

typedef enum {
    HOLD_NEW_SHAPES,
    HOLD_ALL_IF_NAMING, /* all, if anything waits for a name */
    HOLD_ALL,
} Holding;

extern PyObject *batches; /* a list of (the objects that we hold, their cycles) */
extern Py_ssize_t named;  /* Python is done with this many of them */
extern int wanted_since;  /* cycles of older objects are not counted */

int tally_start(void);
void tally_stop(void);
/* Count the cycles in the list `objects`, leaving out the objects in `counted`, and add the
 * garbage to `counted`. Unless `all_dead`, the garbage has to be found first. */
int tally_garbage(PyObject *objects, int all_dead, Holding holding, Table *counted);
/* Take the batches that are named out of `batches`, and return them. */
PyObject *tally_take_named(void);
void tally_set_named(Py_ssize_t count);
PyObject *tally_take_repeats(void);
