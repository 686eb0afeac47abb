rule train:
    """Train and test one method on one scene, with one seed."""
    input:
        JOBS.bind(JOBS.get_inputs, RECORD),
    output:
        update(RECORD),
    log:
        "logs/train/{method}/{scene}/{run}.log",
    priority: JOBS.bind(JOBS.get_priority, RECORD)
    params:
        command=JOBS.bind(JOBS.get_command, RECORD),
    resources:
        **JOBS.bind_resources(RECORD),
    shell:
        "{params.command} > {log:q} 2>&1"


rule analyse:
    """Compute whole maps, features and the window vote from a run's weights."""
    input:
        JOBS.bind(JOBS.get_inputs, ANALYSIS),
    output:
        update(ANALYSIS),
    log:
        "logs/analyse/{method}/{scene}/{run}-{hash}.log",
    priority: JOBS.bind(JOBS.get_priority, ANALYSIS)
    params:
        command=JOBS.bind(JOBS.get_command, ANALYSIS),
    resources:
        **JOBS.bind_resources(ANALYSIS),
    shell:
        "{params.command} > {log:q} 2>&1"
