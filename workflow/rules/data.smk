rule prepare:
    """Fetch and verify a scene."""
    localrule: True  # a cluster's nodes may have no network
    output:
        update(SCENE),
    log:
        "logs/prepare/{scene}-{hash}.log",
    params:
        command=JOBS.bind(JOBS.get_command, SCENE),
    shell:
        "{params.command} > {log:q} 2>&1"


rule version_scene:
    """Add a scene to DVC. --no-relink leaves the file in place while jobs read it."""
    localrule: True
    input:
        ancient(SCENE),
    output:
        f"{SCENE}.dvc",
    log:
        "logs/version_scene/{scene}-{hash}.log",
    params:
        python=sys.executable,
    shell:
        "{params.python:q} -m dvc --wait-for-lock add --no-relink {input:q} > {log:q} 2>&1"
