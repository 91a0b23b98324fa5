rule download:
    """Fetch all that unfinished runs need. Everything after this works offline."""
    input:
        "results/plan.json",
        jobs.downloads,


rule download_source:
    output:
        jobs.cache + "/downloads/{source}/source.json",
    resources:
        slots=SLOTS // 4,
    params:
        command=jobs.command,
        plan=jobs.plan_file,
    shell:
        "{params.command:q} download {params.plan:q} {wildcards.source:q}"
