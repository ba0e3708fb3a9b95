"""usage: rl-estimator predict --export_dir=DIR --data=IN --out=OUT
    [--set=data.KEY=VALUE]... [--outputs=NAME,...]

Writes each row of a table with the policy's decision, in the same order.
"""

import json
from typing import Any, Dict, List

from absl import flags as absl_flags

from rl_estimator.errors import number

_MOST_LISTED = 12


def define_flags(flags: Any) -> None:
    flags.add_text("export_dir", "An export, one of its versions, or a run's folder.")
    flags.add_text("data", "The table: CSV, .xlsx, Parquet or a folder of Parquet files.")
    flags.add_text("out", "The file to write: .csv, .csv.gz, .tsv, .xlsx or .parquet.")
    flags.add_repeated("set", "data.KEY=VALUE, where the table is not to be read as the log was.")
    absl_flags.DEFINE_list("outputs", [], "More outputs to write, such as q_values.", flag_values=flags)
    flags.add_switch("json", "Print the counts as one JSON object.")


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.config.loading import parse_assignments
    from rl_estimator.runs.prediction import predict

    export_dir, data, out = map(flags.required, ("export_dir", "data", "out"))
    result = predict(export_dir, data, out, parse_assignments(flags.set or []), flags.outputs)
    print(json.dumps(result) if flags.json else _sentences(result, out))


def _sentences(result: Dict[str, Any], out: str) -> str:
    def shares(counts: Dict[Any, int]) -> str:
        parts = [
            f"{name} in {n:,} ({number(round(100 * n / result['rows'], 2))}%)" for name, n in counts.items()
        ]
        return ", ".join(parts[:_MOST_LISTED]) + ", ..." * (len(parts) > _MOST_LISTED)

    lines = [f"Wrote {result['rows']:,} rows to {out}, and added: {', '.join(result['columns']):.300}."]
    lines += [
        f"  {name}: {shares(counts)}."
        for name, counts in list(result["decisions"].items())[:_MOST_LISTED]
        if counts
    ]
    if result["other"]:
        lines.append(f'  A rare or new category, taken as "other": {shares(result["other"])}.')
    if result["missing"]:
        lines.append(f"  A missing number: {shares(result['missing'])}.")
    return "\n".join(lines)
