"""Arrays in, tables out: posterior summaries, and the classical event models."""
