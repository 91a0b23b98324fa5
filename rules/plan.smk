rule plan:
    """Publish the validated config and studies, if they differ from those of the last report."""
    input:
        jobs.plan_file,
    output:
        "results/plan.json",
    shell:
        "cp {input:q} {output:q}"
