rule profile:
    """Measure parameters, MACs and times. It takes every core, so no other job runs beside it."""
    input:
        JOBS.bind(JOBS.get_inputs, PROFILE),
    output:
        update(PROFILE),
    log:
        "logs/profile/{method}/{scene}/{hash}.log",
    threads: JOBS.get_core_count
    params:
        command=JOBS.bind(JOBS.get_command, PROFILE),
    resources:
        **JOBS.bind_resources(PROFILE),
    shell:
        "{params.command} > {log:q} 2>&1"
