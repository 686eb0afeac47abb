# snakemake --profile profiles/slurm --config suite=paper
executor: slurm
jobs: 100
local-cores: 2
latency-wait: 60
retries: 2  # a retry resumes from the job's checkpoint, and requests twice the memory

default-resources:
  # slurm_account: my_account
  # slurm_partition: gpu
  runtime: 240  # minutes

# Each network requests one GPU, and each job a mem_mb for its method and scene. Override them here.
set-resources:
  analyse:
    runtime: 60
  profile:
    runtime: 20
    slurm_extra: "'--exclusive'"  # timings need the node to themselves

set-threads:
  profile: 2
