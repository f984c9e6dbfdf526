"""Numbers and element-wise functions in C, where every value is a `float` and a bool is 0 or 1.

`exp`, `log`, `tanh` and every choice are helpers of our own with no branch, because a compiler
vectorizes neither a loop that calls the C library nor one that branches.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.ship.program import LARGEST_EXACT_INTEGER, DType, ElementWise, Node

EXPRESSIONS = {
    ElementWise.ABS: "fabsf({})",
    ElementWise.ADD: "({} + {})",
    ElementWise.AND: "({} * {})",
    ElementWise.ATAN: "atanf({})",
    ElementWise.COS: "cosf({})",
    ElementWise.DIVIDE: "({} / {})",
    ElementWise.EQUAL: "(float)({} == {})",
    ElementWise.ERF: "erff({})",
    ElementWise.EXP: "$_exp({})",
    ElementWise.FMOD: "fmodf({}, {})",
    ElementWise.LESS: "(float)({} < {})",
    ElementWise.LESS_EQUAL: "(float)({} <= {})",
    ElementWise.LOG: "$_log({})",
    ElementWise.LOG1P: "$_log1p({})",
    ElementWise.MAXIMUM: "$_max({}, {})",
    ElementWise.MINIMUM: "$_min({}, {})",
    ElementWise.MULTIPLY: "({} * {})",
    ElementWise.NEGATIVE: "(- {})",
    ElementWise.NOT: "(1.0f - {})",
    ElementWise.OR: "$_max({}, {})",
    ElementWise.POWER: "powf({}, {})",
    ElementWise.RINT: "rintf({})",
    ElementWise.SIN: "sinf({})",
    ElementWise.SQRT: "sqrtf({})",
    ElementWise.SUBTRACT: "({} - {})",
    ElementWise.TANH: "$_tanh({})",
    ElementWise.WHERE: "$_pick({} != 0.0f, {}, {})",
}

SLOW = {
    ElementWise.ATAN,
    ElementWise.COS,
    ElementWise.FMOD,
    ElementWise.POWER,
    ElementWise.SIN,
}
"""Calls into the C library, which a compiler does not vectorize, where NumPy does."""

_NON_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}

# A helper calls only those before it. Each passes a NaN on. `pick` is `first ? a : b`.
_HELPERS = {
    "pick": """\
static inline float $_pick(int32_t first, float a, float b) {
#ifdef NETSPEC_SCALAR
  return first ? a : b;
#else
  union { int32_t bits; float value; } x, y;
  x.value = a;
  y.value = b;
  x.bits = (x.bits & -first) | (y.bits & ~-first);
  return x.value;
#endif
}""",
    "max": """\
static inline float $_max(float a, float b) { return $_pick((a >= b) | (a != a), a, b); }""",
    "min": """\
