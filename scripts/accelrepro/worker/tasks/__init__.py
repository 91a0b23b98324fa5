"""One module a task, each with `run(job) -> Result`."""
