/* A whole step of a compiled model as one call from Python: `step(*inputs, bit_generator)`.
 *
 * It checks the arrays, makes those of the results, runs the model, draws the noise from NumPy's own
 * generator, and packs the results. For a small model, Python would take ten times as long over
 * that as the model does.
 *
 * It includes no header of Python's or NumPy's, since a user's machine may lack them. It needs only
 * a dozen functions of their stable interfaces, whose addresses `runtime.py` puts in `api`, and the
 * first fields of an array and a dtype. `calls.py` has the twins of `Slot` and `Call`.
 */
#include <stdlib.h>

#define MOST_AXES 16                      /* a layer has no more */
#define CACHE_LINE 16                     /* in floats */
#define STACK_FLOATS 7168                 /* enough for a small model, which `malloc` would slow */
#define IS_PLAIN_MEMORY (0x0001 | 0x0100) /* NumPy's C_CONTIGUOUS and ALIGNED */
#define FASTCALL 0x0080

typedef struct Object Object;

typedef struct {
  char head[OBJECT_SIZE];
  Object *scalar_type;
  char kind, letter, byte_order;
} DType;

typedef struct {
  char counts[OBJECT_SIZE - sizeof(Object *)];
  Object *type;
  float *data;
  int rank;
  intptr_t *shape, *strides;
  Object *base, *dtype;
  int flags;
} Array;

struct {
  Object *none, *ndarray, *float32, *capsule_text;
  void (*incref)(Object *), (*decref)(Object *);
  Object *(*no_memory)(void);
  Object *(*get_attr)(Object *, Object *);
  void *(*capsule_pointer)(Object *, const char *);
  void *(*long_pointer)(Object *);
  Object *(*new_tuple)(intptr_t);
  Object *(*tuple_item)(Object *, intptr_t);
  int (*set_tuple_item)(Object *, intptr_t, Object *);
  Object *(*new_dict)(void);
  int (*set_dict_item)(Object *, Object *, Object *);
  Object *(*new_array)(Object *, Object *, int, const intptr_t *, void *, void *, int, Object *);
  Object *(*cast_array)(Object *, Object *, int);
  Object *(*array_or_scalar)(Object *);
  void (*fill_normal)(void *, intptr_t, float *), (*fill_uniform)(void *, intptr_t, float *);
  double (*gumbel)(void *, double, double);
} api;

enum { NO_NOISE, NORMAL, UNIFORM, GUMBEL };

/* An array that the model's code reads or writes. The inputs come first. */
typedef struct {
  intptr_t size, rank, shape[MOST_AXES]; /* those of one row */
  intptr_t noise;
  intptr_t group; /* its place among the results, or -1 if it is none */
  Object *key;    /* its key there, if that is a dict */
  Object *dtype;
} Slot;

/* `run` or `sample`, on `n` rows from the row `first`. It gives 1 if a check fails. */
typedef int Stage(void *multiply, intptr_t first, intptr_t n, float *scratch, const float *params,
                  float *const *slots);

typedef struct {
  Stage *run, *sample;
  const int *is_loaded; /* whether those two are still there */
  const float *params;
  intptr_t params_stride; /* 0, unless each row has its own */
  intptr_t block_rows, scratch_size;
  intptr_t has_batch_axis, fewest_rows, most_rows;
  intptr_t input_count, slot_count, group_count;
  const Slot *slots;
} Call;

/* An array that was unpickled, as one from another process is, has its own copy of the dtype. */
static int is_float32(const Object *dtype) {
  const DType *const found = (const DType *)dtype, *const wanted = (const DType *)api.float32;
  if (found == wanted) return 1;
  return found->scalar_type == wanted->scalar_type && found->byte_order == wanted->byte_order;
}

/* How many rows an input has; or -1 if it is not a plain float32 array of the slot's shape. */
static intptr_t rows_of(const Call *call, const Slot *slot, const Array *array) {
  if (array->type != api.ndarray || !is_float32(array->dtype)) return -1;
  if ((array->flags & IS_PLAIN_MEMORY) != IS_PLAIN_MEMORY) return -1;
  if (array->rank != call->has_batch_axis + slot->rank) return -1;
  for (intptr_t axis = 0; axis < slot->rank; axis++)
    if (array->shape[call->has_batch_axis + axis] != slot->shape[axis]) return -1;
  return call->has_batch_axis ? array->shape[0] : 1;
}

static Object *new_result(const Call *call, const Slot *slot, intptr_t rows) {
  intptr_t shape[1 + MOST_AXES];
  shape[0] = rows;
  for (intptr_t axis = 0; axis < slot->rank; axis++) shape[1 + axis] = slot->shape[axis];
  api.incref(api.float32);
  return api.new_array(api.ndarray, api.float32, (int)(call->has_batch_axis + slot->rank),
                       shape + !call->has_batch_axis, NULL, NULL, 0, NULL);
}

/* Takes a block of rows through all layers while they are in cache, and then the next block. */
static int in_blocks(const Call *call, Stage *stage, intptr_t rows, float *scratch, float **data) {
  for (intptr_t first = 0; first < rows; first += call->block_rows) {
    const intptr_t n = rows - first < call->block_rows ? rows - first : call->block_rows;
    const float *const params = call->params + first * call->params_stride;
    if (stage((void *)multiply, first, n, scratch, params, data)) return 1;
  }
  return 0;
}

/* Fills the slots of noise, with the numbers that NumPy's backend would draw. */
static void draw(const Call *call, void *generator, intptr_t rows, float **data) {
  for (intptr_t i = call->input_count; i < call->slot_count; i++) {
    const intptr_t noise = call->slots[i].noise, count = rows * call->slots[i].size;
    if (noise == NORMAL) api.fill_normal(generator, count, data[i]);
    if (noise == UNIFORM) api.fill_uniform(generator, count, data[i]);
    if (noise == GUMBEL)
      for (intptr_t k = 0; k < count; k++) data[i][k] = (float)api.gumbel(generator, 0.0, 1.0);
  }
}

