"""The one training loop, the Trainer baseline, and what they share."""
