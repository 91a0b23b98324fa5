"""Each module races one kind of work."""
