import json

import numpy as np
import pytest

from rl_estimator import UserError
from rl_estimator.envs.spaces import describe
from rl_estimator.specs import EnvSpec, Input
from tests.envs.fakes import Constant, Fixed, box, collect, collector_of, spaces

TWO = spaces.Discrete(2)
LARGEST = np.finfo(np.float32).max


def test_nested_parts_get_names_and_survive_json():
    space = spaces.Dict(
        {
            "arm": spaces.Tuple([box(2), spaces.Discrete(3, start=1)]),
            "eye left": spaces.Box(0, 255, (6, 8, 3), np.uint8),
            "action_mask": spaces.MultiBinary(2),
        }
    )
    spec = describe(space, TWO, {})
    assert {field.name: field.kind for field in spec.inputs} == {
        "observation_arm_0": "box",
        "observation_arm_1": "categorical",
        "observation_eye_left": "image",
        "action_mask": "mask",
    }
    assert EnvSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec
    value = space.sample()
    assert spec.flatten(value)["observation_arm_1"] == value["arm"][1]


@pytest.mark.parametrize(
    "high, shape, dtype, kind",
    [
        (255, (84, 84), np.uint8, "image"),
        (255, (3, 6, 8), np.uint8, "image"),
        (1, (10, 10, 4), bool, "image"),
        (1, (8, 8, 3), np.float32, "image"),
        (255, (210, 160), np.uint8, "image"),
        (2, (8, 8), np.uint8, "image"),
        (1, (6, 7), bool, "image"),
        (255, (20, 5, 1), np.uint8, "image"),
        (255, (20, 5), np.uint8, "box"),
        (255, (8, 12), np.uint8, "box"),
        (1, (20, 5), bool, "box"),
        (np.tile(np.uint8([1, 9, 9, 100, 255]), (5, 1)), (5, 5), np.uint8, "box"),
        (255, (128,), np.uint8, "box"),
        (2, (3, 3), np.uint8, "box"),
        (1, (30, 5), np.float32, "box"),
        (9, (8, 8, 3), np.float32, "box"),
    ],
)
def test_what_counts_as_an_image(high, shape, dtype, kind):
    assert describe(spaces.Box(0, high, shape, dtype), TWO, {}).inputs[0].kind == kind


@pytest.mark.parametrize(
    "observations, actions, info, message",
    [
        (box(1), spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])), {}, "dimension 1 .* finite low"),
        (box(1), spaces.Box(-LARGEST, LARGEST, (1,)), {}, "dimension 0 .* finite low"),
        (box(1), spaces.Dict(a=spaces.Text(5)), {}, "action's part a, .* not supported"),
        (box(1), spaces.Tuple([TWO, spaces.Dict()]), {}, "action's part 1, .* holds no values"),
        (box(1), spaces.Dict(mask=TWO), {}, "would be taken for action_mask"),
        (spaces.Dict(view=box(1), mission=spaces.Text(5)), TWO, {}, r'env.omit=\["mission"\]'),
        (spaces.Text(5), TWO, {}, "not supported. Use a wrapper"),
        (spaces.Dict(), TWO, {}, "empty"),
        (box(0, 3), TWO, {}, "no values"),
        (spaces.Dict(a=spaces.Dict(b=TWO), a_b=TWO), TWO, {}, "would share the name observation_a_b"),
        (box(1), TWO, {"action_mask": [1, 1, 1]}, "3 flags. Give it 2"),
        (box(1), spaces.Box(0, 1, (1,)), {"action_mask": [1]}, "needs discrete actions"),
    ],
)
def test_refused_spaces(observations, actions, info, message):
    with pytest.raises(UserError, match=message):
        describe(observations, actions, info)


