"""The only module that imports formulae: it codes factors and multiplies out interactions.

It is given clean variables and told how to code each one. Its own parser, its choice of
contrasts and its column order differ from R's, so they are not used.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from formulae.categorical import ContrastMatrix, Treatment
from formulae.utils import get_interaction_matrix

from pyjm.formula.values import Factor, Floats, Value


def contrast_labels(levels: Sequence[str], every_level: bool) -> list[str]:
    """The levels that get a column: all of them, or all but the first."""
    return list(_treatment(levels, every_level).labels)


def term_columns(values: Sequence[Value], every_level: Sequence[bool]) -> Floats:
    """The columns of one term, with the first variable varying fastest, as in R."""
    blocks = [_columns(*pair) for pair in zip(values, every_level, strict=True)]
    # formulae varies its last argument fastest.
    return reduce(lambda product, block: get_interaction_matrix(block, product), blocks)


def _columns(value: Value, every_level: bool) -> Floats:
    if not isinstance(value, Factor):
        return value if value.ndim == 2 else value[:, None]
    contrasts = _treatment(value.levels, every_level).matrix
    # A last row of NaN for the code -1, which would otherwise pick the last level.
    return np.vstack([contrasts, np.full(contrasts.shape[1], np.nan)]).take(value.codes, axis=0)


def _treatment(levels: Sequence[str], every_level: bool) -> ContrastMatrix:
    coding = Treatment()
    code = coding.code_with_intercept if every_level else coding.code_without_intercept
    return code(list(levels))
