use rule train as convert with:
    wildcard_constraints:
        run=jobs.runs_of_stage("convert"),
