"""Random damage to bytes and to plain data. Each function draws only from the `random` that it is given."""

NUMBERS = [0, 1, -1, 2, 3, 255, 256, 2**31, 2**63 - 1, 2**63, -(2**63), 2**70, 10**15, 10**400]
NUMBERS += [0.5, -0.0, 1e-320, 1e39, 1e308, float("inf"), float("nan")]
TEXTS = ["", " ", "x", "none", "1e3", "1,5", "50.000", "\0", "\ud800", "温度", "²", "a:b", "~x", "9" * 5000]


def odd_value(random, words, depth=0):
    kind = random.randrange(8 if depth < 3 else 5)
    if kind < 5:
        return random.choice([NUMBERS, NUMBERS, TEXTS, words, [None, True, False]][kind])
    items = [odd_value(random, words, depth + 1) for _ in range(random.randrange(4))]
    return items if kind < 7 else {random.choice(words + TEXTS): item for item in items}


def changed_value(random, value, words):
    """A copy in which one part, at any depth, is replaced, dropped, repeated or wrapped."""
    if not isinstance(value, (list, dict)) or not value or random.random() < 0.1:
        return random.choice([[value], [value] * 3, *[odd_value(random, words)] * 6])
    copy = value.copy()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    draw = random.random()
    if draw < 0.07:
        del copy[key]
    elif draw > 0.14:
        copy[key] = changed_value(random, value[key], words)
    elif isinstance(copy, dict):
        copy[random.choice(words + TEXTS)] = value[key]
    else:
        copy.append(value[key])
    return copy


def changed_bytes(random, data, tokens):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randint(0, len(data))
        end = start + random.choice([0, 1, 1, 2, 4, 8, 40])
        token = random.choice(tokens)
        noise = bytes(random.randrange(256) for _ in range(end - start))
        same_length = token[: end - start].ljust(end - start, token[-1:])
        repeated = random.choice([token, data[start:end]]) * random.choice([2, 40, 1200])
        data[start:end] = random.choice([b"", token, token, token, noise, same_length, repeated])
    return bytes(data[: random.randint(0, len(data))] if random.random() < 0.03 else data)
