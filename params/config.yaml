# Override any key for one command, as in: snakemake --cores 4 --config suite=lmamba seeds=3

suite: quick  # one that `hsibench list` names, or your own in params/suites/

# To narrow the suite, replace null:
outputs: null  # [per_class, maps]
scenes: null  # [indian_pines]
methods: null  # [lmamba, ssftt, location]
seeds: null  # 3
set: {}  # {epochs: 5}

# These change how jobs run, and never their results.
keep_weights: 1  # the seeds, counted from 0, whose weights are kept
checkpoint_seconds: 180
device: auto  # auto, cpu or cuda
jobs_per_gpu: auto  # as many as fit in its memory, or a number
