/* What math.h lacks. Each function is a paragraph, and a source gets only those that it calls. */

/* The quick ones have no branches or calls, so that a compiler can vectorise the loops around them. */
QUICK float quick_expf(float x) {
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

QUICK float quick_tanhf(float x) {
    /* Near 0 the usual formula loses its digits, and the series takes over. */
    float square = x * x;
    float tail = 2.0f / 15 + square * (-17.0f / 315 + square * (62.0f / 2835));
    float near = x + x * square * (-1.0f / 3 + square * tail);
    float far = 1 - 2 / (quick_expf(2 * fabsf(x)) + 1);
    return square < 0.09f ? near : x < 0 ? -far : far;
}

QUICK float quick_logf(float x) {
    /* x = 2^whole * rest, with rest within a factor of sqrt 2 of 1, whose logarithm is 2 atanh(ratio). */
    float normal = x < 1e-30f ? x * 4294967296.0f : x, rest;
    int32_t bits;
    memcpy(&bits, &normal, sizeof bits);
    int32_t whole = (int32_t)((uint32_t)bits - 0x3F3504F3u) >> 23;
    uint32_t rest_bits = (uint32_t)bits - ((uint32_t)whole << 23);
    memcpy(&rest, &rest_bits, sizeof rest);
    float ratio = (rest - 1) / (rest + 1), square = ratio * ratio;
    float tail = square * (1.0f / 3 + square * (1.0f / 5 + square * (1.0f / 7 + square * (1.0f / 9))));
    float found = (whole - (x < 1e-30f ? 32.0f : 0.0f)) * 0.693147181f + 2 * (ratio + ratio * tail);
    float usual = x < INFINITY ? found : x;
    return x > 0 ? usual : x == 0 ? -INFINITY : NAN;
}

QUICK float quick_log1pf(float x) {
    /* The quotient gives back what rounding the sum has lost. */
    float sum = 1 + x, found = quick_logf(sum) * (x / (sum - 1));
    return (sum == 1) | (sum == INFINITY) ? x : found;
}

static inline int64_t floor_quotient(int64_t x, int64_t y) {
    return y == 0 ? 0 : y == -1 ? -x : x / y - (x % y != 0 && (x < 0) != (y < 0));
}

static inline double floor_remainder(double x, double y) {
    double rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static inline float nearest_half(float x) {
    int exponent;
    frexpf(x, &exponent);
    exponent = (exponent < -13 ? -13 : exponent) - 11;
    x = ldexpf(rintf(ldexpf(x, -exponent)), exponent);
    return fabsf(x) > 65504 ? x * INFINITY : x;
}

/* Philox 4x32-10 (Salmon et al., 2011), keyed and read as TensorFlow's stateless ops do on a CPU. */
static inline void philox(uint64_t key, uint64_t low, uint64_t high, uint32_t words[4]) {
    uint32_t first_key = (uint32_t)key, second_key = (uint32_t)(key >> 32);
    words[0] = (uint32_t)low;
    words[1] = (uint32_t)(low >> 32);
    words[2] = (uint32_t)high;
    words[3] = (uint32_t)(high >> 32);
    for (int turn = 0; turn < 10; turn++) {
        uint64_t first = (uint64_t)0xD2511F53u * words[0], second = (uint64_t)0xCD9E8D57u * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ first_key;
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ second_key;
        words[3] = (uint32_t)first;
        first_key += 0x9E3779B9u;
        second_key += 0xBB67AE85u;
    }
}

/* Word 0 is the key that a seed gives, and word 1 the high half of its counter. */
static inline uint64_t seed_word(uint64_t first, uint64_t second, int word) {
    uint32_t words[4];
    philox(0x02461E293EC8F720u, first, second, words);
    return words[2 * word] | (uint64_t)words[2 * word + 1] << 32;
}

static inline float unit_float(uint32_t word) { return (float)(word & 0x7FFFFFu) / 8388608.0f; }

static inline float uniform_float(uint64_t key, uint64_t low, uint64_t high, int32_t place) {
    uint32_t words[4];
    philox(key, low + (uint64_t)(place / 4), high, words);
    return unit_float(words[place % 4]);
}

static inline double uniform_double(uint64_t key, uint64_t low, uint64_t high, int32_t place) {
    uint32_t words[4];
    philox(key, low + (uint64_t)(place / 2), high, words);
    uint64_t bits = (uint64_t)(words[place % 2 * 2] & 0xFFFFFu) << 32 | words[place % 2 * 2 + 1];
    return (double)bits / 4503599627370496.0;
}

/* Box and Muller (1958). */
static inline float normal_float(uint64_t key, uint64_t low, uint64_t high, int32_t place) {
    uint32_t words[4];
    philox(key, low + (uint64_t)(place / 4), high, words);
    float radius = sqrtf(-2 * logf(fmaxf(unit_float(words[place & 2]), 1e-7f)));
    float angle = (float)(6.283185307179586 * unit_float(words[(place & 2) + 1]));
    return radius * (place & 1 ? cosf(angle) : sinf(angle));
}