@pytest.mark.parametrize(
    "space, count",
    [
        (spaces.Discrete(3, start=-1), 3),
        (spaces.MultiDiscrete([2, 3]), 6),
        (spaces.MultiDiscrete([[2, 1], [2, 2]]), 8),
        (spaces.MultiBinary(3), 8),
    ],
)
def test_the_environment_gets_every_discrete_action_and_no_other(space, count):
    env = Fixed(actions=space)
    stored = collect(collector_of(env), 100)[0]["action"][1:]
    assert all(space.contains(action) for action in env.received)
    assert len({str(action) for action in env.received}) == count
    actions = describe(box(1), space, {}).actions
    np.testing.assert_array_equal(actions.from_env(env.received), stored)


def test_uneven_bounds_hold_in_the_warm_up_in_acting_and_in_what_targets_read():
    env = Fixed(actions=spaces.Box(np.float32([0, -1]), np.float32([10, 3])))
    collector = collector_of(env, settings={"agent.algo": "td3", "exploration.noise_scale": 0})
    for unit in (-1, 0, 1):
        collect(collector, 1, Constant(np.float32([unit, unit])))
    assert np.array(env.received).tolist() == [[0, -1], [5, 1], [10, 3]]
    stored = collect(collector, 200)[0]["action"]
    assert -1 <= stored.min() < -0.9 and 0.9 < stored.max() <= 1
    np.testing.assert_allclose(env.received[3:], [5, 1] + stored * [5, 2], atol=1e-5)


@pytest.mark.parametrize(
    "space",
    [spaces.Box(-0.1, 0.7, (2, 3)), spaces.Box(1, 2, (), np.float64), spaces.Box(0, 5, (2,), np.int32)],
)
def test_box_actions_keep_their_shape_and_type(space):
    actions = describe(box(1), space, {}).actions
    for unit in (-1, 0.3, 1):
        assert space.contains(actions.to_env(np.full(actions.agent_shape, unit, np.float32)))


def test_a_mask_for_each_dimension_allows_their_combinations():
    mask = (np.int8([0, 1]), np.int8([1, 0, 1]))
    env = Fixed(actions=spaces.MultiDiscrete([2, 3]), info={"action_mask": mask})
    collect(collector_of(env), 50)
    assert {tuple(action) for action in env.received} == {(1, 0), (1, 2)}


def test_keys_in_any_script_get_names_of_their_own():
    spec = describe(spaces.Dict({"温度": box(1), "湿度": box(1)}), TWO, {})
    assert {field.name for field in spec.inputs} == {"observation_u6e29u5ea6", "observation_u6e7fu5ea6"}


def test_parts_are_left_out_or_left_unscaled_by_name():
    arm = spaces.Tuple([box(2), spaces.Discrete(3)])
    space = spaces.Dict(arm=arm, mission=spaces.Text(5), grid=spaces.Box(0, 9, (5, 5), np.uint8))
    spec = describe(space, TWO, {}, omit=["mission", "arm.0"], unscaled=["grid", "arm"])
    assert {f.name: f.kind for f in spec.inputs} == {
        "observation_arm_1": "unscaled",
        "observation_grid": "unscaled",
    }
    with pytest.raises(UserError, match="env.omit names 'misson'.* Did you mean mission"):
        describe(space, TWO, {}, omit=["misson"])


@pytest.mark.parametrize(
    "space, kind, scores",
    [
        (spaces.MultiDiscrete([8] * 4), "discrete", 4096),
        (spaces.MultiBinary(13), "multi_discrete", 26),
        (spaces.MultiDiscrete([10] * 30), "multi_discrete", 300),
        (spaces.Discrete(5000), "discrete", 5000),
        (spaces.Tuple([TWO, spaces.Discrete(3, start=4)]), "discrete", 6),
        (spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Box(3, 4, ())), "continuous", 0),
        (spaces.Dict(a=spaces.Box(0, 9, (2,)), b=spaces.Tuple([TWO, spaces.MultiBinary(2)])), "mixed", 6),
    ],
)
def test_any_action_reaches_the_environment_and_comes_back_the_same(space, kind, scores):
    spec = describe(box(1), space, {})
    actions = spec.actions
    assert (actions.kind, sum(actions.factors)) == (kind, scores)
    assert EnvSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec
    env = Fixed(actions=space)
    stored = collect(collector_of(env), 30)[0]["action"][1:]
    assert all(space.contains(action) for action in env.received)
    by_part = [actions.by_part(action) for action in stored]
    batch = actions.assemble([np.array([row[part.name] for row in by_part]) for part in actions.parts])
    np.testing.assert_allclose(actions.from_env(batch), stored, atol=1e-5)


