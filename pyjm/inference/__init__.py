"""Sampling a model's posterior. docs/sampler.md explains the design."""
