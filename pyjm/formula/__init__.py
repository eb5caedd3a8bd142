"""R formulas in strings to model matrices equal to R's. docs/formulas.md describes the language.

Text is parsed (``parser``, ``syntax``) and expanded into terms (``terms``, ``model``). Variables
are evaluated (``evaluation``) from the table's columns (``columns``) with a fixed table of
functions (``functions``). A ``design`` names the columns and has ``adapter`` build them.
"""

from pyjm.formula.columns import read_column
from pyjm.formula.design import Design, learn_design
from pyjm.formula.evaluation import columns_in, constant, evaluate, is_step_basis
from pyjm.formula.model import Formula, RandomBlock, parse_formula
from pyjm.formula.parser import parse_expression
from pyjm.formula.syntax import Call, Expr, Keyword, Name, Number, String, deparse, match_arguments
from pyjm.formula.terms import Terms, is_strata
from pyjm.formula.values import Factor, Value, as_factor, is_missing

__all__ = [
    "Call",
    "Design",
    "Expr",
    "Factor",
    "Formula",
    "Keyword",
    "Name",
    "Number",
    "RandomBlock",
    "String",
    "Terms",
    "Value",
    "as_factor",
    "columns_in",
    "constant",
    "deparse",
    "evaluate",
    "is_missing",
    "is_step_basis",
    "is_strata",
    "learn_design",
    "match_arguments",
    "parse_expression",
    "parse_formula",
    "read_column",
]
