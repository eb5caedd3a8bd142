"""The probability model, in JAX and NumPyro. Arrays only: subjects lie on the last axis."""
