#include <math.h>
#include <stdint.h>
#include <string.h>

/* These two have no branches or calls, so that a compiler can vectorise the loops around them. */

static inline float exponentialf(float x) {
    /* x = whole * ln 2 + rest. Adding 1.5 * 2^23 leaves the whole number in the low bits. */
    float bounded = x < -88.0f ? -88.0f : x > 88.0f ? 88.0f : x;
    float shifted = bounded * 1.44269504f + 12582912.0f;
    float whole = shifted - 12582912.0f;
    float rest = bounded - whole * 0.693359375f + whole * 2.12194440e-4f;
    float tail = 1.0f / 24 + rest * (1.0f / 120 + rest * (1.0f / 720 + rest * (1.0f / 5040)));
    float series = 1 + rest * (1 + rest * (0.5f + rest * (1.0f / 6 + rest * tail)));
    float power;
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&power, &bits, sizeof power);
    return x > 88.0f ? INFINITY : series * power;
}

static inline float hyperbolic_tangentf(float x) {
    /* Near 0 the usual formula loses its digits, and the series takes over. */
    float square = x * x;
    float tail = 2.0f / 15 + square * (-17.0f / 315 + square * (62.0f / 2835));
    float near = x + x * square * (-1.0f / 3 + square * tail);
    float far = 1 - 2 / (exponentialf(2 * fabsf(x)) + 1);
    return square < 0.09f ? near : x < 0 ? -far : far;
}

static inline double exponential(double x) { return exp(x); }

static inline double hyperbolic_tangent(double x) { return tanh(x); }

static inline int64_t floor_quotient(int64_t x, int64_t y) {
    return y == 0 ? 0 : y == -1 ? -x : x / y - (x % y != 0 && (x < 0) != (y < 0));
}

static inline double floor_remainder(double x, double y) {
    double rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}
