cores: all
# Runs are named after their settings and data, so only a file's age is left to compare.
rerun-triggers: [mtime]
# The kit holds a lock of its own, which cannot outlive a killed process as Snakemake's does.
nolock: true
rerun-incomplete: true
# It follows the runs' priorities strictly, and starts no solver beside a timed run.
scheduler: greedy
