"""What every core promises, and each core against its equations in NumPy."""

import numpy as np
import pytest

from rl_estimator.model.network import CORES
from rl_estimator.model.networks.weights import Weights
from rl_estimator.system.compat import tf
from tests.model.networks.by_hand import dense, layer_norm
from tests.model.ops.tensors import assert_close, new_session
from tests.support import tiny

BATCH, STEPS, INPUTS, WIDTH, MEMORY, HEADS = 2, 9, 5, 8, 3, 2
X = np.random.default_rng(0).normal(size=(BATCH, STEPS, INPUTS))
NEVER = np.zeros((BATCH, STEPS), bool)
RESETS = np.arange(STEPS) == [[2], [7]]


class Core:
    def __init__(self, kind, randomized=True, layers=2, gate_bias=2):
        sizes = dict(core_size=WIDTH, memory_length=MEMORY, attention_heads=HEADS, attention_layers=layers)
        network = tiny(overrides={"network": {"core": kind, "gate_bias": gate_bias, **sizes}}).network
        self.kind, self.size = kind, CORES[kind].state_size(network)
        self._unrolls, self.weights, random = {}, {}, np.random.default_rng(1)
        with tf.Graph().as_default():
            weights = Weights("core", 0)
            self._core, self._session = CORES[kind](weights, network, INPUTS), new_session()
        for entry in weights.entries:
            value = (
                random.normal(0, 0.5, entry.variable.shape.as_list()) if randomized else entry.initial_value()
            )
            self.weights[entry.variable.op.name[len("core/") :]] = value
        feeds = {v.initializer.inputs[1]: x for v, x in zip(weights.variables, self.weights.values())}
        self._session.run([variable.initializer for variable in weights.variables], feeds)

    def unroll(self, x, is_first, state=None):
        steps = x.shape[1]
        if steps not in self._unrolls:
            with self._session.graph.as_default():
                shapes = (tf.float32, [steps, INPUTS]), (tf.bool, [steps]), (tf.float32, [self.size])
                inputs = [tf.placeholder(dtype, [None, *shape]) for dtype, shape in shapes]
                self._unrolls[steps] = inputs, self._core.unroll(*inputs)
        inputs, outputs = self._unrolls[steps]
        state = np.zeros((len(x), self.size)) if state is None else state
        return self._session.run(outputs, dict(zip(inputs, (x, is_first, state))))

    def gradients(self, piece):
        """Of a random sum of the outputs and the last state, unrolled `piece` steps at a time."""
        random = np.random.default_rng(2)
        with self._session.graph.as_default():
            x, first = (tf.constant(v, tf.float32) for v in (X, random.uniform(0, 1, (BATCH, self.size))))
            outputs, state = [], first
            for start in range(0, STEPS, piece):
                part = np.s_[:, start : start + piece]
                y, state = self._core.unroll(x[part], tf.constant(RESETS[part]), state)
                outputs.append(y)
            results = [tf.concat(outputs, axis=1), state]
            upstream = [tf.constant(random.normal(size=y.shape.as_list()), tf.float32) for y in results]
            return self._session.run(tf.gradients(results, [x, first, *tf.trainable_variables()], upstream))

    def step_through(self, x, is_first, state=None):
        outputs = []
        for time in range(x.shape[1]):
            y, state = self.unroll(x[:, time : time + 1], is_first[:, time : time + 1], state)
            outputs.append(y)
        return np.concatenate(outputs, axis=1), state


@pytest.fixture(scope="module", params=list(CORES))
def core(request):
    return Core(request.param)


@pytest.mark.parametrize("is_first", [NEVER, RESETS])
def test_one_unroll_equals_single_steps_past_the_memorys_length(core, is_first):
    state = None
    for _ in range(2):  # From zeros, and then from a full memory.
        whole, stepped = core.unroll(X, is_first, state), core.step_through(X, is_first, state)
        assert_close(whole[0], stepped[0])
        assert_close(whole[1], stepped[1])
        state = whole[1]


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_an_unrolls_own_gradient_is_the_stock_one_of_single_steps(kind):
    core = Core(kind)
    for found, expected in zip(core.gradients(STEPS), core.gradients(1)):
        assert np.abs(expected).max() > 0.01
        assert_close(found, expected, 1e-4)


def test_an_input_changes_later_outputs_and_no_earlier_one(core):
    changed = X.copy()
    changed[0, 4] += 1
    differs = (core.unroll(changed, NEVER)[0] != core.unroll(X, NEVER)[0]).any(axis=2)
    assert differs.tolist() == [[False] * 4 + [True] * 5, [False] * STEPS]


