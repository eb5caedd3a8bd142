"""The public fitters and their results: thin fronts for the layers above."""
