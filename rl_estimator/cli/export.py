"""usage: rl-estimator export --model_dir=DIR --export_dir=DIR [--checkpoint=WHICH] [--format=onnx|c]

Writes the next numbered version folder, once it agrees with the checkpoint, and prints its path.
"""

from typing import Any, List

from absl import flags as absl_flags


def define_flags(flags: Any) -> None:
    flags.add_text("model_dir", "The run's folder.")
    flags.add_text("export_dir", "The folder that holds the versions.")
    flags.add_text("checkpoint", "best, latest, or a step count.", "best")
    flags.add_text("format", "saved_model, onnx or c.", "saved_model")
    absl_flags.DEFINE_list("layers", [], "Names of layers to give as extra outputs.", flag_values=flags)


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.storage.run_folder import RunFolder

    model_dir, export_dir = flags.required("model_dir"), flags.required("export_dir")
    RunFolder(model_dir).identity()  # A wrong path need not wait for TensorFlow.

    from rl_estimator.runs.experiment import Experiment

    print(
        Experiment(None, model_dir).export(export_dir, flags.checkpoint, flags.format.lower(), flags.layers)
    )
