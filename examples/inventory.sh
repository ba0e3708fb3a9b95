#!/bin/sh
# From an environment to a decision and an export. docs/guides/experiments.md explains each step.
# usage: sh examples/inventory.sh [FOLDER [ENV_STEPS]]
set -e
out=${1:-runs/inventory}
steps=${2:-50000}
tasks=rl_estimator.envs.applied

mkdir -p "$out"
cat >"$out/task.yaml" <<END
env:
  id: $tasks:Inventory
  kwargs: {products: 3, period: train}
  info_metrics: {fill_rate: last, holding_cost: sum}
eval:
  env_kwargs: {period: validation}
END

echo "1. Is the environment sound?"
rl-estimator check --config="$out/task.yaml"

echo "2. Train on two years, and choose the checkpoint on the third."
rl-estimator train --config="$out/task.yaml" --env_steps="$steps" --model_dir="$out/first"

echo "3. On the fourth year, is it better than the rule that is used today?"
rl-estimator evaluate --model_dir="$out/first" --set=env.kwargs.period=test --baseline=$tasks:base_stock

echo "4. Holding stock now costs six times as much. Go on from what was learned."
rl-estimator train --config="$out/task.yaml" --env_steps=$((steps / 2)) --model_dir="$out/dearer" \
    --set=env.kwargs.holding_cost=6 --set=train.warm_start_from="$out/first"
rl-estimator evaluate --model_dir="$out/dearer" --set=env.kwargs.period=test --baseline="$out/first"

echo "5. Report both runs, with their fill rates, and export the new policy."
rl-estimator report "$out/first" "$out/dearer" --out="$out/report.html"
rl-estimator export --model_dir="$out/dearer" --export_dir="$out/export"