/* Fills the results. It gives 0, 1 if a check fails, or -1 for want of memory.
 *
 * `run` takes a deterministic step and makes every check. `sample` then overwrites what depends on
 * noise. So a step that fails leaves the generator where it was. A slot that is no result gets
 * memory only for `sample`'s sake, and `run` skips one that has none.
 */
static int compute(const Call *call, void *generator, intptr_t rows, float **data) {
  intptr_t size = CACHE_LINE + call->scratch_size;
  for (intptr_t i = 0; generator && i < call->slot_count; i++)
    if (!data[i]) size += rows * call->slots[i].size;
  float on_stack[STACK_FLOATS];
  float *const memory = size <= STACK_FLOATS ? on_stack : (float *)malloc(size * sizeof(float));
  if (!memory) return -1;
  float *const scratch = memory + -((uintptr_t)memory / sizeof(float)) % CACHE_LINE;
  float *unused = scratch + call->scratch_size;
  for (intptr_t i = 0; generator && i < call->slot_count; i++)
    if (!data[i]) data[i] = unused, unused += rows * call->slots[i].size;

  const int failed = in_blocks(call, call->run, rows, scratch, data);
  if (!failed && generator) {
    draw(call, generator, rows, data);
    in_blocks(call, call->sample, rows, scratch, data);
  }
  if (memory != on_stack) free(memory);
  return failed;
}

/* A result in its own dtype. A lone integer becomes a scalar, as in NumPy. */
static Object *finished(const Slot *slot, Object *floats) {
  if (slot->dtype == api.float32) return api.incref(floats), floats;
  api.incref(slot->dtype);
  return api.array_or_scalar(api.cast_array(floats, slot->dtype, 0));
}

/* Puts a result in its group: as that group, or under its key. It gives 0, or else -1. */
static int add_to_group(const Slot *slot, Object *floats, Object **group) {
  Object *const result = finished(slot, floats);
  if (!result) return -1;
  if (!slot->key) return *group = result, 0;
  if (!*group) *group = api.new_dict();
  const int failed = *group ? api.set_dict_item(*group, slot->key, result) : -1;
  api.decref(result);
  return failed;
}

/* The one group of results, or a tuple of the groups. A group with no result is an empty dict. */
static Object *packed(const Call *call, Object *const *arrays) {
  Object *groups[call->group_count];
  int failed = 0;
  for (intptr_t g = 0; g < call->group_count; g++) groups[g] = NULL;
  for (intptr_t i = call->input_count; i < call->slot_count && !failed; i++)
    if (arrays[i]) failed = add_to_group(&call->slots[i], arrays[i], &groups[call->slots[i].group]);
  for (intptr_t g = 0; g < call->group_count && !failed; g++)
    failed = !groups[g] && !(groups[g] = api.new_dict());
  if (!failed && call->group_count == 1) return groups[0];

  Object *const tuple = failed ? NULL : api.new_tuple(call->group_count);
  for (intptr_t g = 0; g < call->group_count; g++)
    if (tuple) api.set_tuple_item(tuple, g, groups[g]);
    else api.decref(groups[g]);
  return tuple;
}

static Object *declined(void) { return api.incref(api.none), api.none; }

/* It gives None, having changed nothing, if NumPy is to take the step instead: for an input of
 * another form, for a batch on which NumPy is faster, and where NumPy will raise.
 *
 * `self` is a tuple: the address of the `Call`, and then all that this points to.
 */
static Object *step(Object *self, Object *const *args, intptr_t arg_count) {
  const Call *const call = (const Call *)api.long_pointer(api.tuple_item(self, 0));
  if (arg_count != call->input_count + 1 || !*call->is_loaded) return declined();
  float *data[call->slot_count];
  Object *arrays[call->slot_count];

  const intptr_t rows = rows_of(call, call->slots, (const Array *)args[0]);
  if (rows < call->fewest_rows || rows > call->most_rows) return declined();
  for (intptr_t i = 0; i < call->input_count; i++) {
    if (i && rows_of(call, &call->slots[i], (const Array *)args[i]) != rows) return declined();
    data[i] = ((const Array *)args[i])->data;
  }

  void *generator = NULL;
  if (args[call->input_count] != api.none) {
    Object *const capsule = api.get_attr(args[call->input_count], api.capsule_text);
    generator = capsule ? api.capsule_pointer(capsule, "BitGenerator") : NULL;
    api.decref(capsule);
    if (!generator) return NULL;
  }

  int outcome = 0;
  for (intptr_t i = call->input_count; i < call->slot_count; i++) {
    const int is_wanted = call->slots[i].group >= 0 && !outcome;
    arrays[i] = is_wanted ? new_result(call, &call->slots[i], rows) : NULL;
    data[i] = arrays[i] ? ((Array *)arrays[i])->data : NULL;
    if (is_wanted && !arrays[i]) outcome = -1;
  }
  if (!outcome) outcome = compute(call, generator, rows, data);
  Object *const result = outcome < 0 ? api.no_memory() : outcome ? declined() : packed(call, arrays);
  for (intptr_t i = call->input_count; i < call->slot_count; i++) api.decref(arrays[i]);
  return result;
}

/* Python's `PyMethodDef`. */
struct {
  const char *name;
  Object *(*function)(Object *, Object *const *, intptr_t);
  int flags;
  const char *doc;
} step_method = {"step", step, FASTCALL, NULL};
