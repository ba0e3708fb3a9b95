"""usage: rl-estimator export --model_dir=DIR --export_dir=DIR [--checkpoint=WHICH] [--format=onnx]

Writes the next numbered version folder, once it agrees with the checkpoint, and prints its path.
"""

from typing import Any, List

from absl import flags as absl_flags

from rl_estimator.cli.main import required


def define_flags(flags: Any) -> None:
    absl_flags.DEFINE_string("model_dir", None, "The run's folder.", flag_values=flags)
    absl_flags.DEFINE_string("export_dir", None, "The folder that holds the versions.", flag_values=flags)
    absl_flags.DEFINE_string("checkpoint", "best", "best, latest, or a step count.", flag_values=flags)
    absl_flags.DEFINE_string("format", "saved_model", "saved_model or onnx.", flag_values=flags)
    absl_flags.DEFINE_list("layers", [], "Names of layers to give as extra outputs.", flag_values=flags)


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.storage.run_folder import RunFolder

    model_dir, export_dir = required(flags, "model_dir"), required(flags, "export_dir")
    RunFolder(model_dir).identity()  # A wrong path need not wait for TensorFlow.

    from rl_estimator.runs.experiment import Experiment

    print(
        Experiment(None, model_dir).export(export_dir, flags.checkpoint, flags.format.lower(), flags.layers)
    )
