"""Bayesian joint models of repeated measurements and an event."""

from pyjm.datasets import load_data
from pyjm.errors import ConvergenceWarning, DataWarning, InputError

__all__ = ["ConvergenceWarning", "DataWarning", "InputError", "load_data"]
