"""The element-wise primitives in C. All values are `float`s there; a truth is 0 or 1. `$` stands for a prefix."""

import re

EXPRESSIONS = {
    **{
        op: f"({{}} {sign} {{}})"
        for op, sign in {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}.items()
    },
    **{op: f"{op}f({{}})" for op in ("cos", "erf", "log", "log1p", "rint", "sin", "sqrt")},
    **{
        op: f"(float)({{}} {sign} {{}})"
        for op, sign in {"equal": "==", "less": "<", "less_equal": "<="}.items()
    },
    "abs": "fabsf({})",
    "exp": "$_exp({})",
    "fmod": "fmodf({}, {})",
    "logical_and": "({} * {})",
    "logical_not": "(1.0f - {})",
    "logical_or": "$_max({}, {})",
    "maximum": "$_max({}, {})",
    "minimum": "$_min({}, {})",
    "negative": "(- {})",
    "power": "powf({}, {})",
    "tanh": "$_tanh({})",
    "where": "$_pick({} != 0.0f, {}, {})",
}

SLOW = {"cos", "erf", "fmod", "log", "log1p", "power", "sin"}
"""Calls into the C library, which a compiler does not vectorize."""

# They choose by bits, since a compiler does not vectorize a loop that has a branch. Each passes a NaN on.
_FUNCTIONS = {
    "pick": """\
static inline float $_pick(int32_t first, float a, float b) {
  union { int32_t bits; float value; } x, y;
  x.value = a;
  y.value = b;
  x.bits = (x.bits & -first) | (y.bits & ~-first);
  return x.value;
}""",
    "max": "static inline float $_max(float a, float b) { return $_pick((a >= b) | (a != a), a, b); }",
    "min": "static inline float $_min(float a, float b) { return $_pick((a <= b) | (a != a), a, b); }",
    "power2": """\
static inline float $_power2(int32_t n) {
  union { int32_t bits; float value; } u;
  u.bits = (n + 127) * 8388608;
  return u.value;
}""",
    "series": """\
/* exp(r) - 1 by its Taylor series, for |r| <= log(2) / 2. */
static inline float $_series(float r) {
  const float q = r * r;
  const float tail = 1.0f / 24 + r * (1.0f / 120) + q * (1.0f / 720 + r * (1.0f / 5040));
  return r + q * (0.5f + r * (1.0f / 6) + q * tail);
}""",
    "exp": """\
/* x = n log(2) + r. log(2) and 2^n each come in two parts: for an exact r, and to reach both ends of the range. */
static inline float $_exp(float x) {
  const float y = $_pick(x > -104.0f, $_pick(x < 89.0f, x, 89.0f), -104.0f);
  const int32_t n = (int32_t)(y * 1.44269504f + 256.5f) - 256;
  const float r = y - (float)n * 0.693359375f + (float)n * 2.12194440e-4f;
  const float e = (1.0f + $_series(r)) * $_power2(n / 2) * $_power2(n - n / 2);
  return $_pick(x != x, x, e);
}""",
    "tanh": """\
/* m / (m + 2), where m = exp(2 |x|) - 1 keeps its digits near 0. */
static inline float $_tanh(float x) {
  const float y = $_pick(fabsf(x) < 10.0f, 2.0f * fabsf(x), 20.0f);
  const int32_t n = (int32_t)(y * 1.44269504f + 0.5f);
  const float p = $_power2(n), m = p * $_series(y - (float)n * 0.693147181f) + (p - 1.0f);
  return $_pick(x != x, x, copysignf(m / (m + 2.0f), x));
}""",
}

_PRELUDE = """\
#include <math.h>
#include <stdint.h>

#ifdef __cplusplus
#define NETSPEC_RESTRICT __restrict
#else
#define NETSPEC_RESTRICT restrict
#endif"""


def prelude(code: str) -> str:
    """The includes, and the functions that `code` calls."""
    used: list[str] = []
    for name, text in reversed(_FUNCTIONS.items()):
        if any(re.search(rf"\$_{name}\(", caller) for caller in (code, *used)):
            used.insert(0, text)
    return "\n\n".join([_PRELUDE, *used])
