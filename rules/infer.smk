use rule train as infer with:
    wildcard_constraints:
        run=jobs.runs_of_stage("infer"),
