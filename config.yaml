# Every key is optional, and is shown with its default or an example.
# `--config key=value` on the command line wins over this file.

# Names of shipped studies, or paths to your own study files.
# studies: [asc25-selection, scnet-dcu, resnet-lora-xpu]

# Run just these experiments or variants, and what they need.
# only: [gpt2, mmmlu/one-*]

# quick: small models on the sample data, in minutes. published: the write-ups' own sizes.
# scale: quick

# Runs of each variant: 1 at quick, 3 at published. Three or more give speed-ups an interval.
# repeats: 3

# auto, cpu or cuda.
# accelerator: auto

# This machine's label in results and reports; otherwise made from the hardware's name.
# machine: lab-4090

# Models and data sets that are already on disk.
# locations: {Qwen/Qwen2.5-0.5B: ~/models/Qwen2.5-0.5B}

# Where downloads and prepared data go; otherwise the Hugging Face cache and cache/.
# cache_dir: /scratch/accelrepro

# Exit with an error, once the report is built, if a run failed.
# strict: false

# Which earlier outcomes to try again: crashed, failed, unsupported, out_of_memory, timed_out.
# retry: [crashed]

# Stop any run after so many seconds.
# time_limit_s: 3600

# How often training saves the state from which it can resume.
# checkpoint_every_s: 600
