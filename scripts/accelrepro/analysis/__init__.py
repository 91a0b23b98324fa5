"""Statistics, quality verdicts and the referee: pure functions over run records."""
