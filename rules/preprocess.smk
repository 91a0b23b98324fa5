rule preprocess:
    """Read, check and prepare all the data that unfinished runs need."""
    input:
        jobs.preparations,


rule prepare_data:
    input:
        jobs.sources_of_preparation,
    output:
        jobs.cache + "/prepared/{preparation}/prepared.json",
    resources:
        slots=SLOTS // 4,
    params:
        command=jobs.command,
        plan=jobs.plan_file,
    shell:
        "{params.command:q} preprocess {params.plan:q} {wildcards.preparation:q}"


rule check_ready:
    """Hold every run back until all data is known to be good and nothing is downloading."""
    input:
        "results/plan.json",
        jobs.downloads,
        jobs.preparations,
    output:
        touch(".accelrepro/ready"),
    params:
        command=jobs.command,
        plan=jobs.plan_file,
    shell:
        "{params.command:q} check {params.plan:q}"
