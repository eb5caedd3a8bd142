"""The scripts that make the example data."""
