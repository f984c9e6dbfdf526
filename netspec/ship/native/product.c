/* The matrix product that every compiled model calls, for dense layers and convolutions alike.
 *
 * The idea is to keep a tile of the result in vector registers for the whole sum: up to six rows by
 * four vectors. Each weight that is loaded then serves six rows, and each entry of x four vectors.
 *
 * The weights are read where they lie, in the model's own vector, so new values count at once. A row
 * of them need not fill its last vector. So this reads, and writes, up to LANES - 1 floats past the
 * end of the weights, the bias and the result, and the caller leaves room for that.
 */
#include <stdint.h>
#include <string.h>

#if !defined(__GNUC__) || defined(NETSPEC_NO_VECTORS)
#define LANES 1
#elif defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

#if LANES > 1
typedef float Vector __attribute__((vector_size(4 * LANES)));
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#else
typedef float Vector;
#define INLINE static inline
#define UNROLLED
#endif

/* A tile's sums, one row of its weights, and an entry of x must fit in the 32 or 16 registers. */
#define TILE_ROWS 6
#if LANES == 16 || defined(__aarch64__)
#define TILE_VECTORS 4
#define ROW_VECTORS 16 /* for a single row, which has registers to spare */
#else
#define TILE_VECTORS 2
#define ROW_VECTORS 8
#endif

/* A multiply-add takes four cycles, and two start in each. So eight sums keep the processor busy. */
#define BUSY_SUMS 8

typedef struct {
  intptr_t length, stride;
} Axis;

/* What `products.py` says of one product. Strides count floats.
 *
 * The result has a row for each position along the batch and the two `places`, which are an image's
 * height and width. Its sum runs over x's entries along `runs` and then `run`, which are a window's
 * height and its width times the channels. The weights have a row for each of those entries.
 */
typedef struct {
  intptr_t batch_stride;
  Axis places[2], runs, run;
  intptr_t weights_stride, columns;
} Product;

INLINE Vector load(const float *from) {
  Vector vector;
  memcpy(&vector, from, sizeof vector);
  return vector;
}

/* sums += one entry of each row of x, times one row of weights. */
INLINE void add_term(int rows, int vectors, Vector sums[][ROW_VECTORS], const float *const *x,
                     intptr_t entry, const float *weights) {
  Vector w[ROW_VECTORS];
  UNROLLED for (int v = 0; v < vectors; v++) w[v] = load(weights + v * LANES);
  UNROLLED for (int r = 0; r < rows; r++)
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += x[r][entry] * w[v];
}

/* One tile of the result. `rows` and `vectors` are constants, so its sums can be registers.
 *
 * A small tile has too few sums to keep the processor busy. It takes several copies of them, which
 * share the terms in turn.
 */
INLINE void tile(int rows, int vectors, const Product *p, const float *const *x,
                 const float *weights, const float *bias, float *result) {
  const int copies = rows * vectors <= BUSY_SUMS / 4 ? 4 : rows * vectors <= BUSY_SUMS / 2 ? 2 : 1;
  const intptr_t length = p->run.length, stride = p->run.stride, down = p->weights_stride;
  const Vector zeros = {0};
  Vector sums[4][TILE_ROWS][ROW_VECTORS];
  UNROLLED for (int c = 0; c < copies; c++)
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vectors; v++)
        sums[c][r][v] = bias && !c ? load(bias + v * LANES) : zeros;

  for (intptr_t run = 0; run < p->runs.length; run++) {
    intptr_t entry = run * p->runs.stride, left = length;
    for (; left >= copies; left -= copies)
      UNROLLED for (int c = 0; c < copies; c++, entry += stride, weights += down)
        add_term(rows, vectors, sums[c], x, entry, weights);
    for (; copies > 1 && left; left--, entry += stride, weights += down)
      add_term(rows, vectors, sums[0], x, entry, weights);
  }

  const intptr_t columns = p->columns;
  UNROLLED for (int r = 0; r < rows; r++)
    UNROLLED for (int v = 0; v < vectors; v++) {
      Vector total = sums[0][r][v];
      UNROLLED for (int c = 1; c < copies; c++) total += sums[c][r][v];
      memcpy(result + r * columns + v * LANES, &total, sizeof total);
    }
}

typedef void Tile(const Product *, const float *const *, const float *, const float *, float *);

#define DEFINE(rows, vectors)                                                                 \
  static void tile_##rows##_##vectors(const Product *p, const float *const *x,                \
                                      const float *weights, const float *bias, float *result) { \
    tile(rows, vectors, p, x, weights, bias, result);                                         \
  }
#define NAME(rows, vectors) tile_##rows##_##vectors,
#define EACH_HEIGHT(F, vectors) \
  F(1, vectors) F(2, vectors) F(3, vectors) F(4, vectors) F(5, vectors) F(6, vectors)
#if TILE_VECTORS == 4
#define EACH_TILE(F) EACH_HEIGHT(F, 1) EACH_HEIGHT(F, 2) EACH_HEIGHT(F, 3) EACH_HEIGHT(F, 4)
#else
#define EACH_TILE(F) EACH_HEIGHT(F, 1) EACH_HEIGHT(F, 2)
#endif

EACH_TILE(DEFINE)
DEFINE(1, 8)
DEFINE(1, ROW_VECTORS)
static Tile *const TILES[] = {EACH_TILE(NAME)};

/* Some neighbouring columns, `vectors` wide, of all `count` rows of the result. */
static void panel(const Product *p, intptr_t count, intptr_t vectors, const float *x,
                  const float *weights, const float *bias, float *result) {
  const Axis down = p->places[0], across = p->places[1];
  intptr_t i = 0, j = 0;
  while (count) {
    /* The last two tiles share their rows evenly, since a low one wastes its loads. */
    const intptr_t rows = count >= 2 * TILE_ROWS ? TILE_ROWS : count > TILE_ROWS ? count / 2 : count;
    const float *starts[TILE_ROWS];
    for (intptr_t r = 0; r < rows; r++) {
      starts[r] = x + i * down.stride + j * across.stride;
      if (++j == across.length) j = 0, i++;
      if (i == down.length) i = 0, x += p->batch_stride;
    }
    Tile *compute = vectors == 8 ? tile_1_8 : tile_1_ROW_VECTORS;
    if (vectors <= TILE_VECTORS) compute = TILES[(vectors - 1) * TILE_ROWS + rows - 1];
    compute(p, starts, weights, bias, result);
    result += rows * p->columns;
    count -= rows;
  }
}

/* result = x weights + bias, for a batch of `n` rows. `bias` may be NULL.
 *
 * A row's last vector may spill into the start of the next row. So the panels go from right to
 * left, and each goes down, and what was spilled on is written afterwards.
 */
void multiply(const Product *p, intptr_t n, float *result, const float *x, const float *weights,
              const float *bias) {
  const intptr_t count = n * p->places[0].length * p->places[1].length;
  intptr_t end = (p->columns + LANES - 1) / LANES;
  while (end) {
    intptr_t vectors = TILE_VECTORS;
    if (end % TILE_VECTORS) vectors = end % TILE_VECTORS;
    else if (count == 1 && end >= 8) vectors = end >= ROW_VECTORS ? ROW_VECTORS : 8;
    end -= vectors;
    const intptr_t first = end * LANES;
    panel(p, count, vectors, x, weights + first, bias ? bias + first : NULL, result + first);
  }
}
