"""The workflow that a workspace's Snakefile includes."""

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/profile.smk"
include: "rules/report.smk"


TARGETS = [JOBS.list_report_files, JOBS.list_scene_pointers]


onsuccess:
    JOBS.finish()


onerror:
    JOBS.explain_failure()
