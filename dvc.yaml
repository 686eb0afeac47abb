# Snakemake decides which jobs run; see docs/dvc.md. The workflow writes a .dvc file for each scene
# and one for the runs: as outputs of a stage, DVC would discard the runs that `snakemake` made.
vars:
  - params/config.yaml

stages:
  # To use other options: SNAKEMAKE_ARGS="--cores 16 --resources gpu=4" dvc repro
  train:
    cmd: >-
      PATH="$PATH:$DVC_ROOT/.venv/bin"
      sh -c 'snakemake runs \${SNAKEMAKE_ARGS:---cores 4 --resources gpu=1}'
    deps:
      - Snakefile
      - params
    # Links to what else decides the jobs: the package, the runs, and files outside params/.
    outs:
      - .snakemake/dvc/package: &link {persist: true, cache: false}
      - .snakemake/dvc/runs: *link
      - .snakemake/dvc/files: *link
  report:
    cmd: >-
      PATH="$PATH:$DVC_ROOT/.venv/bin"
      sh -c 'snakemake \${SNAKEMAKE_ARGS:---cores 4 --resources gpu=1}'
    deps:
      - Snakefile
      - params
      - .snakemake/dvc/package
      - .snakemake/dvc/files
      - data/scenes
      - results/runs
    outs:
      - results/${suite}: {persist: true, cache: false}

metrics:
  - results/${suite}/dvc/metrics.json

params:
  - params/config.yaml
  - params/methods
  - params/suites

plots:
  - ratio_curve:
      title: Accuracy against the training ratio
      template: results/${suite}/dvc/curves.vega.json
      x: training_ratio
      y:
        results/${suite}/dvc/ratio_curve.json: oa
      x_label: Training pixels (%)
      y_label: OA (%)
  - training_loss:
      title: Training loss
      template: results/${suite}/dvc/curves.vega.json
      x: epoch
      y:
        results/${suite}/dvc/training_loss.json: loss
      x_label: Epoch
      y_label: Loss
  - confusion_matrix:
      title: Confusion matrix
      template: results/${suite}/dvc/confusion.vega.json
      x: predicted
      y:
        results/${suite}/dvc/confusion_matrix.json: actual
      x_label: Predicted class
      y_label: True class
