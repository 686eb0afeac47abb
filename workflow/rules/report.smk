rule runs:
    """Make every record, analysis and profile of the suite, but not its report."""
    localrule: True
    input:
        JOBS.list_results,
        JOBS.list_scene_pointers,


rule report:
    """Build the tables, figures, page and PDF."""
    localrule: True
    input:
        JOBS.list_results,
    output:
        list_report_outputs(),
    log:
        PIPELINE.report_job.log,
    params:
        command=JOBS.bind(JOBS.get_command, str(PIPELINE.report_job.output)),
    shell:
        "{params.command} > {log:q} 2>&1"
