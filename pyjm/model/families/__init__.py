"""The distributions that a marker can have, given its linear predictor η."""

from pyjm.model.families import categories, continuous, counts
from pyjm.model.families.base import Family, Response, Shape

FAMILIES = {f.name: f for part in (continuous, categories, counts) for f in part.FAMILIES}

__all__ = ["FAMILIES", "Family", "Response", "Shape"]