@pytest.mark.parametrize("start", [0, 4, STEPS - 1])
def test_a_reset_erases_history(core, start):
    is_first = NEVER | (np.arange(STEPS) == start)
    outputs, state = core.unroll(X, is_first, core.unroll(X, NEVER)[1])
    fresh_outputs, fresh_state = core.step_through(X[:, start:], NEVER[:, start:])
    assert_close(outputs[:, start:], fresh_outputs)
    assert_close(state, fresh_state)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_by_hand(weights, inputs):
    output = cell = np.zeros(WIDTH)
    for x in inputs:
        write, forget, new, read = np.split(
            dense(weights, "input", x) + output @ weights["recurrent_kernel"], 4
        )
        cell = sigmoid(forget + 1) * cell + sigmoid(write) * np.tanh(new)
        output = sigmoid(read) * np.tanh(cell)
        yield output


def gru_by_hand(weights, inputs):
    state = np.zeros(WIDTH)
    for x in inputs:
        given, kept = (
            np.split(dense(weights, "input", x), 3),
            np.split(state @ weights["recurrent_kernel"], 3),
        )
        reset, update = sigmoid(given[0] + kept[0]), sigmoid(given[1] + kept[1])
        state = update * state + (1 - update) * np.tanh(
            given[2] + reset * (kept[2] + weights["recurrent_bias"])
        )
        yield state


def gate(weights, name, x, y):
    w, u = np.split(dense(weights, f"{name}/y", y), 3), np.split(dense(weights, f"{name}/x", x), 2)
    reset, update = sigmoid(w[0] + u[0]), sigmoid(w[1] + u[1] - weights[f"{name}/bias"])
    return (1 - update) * x + update * np.tanh(w[2] + dense(weights, f"{name}/reset", reset * x))


def attend(weights, name, recent):
    """`recent[d]` is the step d before the present one."""
    query, read = dense(weights, f"{name}/query", recent[0]), np.zeros(WIDTH)
    for head in np.split(np.arange(WIDTH), HEADS):
        scores = []
        for distance, x in enumerate(recent):
            code = [
                wave(distance / 10_000 ** (i / WIDTH))
                for i in range(0, WIDTH, 2)
                for wave in (np.sin, np.cos)
            ]
            by_content = (query + weights[f"{name}/content_bias"]) * dense(weights, f"{name}/key", x)
            by_distance = (query + weights[f"{name}/distance_bias"]) * dense(
                weights, f"{name}/distance", code
            )
            scores.append(np.exp((by_content + by_distance)[head].sum() / np.sqrt(len(head))))
        for score, x in zip(scores, recent):
            read[head] += score / sum(scores) * dense(weights, f"{name}/value", x)[head]
    return dense(weights, f"{name}/output", read)


def gtrxl_by_hand(weights, inputs):
    histories = {"block_0": [], "block_1": []}
    for x in dense(weights, "input", inputs):
        for block, history in histories.items():
            history.insert(0, layer_norm(weights, f"{block}/attention_norm", x))
            read = attend(weights, f"{block}/attention", history[: MEMORY + 1])
            x = gate(weights, f"{block}/attention_gate", x, read.clip(0))
            inner = dense(weights, f"{block}/inner", layer_norm(weights, f"{block}/mlp_norm", x)).clip(0)
            x = gate(weights, f"{block}/mlp_gate", x, dense(weights, f"{block}/outer", inner).clip(0))
        yield x


def test_each_core_follows_its_equations(core):
    by_hand = {"lstm": lstm_by_hand, "gru": gru_by_hand, "gtrxl": gtrxl_by_hand}[core.kind]
    assert_close(core.unroll(X, NEVER)[0], [list(by_hand(core.weights, inputs)) for inputs in X], 1e-4)


def test_a_gtrxl_block_sees_exactly_its_memory_and_its_gates_start_near_the_identity():
    core, changed = Core("gtrxl", randomized=False, layers=1, gate_bias=6), X.copy()
    changed[:, 1] += 1
    outputs = core.unroll(X, NEVER)[0]
    differs = (core.unroll(changed, NEVER)[0] != outputs).any(axis=(0, 2))
    assert np.flatnonzero(differs).tolist() == list(range(1, MEMORY + 2))
    assert_close(outputs, dense(core.weights, "input", X), 0.02)