def test_random_actions_keep_to_a_mask_that_has_the_actions_structure():
    space = spaces.Dict(
        force=spaces.Box(0, 1, (1,)), grip=spaces.MultiDiscrete([2, 3]), tool=spaces.Discrete(3)
    )
    mask = {"tool": np.int8([0, 1, 1]), "grip": (np.int8([0, 1]), np.int8([1, 0, 1])), "force": None}
    env = Fixed(actions=space, info={"action_mask": mask})
    collect(collector_of(env), 60)
    assert {(*a["grip"], a["tool"]) for a in env.received} == {(1, 0, 1), (1, 0, 2), (1, 2, 1), (1, 2, 2)}


def test_a_mask_that_empties_one_dimension_is_refused():
    env = Fixed(actions=spaces.MultiBinary(13), info={"action_mask": [0, 0] + [1] * 24})
    with pytest.raises(UserError, match="allows no action"):
        collect(collector_of(env), 1)


@pytest.mark.parametrize(
    "observations, actions, expected",
    [
        (spaces.Dict(a=box(4), b=TWO), TWO, []),
        (spaces.Dict(a=box(5), b=TWO), TWO, ["observation_a has the shape [4] against [5]"]),
        (
            spaces.Dict(a=box(4), b=spaces.Discrete(3)),
            TWO,
            ["observation_b has the values [0 to 1] against [0 to 2]"],
        ),
        (
            spaces.Dict(a=box(4), c=TWO),
            spaces.Box(0, 1, ()),
            [
                "observation_b is present against absent",
                "action has the kind discrete against continuous",
                "observation_c is absent against present",
            ],
        ),
    ],
)
def test_differences_name_the_part_and_both_forms(observations, actions, expected):
    spec = describe(spaces.Dict(a=box(4), b=TWO), TWO, {})
    assert spec.differences(describe(observations, actions, {})) == expected


def test_differences_show_bounds_and_the_labels_that_differ():
    narrow, wide = (describe(box(1), spaces.Box(0, high, (1,)), {}) for high in (10, 100))
    assert narrow.differences(wide) == ["action has the bounds [0 to 10] against [0 to 100]"]
    first, second = (
        EnvSpec((Input("city", "categorical", (), "int64", labels=tuple(labels)),), narrow.actions)
        for labels in ("abcdefghijklmnop", "abcdefghiXklmnop")
    )
    assert first.differences(second) == [
        "city has the labels [..., f, g, h, i, j, k, l, m, ...] against [..., f, g, h, i, X, k, l, m, ...]"
    ]


def test_a_sequence_is_to_be_padded_and_masked():
    with pytest.raises(UserError, match="observation_jobs is a Sequence.* Pad .* mask") as refusal:
        describe(spaces.Dict(jobs=spaces.Sequence(box(2)), time=box(1)), TWO, {})
    assert "omit" not in str(refusal.value)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiDiscrete([9] * 5),
        spaces.Box(-3, 7, (2, 2)),
        spaces.Box(0, 9, (), np.int32),
        spaces.Dict(
            tool=spaces.Discrete(3), arm=spaces.Tuple([spaces.Box(0, 0.1, (2,)), spaces.MultiBinary(2)])
        ),
    ],
)
def test_a_batch_of_actions_converts_as_its_rows_do(space):
    actions, random = describe(box(1), space, {}).actions, np.random.default_rng(0)
    batch = np.array([actions.random(random) for _ in range(50)])
    by_row = zip(*(actions.split(actions.to_env(row)) for row in batch))
    for found, rows in zip(actions.split(actions.batch_to_env(batch)), by_row):
        assert found.dtype == np.array(rows).dtype and found.tolist() == np.array(rows).tolist()
