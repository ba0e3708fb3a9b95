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
