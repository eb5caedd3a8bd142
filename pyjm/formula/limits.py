"""Sizes beyond which a formula is taken for a mistake and refused before any work is done."""

MAX_SYMBOLS = 10_000  # names, numbers, operators and brackets in one formula
MAX_DEPTH = 100  # brackets, calls and operators inside one another; a run of + counts once
MAX_TERMS = 1_000
MAX_COLUMNS = 2_000  # of one model matrix
MAX_DEGREE = 30  # of a polynomial or a spline
MAX_BASIS = 500  # degrees of freedom or knots of one spline
MAX_VECTOR = 10_000  # length of a constant such as 1:10
