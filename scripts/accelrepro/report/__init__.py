"""The summary as figures, Markdown, PDF and CSV. Nothing here imports torch."""
