"""Settings that contradict each other or the task. An algorithm's own refusals are in its record."""

from typing import Iterator

from rl_estimator.algorithms import ALGORITHMS, algorithm_named, usual_algorithm
from rl_estimator.algorithms.record import Algorithm
from rl_estimator.config.schema import BASE, Config
from rl_estimator.config.types import ADDITIVE
from rl_estimator.errors import UserError
from rl_estimator.specs import Actions

MAX_ENVS = 1024
MAX_LAYERS = 64
MAX_THREADS = 256
MAX_EVAL_EPISODES = 1_000_000
MIN_LIMIT_EPISODES = 32  # Fewer cannot show that a limit is met.
# Whoever sets one of these expects another network, so it is never merely unread.
_SHAPING_THE_HEAD = ("agent.dueling", "agent.factored", "agent.munchausen", "agent.distribution")
_NEED_EVALUATIONS = ("checkpoint.export_best_to", "train.stop_at_return", "train.patience_evaluations")


def require_sound(config: Config, actions: Actions) -> None:
    algorithm = algorithm_named(config.agent.algo or "")
    for refusals in (
        _of_algorithm(config, algorithm, actions),
        algorithm.refusals(config.flat(), actions),
        _of_network(config),
        _of_baseline(config, actions) if config.follows_baseline else (),
        _of_schedule(config),
        _of_limits(config) if config.train.limits else (),
        _of_logs(config) if config.learns_from_logs else _of_replay(config),
        _of_fresh_steps(config) if config.on_policy else (),
    ):
        for refusal in refusals:
            raise UserError(refusal)


def _of_algorithm(config: Config, algorithm: Algorithm, actions: Actions) -> Iterator[str]:
    name, kind, settings = algorithm.name, config.exploration.kind, config.flat()
    if actions.kind not in algorithm.actions:
        needed, usual = algorithm.actions[0], usual_algorithm(actions, config.learns_from_logs).name
        yield f"{name} needs {needed} actions, and these are {actions.kind}. Use --algo={usual}."
    if kind not in algorithm.explorations(actions):
        able = [
            other.name
            for other in ALGORITHMS.values()
            if actions.kind in other.actions and kind in other.explorations(actions) and not other.is_for_logs
        ]
        yield (
            f"{name} cannot explore by {kind}. Set exploration.kind to "
            + " or ".join(algorithm.explorations(actions))
            + (f", or --algo to {' or '.join(able)}." if able else ".")
        )
    if config.replay.sampling != algorithm.sampling:
        yield f"{name} needs replay.sampling={algorithm.sampling}. Leave it out."
    if config.agent.head_kwargs and "agent.head_kwargs" not in algorithm.settings:
        yield f"agent.head_kwargs is for a head of your own, and {name} is ours. Leave it out."
    for key in _SHAPING_THE_HEAD:
        if settings[key] != BASE[key] and key not in algorithm.settings:
            readers = ", ".join(other.name for other in ALGORITHMS.values() if key in other.settings)
            yield f"{key} belongs to {readers}, not to {name}. Leave it out."


def _of_baseline(config: Config, actions: Actions) -> Iterator[str]:
    given = len(config.train.baseline_spread)
    if given and given != actions.dimensions:
        yield (
            f"train.baseline_spread has {given} numbers, and the action {actions.dimensions} continuous "
            "dimensions. Give one for each, or leave it out."
        )


def _of_network(config: Config) -> Iterator[str]:
    agent, network = config.agent, config.network
    if agent.value_rescaling and (agent.distribution != "none" or config.on_policy):
        yield (
            "agent.value_rescaling needs a plain TD value, which distributions and on-policy algorithms "
            "lack. Turn it off."
        )
    if agent.long_discount is not None and not agent.discount:
        yield "agent.long_discount needs an agent.discount above 0. Raise that, or leave one of them out."
    if agent.distribution == "c51" and (agent.atoms < 2 or agent.value_min >= agent.value_max):
        yield "C51 needs at least 2 agent.atoms, and agent.value_min below agent.value_max."
    if network.core == "gtrxl" and network.core_size % network.attention_heads:
        yield "network.core_size must be a multiple of network.attention_heads."
    if network.residual and len(set(network.hidden)) != 1:
        yield "network.residual needs hidden layers of one width, such as network.hidden=[128, 128]."
    if max(len(network.hidden), len(network.before_core), network.attention_layers) > MAX_LAYERS:
        yield f"A network may have at most {MAX_LAYERS} layers in each part."


