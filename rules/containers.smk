rule image:
    """Build or fetch the image that `container` and `image` ask for."""
    input:
        jobs.image,


rule provide_image:
    """The key in its name changes with the Dockerfile, the pins and the base."""
    output:
        jobs.cache + "/images/{image}/image.json",
    resources:
        slots=SLOTS // 2,
    params:
        command=jobs.command,
        plan=jobs.plan_file,
    shell:
        "{params.command:q} image {params.plan:q}"
