"""Plans the suite. An output's path holds the hash of all that decides it.

Outputs are flagged update(), so that Snakemake deletes none before a job: each command replaces
its files atomically, and only once the new ones are ready.
"""

import sys

from hsibench.environment import prepare_interpreter
from hsibench.errors import exit_on_user_error
from hsibench.pipeline.exports import get_caption_path
from hsibench.pipeline.jobs import load_pipeline
from hsibench.pipeline.resources import WorkflowAdapter

prepare_interpreter()
with exit_on_user_error():
    PIPELINE = load_pipeline(config)
JOBS = WorkflowAdapter(workflow, PIPELINE)

SCENE = "data/scenes/{scene}-{hash}.npz"
RECORD = "results/runs/{method}/{scene}/{run}/run.json"
ANALYSIS = "results/runs/{method}/{scene}/{run}/analysis-{hash}.npz"
PROFILE = "results/runs/{method}/{scene}/profile-{hash}.json"


wildcard_constraints:
    method="[^/]+",
    scene="[^/]+",
    run=r"s\d+-[0-9a-f]+",
    hash="[0-9a-f]+",


def list_report_outputs():
    """Return the report's files. One for each table and figure enters `snakemake --report`."""
    outputs = []
    for path, output in PIPELINE.report_files.items():
        if output and path.suffix in (".tex", ".png"):
            category = "Tables" if output.kind.is_table else "Figures"
            outputs.append(report(update(str(path)), get_caption_path(output), category))
        else:
            outputs.append(update(str(path)))
    return outputs
