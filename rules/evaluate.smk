use rule train as evaluate with:
    wildcard_constraints:
        run=jobs.runs_of_stage("evaluate"),
