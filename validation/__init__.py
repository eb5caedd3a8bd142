"""Simulation studies of whole fits. docs/validation.md has their results."""