static inline float $_min(float a, float b) { return $_pick((a <= b) | (a != a), a, b); }""",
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
/* x = n log(2) + r. log(2) and 2^n each come in two parts: \
for an exact r, and to reach both ends of the range. */
static inline float $_exp(float x) {
  const float y = $_pick(x > -104.0f, $_pick(x < 89.0f, x, 89.0f), -104.0f);
  const int32_t n = (int32_t)(y * 1.44269504f + 256.5f) - 256;
  const float r = y - (float)n * 0.693359375f + (float)n * 2.12194440e-4f;
  const float e = (1.0f + $_series(r)) * $_power2(n / 2) * $_power2(n - n / 2);
  return $_pick(x != x, x, e);
}""",
    "log": """\
/* x = 2^n m, with m near 1. Then log(m) = 2 atanh(s), for s = (m - 1) / (m + 1). */
static inline float $_log(float x) {
  const int32_t is_tiny = x < 1.17549435e-38f;
  union { uint32_t bits; float value; } u;
  u.value = $_pick(is_tiny, x * 8388608.0f, x);
  const int32_t n = (int32_t)((u.bits + 0x004afb0du) >> 23) - 127;
  u.bits -= (uint32_t)n << 23;
  const float s = (u.value - 1.0f) / (u.value + 1.0f), q = s * s;
  const float tail = 2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9)));
  const float y = (float)(n - 23 * is_tiny) * 0.693147181f + s * (2.0f + q * tail);
  return $_pick(x > 0.0f, $_pick(x < INFINITY, y, x), $_pick(x == 0.0f, -INFINITY, NAN));
}""",
    "log1p": """\
/* log(1 + x), less what the rounding of that sum adds. */
static inline float $_log1p(float x) {
  const float sum = 1.0f + x;
  return $_log(sum) - $_pick(fabsf(x) < 0.5f, (sum - 1.0f - x) / sum, 0.0f);
}""",
    "tanh": """\
/* m / (m + 2), where m = exp(2 |x|) - 1 keeps its digits near 0. */
static inline float $_tanh(float x) {
  const float y = $_pick(fabsf(x) < 10.0f, 2.0f * fabsf(x), 20.0f);
  const int32_t n = (int32_t)(y * 1.44269504f + 0.5f);
  const float p = $_power2(n), m = p * $_series(y - (float)n * 0.693147181f) + (p - 1.0f);
  return $_pick(x != x, x, copysignf(m / (m + 2.0f), x));
}""",
    "half": """\
/* A finite float16, from its bits. No step is subnormal, since a processor may flush those. */
static inline float $_half(uint16_t bits) {
  union { uint32_t bits; float value; } u;
#if defined(__GNUC__) && defined(__ARM_FP) && __ARM_ARCH_PROFILE == 'M'
  u.bits = bits;
  __asm__("vcvtb.f32.f16 %0, %0" : "+t"(u.value));
#else
  u.bits = ((uint32_t)(bits & 0x7fff) << 13) + 0x38000000;
  u.value = $_pick(u.bits < 0x38800000, 2.0f * u.value - 6.103515625e-5f, u.value);
  u.bits |= (uint32_t)(bits & 0x8000) << 16;
#endif
  return u.value;
}""",
    "crc": """\
/* Takes the lowest `count` of `bits` into a CRC-32, which is zlib's once it is inverted. */
static inline uint32_t $_crc(uint32_t crc, uint32_t bits, int count) {
  for (; count; count--, bits >>= 1) crc = (crc >> 1) ^ ((crc ^ bits) & 1 ? 0xedb88320 : 0);
  return crc;
}""",
    "bits": """\
static inline uint32_t $_bits(float x) {
  union { uint32_t bits; float value; } u;
  u.value = x;
  return u.bits;
}""",
}

_INCLUDES = """\
#include <math.h>
#include <stdint.h>

#if defined(__cplusplus) || defined(_MSC_VER)
#define NETSPEC_RESTRICT __restrict
#else
#define NETSPEC_RESTRICT restrict
#endif"""


def standalone(code: str, prefix: str) -> str:
    """`code` after the includes and the helpers that it calls, with `prefix` in place of `$`."""
    parts = [code]
    for name, helper in reversed(_HELPERS.items()):
        if any(f"$_{name}(" in caller for caller in parts):
            parts.insert(0, helper)
    return "\n\n".join([_INCLUDES, *parts]).replace("$", prefix)


def literals(array: NDArray[Any]) -> list[str]:
    """Each entry, in row-major order, as the shortest C literal that gives the same float."""
    is_integer = array.dtype.kind in "iu"
    if is_integer and np.abs(array, dtype=float).max(initial=0) > LARGEST_EXACT_INTEGER:
        raise NetspecError("C holds integers as floats, so each must lie within 2**23 of 0")
    texts = np.asarray(array, np.float32).ravel().astype(str).tolist()
    return [_NON_FINITE.get(text, f"{text}f") for text in texts]


def template_for(function: ElementWise, node: Node) -> str:
    """The C expression for an element-wise node, with a `{}` for each argument."""
    if function is ElementWise.CAST:
        return _cast_template(node.args[0].dtype, node.dtype)
    return EXPRESSIONS[function]


def _cast_template(source: DType, target: DType) -> str:
    """The expression for the float that has the value which NumPy's cast would give."""
    if source.kind == "b" or target.kind == "f":
        return "{}"
    if target.kind == "b":
        return "(float)({} != 0.0f)"
    if source.kind == "f":
        return "truncf({})"
    if target.itemsize < 4:  # a narrow integer wraps
        return f"(float)({target.name}_t)(int32_t){{}}"
    return "{}"
