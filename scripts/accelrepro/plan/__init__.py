"""Config and studies, validated and expanded into runs. Nothing here imports torch."""