def _of_schedule(config: Config) -> Iterator[str]:
    if max(config.env.num_envs, config.eval.num_envs or 1) > MAX_ENVS:
        yield f"env.num_envs and eval.num_envs may be at most {MAX_ENVS}."
    if config.train.threads > MAX_THREADS:
        yield f"train.threads may be at most {MAX_THREADS}."
    if config.eval.episodes > MAX_EVAL_EPISODES:
        yield f"eval.episodes may be at most {MAX_EVAL_EPISODES:,}."
    settings = config.flat()
    for key in _NEED_EVALUATIONS:
        if settings[key] is not None and not config.eval.every_steps:
            remedy = "Give an environment with --env, and set" if config.learns_from_logs else "Set"
            yield f"{key} goes by evaluations. {remedy} eval.every_steps above 0, or leave it out."
    if config.train.overlap and config.exploration.kind == "parameter_noise":
        yield (
            "Parameter noise is fitted to the newest weights, and train.overlap acts on older ones. "
            "Leave one of them out."
        )


def _of_limits(config: Config) -> Iterator[str]:
    if config.learns_from_logs:
        yield "A log holds no info to learn train.limits from. Leave them out, or train in an environment."
    for key in config.train.limits:
        reduction = config.env.info_metrics.get(key)
        if reduction is None:
            yield (
                f"train.limits names {key}, and env.info_metrics does not. Say how an episode's values "
                f"become one number, as in --set=env.info_metrics.{key}=sum."
            )
        if reduction not in ADDITIVE:
            yield (
                f"A limit takes a sum or a mean, in which each step has a part, and {key} is a {reduction}. "
                "To bound a peak or an outcome, give 1 in info at the step that goes wrong, and sum that."
            )
    if not config.eval.every_steps:
        yield "train.limits go by evaluations. Set eval.every_steps above 0, or leave them out."
    if not MIN_LIMIT_EPISODES <= config.eval.limit_episodes <= MAX_EVAL_EPISODES:
        yield f"eval.limit_episodes must be from {MIN_LIMIT_EPISODES} to {MAX_EVAL_EPISODES:,}."
    if config.learns_whole_episodes:
        yield f"{config.agent.algo} cannot learn under train.limits, which need a critic. Use --algo=ppo."
    if config.replay.prefill:
        yield "The steps of replay.prefill hold no info, and would seem to meet train.limits. Leave one out."
    if config.agent.reward_clip:
        yield "agent.reward_clip would also clip the penalties of train.limits. Leave one of them out."


def _of_replay(config: Config) -> Iterator[str]:
    replay = config.replay
    span = config.window_rows + config.agent.n_step
    span += 2 * replay.sequence_length + replay.burn_in if config.has_memory else 0
    needed = span * config.env.num_envs * max(1, config.distributed.actors)
    if replay.recency and replay.prioritized:
        yield "replay.prioritized and replay.recency both say how often a step is drawn. Turn one off."
    if replay.capacity < needed:
        yield f"replay.capacity cannot hold one window a stream. Set it to {needed} or more."


def _of_logs(config: Config) -> Iterator[str]:
    if config.on_policy:
        yield f"{config.agent.algo} learns only from its own fresh steps, not from logs. Leave out --algo."
    if config.train.overlap:
        yield "A run on logs collects nothing. Leave out train.overlap."
    if config.distributed.actors:
        yield "A run on logs collects nothing. Leave out distributed.actors."
    if config.replay.prefill:
        yield "A run on logs has no use for replay.prefill. Give those files as --data."
    if config.agent.long_discount is not None:
        yield "A run on logs plays no episodes to judge agent.long_discount by. Leave it out."
    if config.replay.recency:
        yield "A log's later rows are no better than its first. Leave out replay.recency."
    if config.replay.hindsight == "true":
        yield "A run on logs does not relabel goals. Leave out replay.hindsight."


def _of_fresh_steps(config: Config) -> Iterator[str]:
    replay, train = config.replay, config.train
    fresh = f"{config.agent.algo} learns from its own fresh {replay.sampling}, so"
    if replay.prioritized:
        yield f"{fresh} it cannot use replay.prioritized. Turn that off."
    if replay.prefill:
        yield f"{fresh} it cannot use logged data. Leave out replay.prefill."
    if config.learns_whole_episodes and train.updates != 1:
        yield f"{fresh} train.updates must be 1."
    if config.learns_rollouts and (config.agent.n_step, replay.burn_in) != (1, 0):
        yield (
            f"{fresh} agent.n_step must be 1 and replay.burn_in 0. "
            "To look further ahead, raise agent.gae_lambda."
        )
    if train.overlap:
        yield f"{fresh} it cannot act on the older weights of train.overlap. Turn that off."
    if train.warmup_steps:
        yield f"{fresh} train.warmup_steps must be 0."
    if config.distributed.actors:
        yield f"{fresh} it cannot use the stale weights of distributed.actors."
    if config.learns_whole_episodes and train.xla == "true":
        yield f"{config.agent.algo}'s batches change size, so XLA would compile each. Set train.xla=auto."
