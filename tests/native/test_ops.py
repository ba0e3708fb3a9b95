"""Each translated op gives what TensorFlow does."""

import numpy as np
import pytest

from rl_estimator.model.sessions import session_config
from rl_estimator.native.compiler import Compiler
from rl_estimator.native.ops import OPS
from rl_estimator.native.piece import CannotCompile
from rl_estimator.native.runner import Compiled, Runner
from rl_estimator.system.compat import IS_TF1, tf
from tests.model.ops.tensors import new_session
from tests.native.cases import GROUPS, built, draws, images, lookups, products
from tests.native.sanitizers import run_sanitized
from tests.support import cases


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def compiled(values, results):
    return Compiled({tensor: value.shape for tensor, value in values.items()}, results, session_config(1))


def run_once(values, results):
    return [result[0] for result in Runner(compiled(values, results)).run(1, list(values.values()))]


def assert_agree(found, expected, tensor):
    cause = f"{tensor.op.inputs[0]}"
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), cause
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, cause)
    else:  # A sum's rounding goes with the size of its terms.
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(
            np.minimum(found, 1e38), np.minimum(expected, 1e38), 2e-5, 1e-5 * min(largest, 100), True, cause
        )


@pytest.mark.parametrize(
    "group, seed",
    cases(quick=[(lookups, 0), (draws, 0)], long=[(group, seed) for group in GROUPS for seed in range(4)]),
)
def test_ops_and_their_gradients(group, seed):
    values, results = built(group, seed)
    for found, expected, tensor in zip(
        run_once(values, results), new_session().run(results, values), results
    ):
        assert_agree(found, np.asarray(expected), tensor)


@pytest.mark.long
@pytest.mark.parametrize("lanes", [4, 16])
@pytest.mark.parametrize("group", [products, images])
def test_the_vectors_of_other_processors(group, lanes, monkeypatch):
    """The compiler makes up any width from the one that it has."""
    monkeypatch.setattr(Compiler, "lanes", lanes)
    test_ops_and_their_gradients(group, 5)


@pytest.mark.long
@pytest.mark.parametrize("group", GROUPS)
def test_ops_stay_inside_their_memory(group, tmp_path):
    run_sanitized(compiled(*built(group, 4)).program, tmp_path)


@pytest.mark.long
def test_the_sanitizers_see_a_step_too_far(tmp_path):
    x = tf.placeholder(tf.float32, [3])
    program = compiled({x: np.zeros(3)}, [-x]).program
    program.feeds[0].size -= 1
    with pytest.raises(AssertionError, match="buffer-overflow"):
        run_sanitized(program, tmp_path)


@pytest.mark.long
def test_every_known_op_has_a_case(graph):
    for group in GROUPS:
        built(group, 0)
    of_variables = {kind for kind in OPS if "Variable" in kind or kind.startswith("Resource")}
    unused = set(OPS) - {op.type for op in graph.get_operations()} - of_variables
    # The two versions of TensorFlow have their own ops for random numbers.
    assert {kind for kind in unused if not kind.startswith("StatelessRandom")} == set()
    assert len(unused) == (3 if IS_TF1 else 2)


def test_a_variable_is_read_as_it_was_when_the_graph_read_it():
    x, rows = tf.placeholder(tf.float32, [2, 2]), tf.placeholder(tf.int32, [1])
    variable = tf.Variable(np.zeros((2, 2), np.float32), use_resource=True)
    before = variable.read_value() * 2
    with tf.control_dependencies([before]), tf.control_dependencies(
        [variable.assign_add(x, read_value=False)]
    ):
        turned = variable.assign(tf.transpose(variable.read_value()), read_value=False)
    with tf.control_dependencies([turned]), tf.control_dependencies([variable.assign_sub([[1, 1], [1, 1]])]):
        results = [before + 0, tf.gather(variable, rows)]
    runner = Runner(Compiled({x: (2, 2), rows: (1,)}, results, session_config(1)))
    runner.load([[[1, 2], [3, 4]]])
    doubled, row = runner.run(2, [[[[10, 0], [0, 0]], [[0, 20], [0, 0]]], [1]])
    # After the first turn the variable is [[10, 2], [1, 3]].
    assert doubled.tolist() == [[[2, 4], [6, 8]], [[20, 4], [2, 6]]]
    assert row.tolist() == [[[1, 3]], [[21, 2]]]
    assert runner.variables[0].tolist() == [[9, 0], [21, 2]]


def test_nan_is_passed_on_and_no_index_leaves_its_table():
    x, index = tf.placeholder(tf.float32, [16]), tf.placeholder(tf.int32, [2])
    functions = [tf.nn.relu, tf.exp, tf.tanh, tf.sigmoid, tf.reduce_max, tf.reduce_min, tf.nn.softmax]
    functions += [lambda y: tf.clip_by_value(y, -1, 1), lambda y: tf.maximum(0.0, y), tf.nn.softplus]
    results = [*(tf.reduce_sum(function(x)) for function in functions), tf.argmax(x), tf.gather(x, index)]
    values = {x: np.float32([5, np.nan, *range(14)]), index: np.int32([-7, 2**31 - 1])}
    *sums, best, rows = run_once(values, results)
    assert np.isnan(sums).all() and best == 0 and rows.tolist() == [5, 13]


@pytest.mark.parametrize(
    "build, cause",
    [
        (tf.lgamma, "the op Lgamma"),
        (lambda x: x + tf.random.normal([2]), "the op RandomStandardNormal"),
        (lambda x: tf.cond(x[0] > 0, lambda: x, lambda: -x), "Switch|If"),
        (lambda x: tf.py_func(lambda y: y, [x], tf.float32), "the op PyFunc"),
        (lambda x: x[: tf.cast(x[0], tf.int32) + 1], "StridedSlice with a shape or axis that varies"),
        (lambda x: -tf.cast(x, tf.float16), "Neg for float16"),
        (lambda x: x + tf.placeholder(tf.float32, [2]), "no fixed shapes"),
    ],
)
def test_what_it_does_not_know_is_named(build, cause):
    x = tf.placeholder(tf.float32, [2])
    with pytest.raises(CannotCompile, match=cause):
        compiled({x: np.zeros(2)}, [build(x)])
