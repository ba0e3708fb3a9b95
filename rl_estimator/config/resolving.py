"""Completes a Config once the environment is known, and rejects what makes no sense, before any graph."""

from typing import Iterator, List, Optional, Tuple

from rl_estimator.config.algorithms import (
    SETTINGS_BY_EXPLORATION,
    SETTINGS_OF_SOME,
    algorithm,
    explorations,
    usual_algorithm,
)
from rl_estimator.config.defaults import algorithm_for
from rl_estimator.config.loading import build, chosen_settings
from rl_estimator.config.schema import Config
from rl_estimator.config.situation import Settings, Situation
from rl_estimator.errors import UserError
from rl_estimator.specs import Actions, EnvSpec
from rl_estimator.specs.actions import MAX_COMBINATIONS

MAX_ENVS = 1024
MAX_LAYERS = 64
MAX_THREADS = 256
MAX_EVAL_EPISODES = 1_000_000
_USUAL_EVAL_STEPS = 3000


def resolve(config: Config, spec: EnvSpec) -> Config:
    """Fills in the algorithm and the schedules' lengths, which then stay as they are when the run grows."""
    chosen = chosen_settings(config)
    resolved = _completed(config, chosen, spec)
    refusal = _refusal(resolved, spec)
    if refusal and "defaults_version" not in chosen and not config.learns_from_logs:
        # New defaults never cost a command its validity.
        released = {**chosen, "defaults_version": 1}
        resolved = _completed(build(released), released, spec)
        refusal = _refusal(resolved, spec) and refusal
    if refusal:
        raise UserError(refusal)
    return resolved


def ignored_settings(requested: Config, resolved: Config) -> List[str]:
    """Keys that the user has changed, and that this run never reads."""
    by_kind = {
        kind: [f"exploration.{name}" for name in names] for kind, names in SETTINGS_BY_EXPLORATION.items()
    }
    unread = {*SETTINGS_OF_SOME, *(key for keys in by_kind.values() for key in keys), "agent.weight_decay"}
    unread -= {*algorithm(resolved.agent.algo or "").settings, *by_kind[resolved.exploration.kind]}
    if resolved.agent.optimizer == "adamw":
        unread.remove("agent.weight_decay")
    # A run's config.yaml names every key, so a mention alone is no mistake.
    untouched = build(
        {"agent.algo": resolved.agent.algo, "defaults_version": resolved.defaults_version}
    ).flat()
    return [
        key for key, value in chosen_settings(requested).items() if key in unread and value != untouched[key]
    ]


