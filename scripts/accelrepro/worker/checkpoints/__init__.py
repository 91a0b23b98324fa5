"""Reads and writes checkpoints a tensor at a time, under Hugging Face's names."""
