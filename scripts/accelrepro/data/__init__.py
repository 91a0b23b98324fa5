"""Sources, readers and prepared formats. Nothing here imports torch."""