def _completed(config: Config, chosen: Settings, spec: EnvSpec) -> Config:
    total = config.data.updates if config.learns_from_logs else config.train.env_steps
    decay_part = 5 if config.defaults_version == 1 else 10
    algo = config.agent.algo or algorithm_for(Situation(config, chosen, spec))
    config = build({**chosen, "agent.algo": algo}, spec)  # Some defaults wait for these two.
    filled = {
        "agent.algo": algo,
        "agent.schedule_steps": config.agent.schedule_steps or total,
        "exploration.decay_steps": config.exploration.decay_steps or max(1, total // decay_part),
    }
    if config.learns_from_logs:
        filled["train.env_steps"] = total
    if config.eval.min_steps is None:
        filled["eval.min_steps"] = 0 if "eval.episodes" in chosen else _USUAL_EVAL_STEPS
    return build({**chosen, **filled}, spec)


def _refusal(config: Config, spec: EnvSpec) -> Optional[str]:
    rules = _rules(config, spec.actions)
    return next((message for broken, message in rules if broken), None)


def _rules(config: Config, actions: Actions) -> Iterator[Tuple[bool, str]]:
    agent, network, replay, train = config.agent, config.network, config.replay, config.train
    algo = agent.algo or ""
    entry = algorithm(algo)
    kinds, takes = explorations(algo, actions), entry.actions
    yield (
        actions.kind not in takes,
        f"{algo} needs {takes[0]} actions, and these are {actions.kind}. "
        f"Use --algo={usual_algorithm(actions, config.learns_from_logs)}.",
    )
    yield (
        config.exploration.kind not in kinds,
        f"{algo} cannot explore by {config.exploration.kind}. Set exploration.kind to {' or '.join(kinds)}.",
    )
    yield replay.sampling != entry.sampling, f"{algo} needs replay.sampling={entry.sampling}. Leave it out."
    yield (
        bool(agent.head_kwargs) and ":" not in algo,
        f"agent.head_kwargs is for a head of your own, and {algo} is ours. Leave it out.",
    )
    for key, used in (
        ("dueling", agent.dueling),
        ("factored", agent.factored and "multi_discrete" not in takes),
        ("munchausen", agent.munchausen),
        ("distribution", agent.distribution != "none"),
    ):
        yield (
            used and algo not in ("dqn", "cql") and ":" not in algo,
            f"agent.{key} belongs to dqn, not to {algo}. Leave it out.",
        )
    yield (
        agent.value_rescaling and (agent.distribution != "none" or config.on_policy),
        "agent.value_rescaling needs a plain TD value, which distributions, reinforce and ppo lack. "
        "Turn it off.",
    )
    yield (
        algo in ("dqn", "cql")
        and actions.kind == "multi_discrete"
        and (agent.distribution == "c51" or agent.value_rescaling),
        f"With over {MAX_COMBINATIONS:,} combinations, an action's value is a sum over its dimensions, which "
        "agent.distribution=c51 and agent.value_rescaling cannot form. Leave them out, or use quantile.",
    )
    yield (
        agent.distribution == "c51" and (agent.atoms < 2 or agent.value_min >= agent.value_max),
        "C51 needs at least 2 agent.atoms, and agent.value_min below agent.value_max.",
    )
    yield (
        network.core == "gtrxl" and network.core_size % network.attention_heads != 0,
        "network.core_size must be a multiple of network.attention_heads.",
    )
    yield (
        network.residual and len(set(network.hidden)) != 1,
        "network.residual needs hidden layers of one width, such as network.hidden=[128, 128].",
    )
    yield (
        max(len(network.hidden), len(network.before_core), network.attention_layers) > MAX_LAYERS,
        f"A network may have at most {MAX_LAYERS} layers in each part.",
    )
    yield (
        max(config.env.num_envs, config.eval.num_envs or 1) > MAX_ENVS,
        f"env.num_envs and eval.num_envs may be at most {MAX_ENVS}.",
    )
    yield train.threads > MAX_THREADS, f"train.threads may be at most {MAX_THREADS}."
    yield config.eval.episodes > MAX_EVAL_EPISODES, f"eval.episodes may be at most {MAX_EVAL_EPISODES:,}."
    yield (
        config.checkpoint.export_best_to is not None and not config.eval.every_steps,
        "checkpoint.export_best_to needs evaluations to find the best. Set eval.every_steps above 0.",
    )
    for key in ("stop_at_return", "patience_evaluations"):
        yield (
            getattr(train, key) is not None and not config.eval.every_steps,
            f"train.{key} goes by evaluations. Set eval.every_steps above 0.",
        )
    yield (
        algo == "bc" and not config.learns_from_logs,
        "bc copies the actions of a log. Give one with --data, or choose another --algo.",
    )
    yield (
        train.overlap and config.exploration.kind == "parameter_noise",
        "Parameter noise is fitted to the newest weights, and train.overlap acts on older ones. "
        "Leave one of them out.",
    )
    if config.learns_from_logs:
        yield train.overlap, "A run on logs collects nothing. Leave out train.overlap."
        yield (
            config.on_policy,
            f"{algo} learns only from its own fresh steps, not from logs. Leave out --algo.",
        )
        yield bool(replay.prefill), "A run on logs has no use for replay.prefill. Give those files as --data."
        yield config.distributed.actors > 0, "A run on logs collects nothing. Leave out distributed.actors."
    if config.on_policy:
        fresh = f"{algo} learns from its own fresh {replay.sampling}, so"
        yield replay.prioritized, f"{fresh} it cannot use replay.prioritized. Turn that off."
        yield bool(replay.prefill), f"{fresh} it cannot use logged data. Leave out replay.prefill."
        yield config.learns_whole_episodes and train.updates != 1, f"{fresh} train.updates must be 1."
        yield (
            config.learns_rollouts and (agent.n_step, replay.burn_in) != (1, 0),
            f"{fresh} agent.n_step must be 1 and replay.burn_in 0. "
            "To look further ahead, raise agent.gae_lambda.",
        )
        yield train.overlap, f"{fresh} it cannot act on the older weights of train.overlap. Turn that off."
        yield train.warmup_steps != 0, f"{fresh} train.warmup_steps must be 0."
        yield config.distributed.actors > 0, f"{fresh} it cannot use the stale weights of distributed.actors."
        yield (
            config.learns_whole_episodes and train.xla == "true",
            f"{algo}'s batches change size, so XLA would compile each. Set train.xla=auto.",
        )
    span = config.env.frame_stack + agent.n_step
    span += 2 * replay.sequence_length + replay.burn_in if config.has_memory else 0
    needed = span * config.env.num_envs * max(1, config.distributed.actors)
    yield (
        replay.capacity < needed and not config.learns_from_logs,
        f"replay.capacity cannot hold one window a stream. Set it to {needed} or more.",
    )
