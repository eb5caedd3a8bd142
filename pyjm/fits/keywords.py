"""Turn a mistyped or R-spelt keyword into an error that gives the right one."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar, get_args

from pyjm.errors import InputError, unknown

P = ParamSpec("P")
T = TypeVar("T")

# R's names that do not resemble pyjm's.
_FROM_R = {
    **dict.fromkeys(["mvglmerObject", "Mixed_objects", "lmeObject"], "mixed"),
    **dict.fromkeys(["survObject", "Surv_object"], "event"),
    **dict.fromkeys(["n_iter", "n.iter", "iter"], "draws"),
    **dict.fromkeys(["n_burnin", "n.burnin", "n_adapt", "n.adapt", "burnin"], "warmup"),
    "functional_forms": "formulas",
    **dict.fromkeys(["conf.int", "conf_int"], "level"),
    "survTimes": "times",
    "family": "link",
    "idVar": "id_var",
    "base_hazard": "baseline",
    "which_independent": "independent",
    "verbose": "progress",
    "GK_k": "quadrature_nodes",
}
# Those that have no one counterpart.
_INSTEAD = {
    "random": "Write the random effects in the formula, as in y ~ time + (time | id).",
    **dict.fromkeys(["model", "x", "idVar", "cores"], "It is not needed: leave it out."),
    "process": "For the event, call pyjm.survfit_jm(fit, newdata).",
    "Dt": "Give t_horiz, which is t_start + Dt.",
    "param": 'Write formulas={outcome: ["value", "slope"]}.',
}


def check_keywords(given: Iterable[str], valid: Collection[str]) -> None:
    for name in given:
        if name not in valid and _FROM_R.get(name) in valid:
            raise InputError(f"{name!r} is R's keyword. In pyjm it is {_FROM_R[name]!r}.")
        if name not in valid and name in _INSTEAD:
            raise InputError(f"{name!r} is R's keyword. {_INSTEAD[name]}")
        if name not in valid:
            raise unknown("keyword", name, valid)


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    valid = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # **keywords: Unpack[a TypedDict]
            valid += get_args(parameter.annotation)[0].__annotations__
        elif name != "self":
            valid.append(name)

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        check_keywords(kwargs, valid)
        return function(*args, **kwargs)

    return checked
