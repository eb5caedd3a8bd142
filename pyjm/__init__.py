"""Bayesian joint models of repeated measurements and an event."""

from pyjm.datasets import load_data
from pyjm.errors import ConvergenceWarning, DataWarning, InputError
from pyjm.fits.event import CoxFit, SurvregFit, cox_fit, survreg
from pyjm.fits.joint import JointFit, mv_joint_model_bayes
from pyjm.fits.mixed import MixedFit, mvglmer

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "CoxFit",
    "DataWarning",
    "InputError",
    "JointFit",
    "MixedFit",
    "SurvregFit",
    "cox_fit",
    "load_data",
    "mv_joint_model_bayes",
    "mvglmer",
    "survreg",
]

_FROM_R = {
    "mvJointModelBayes": "mv_joint_model_bayes",
    "jointModelBayes": "mv_joint_model_bayes",
    "jm": "mv_joint_model_bayes",
    "coxph": "cox_fit",
    "lme": "mvglmer",
    "lmer": "mvglmer",
    "glmer": "mvglmer",
    "mixed_model": "mvglmer",
}


def __getattr__(name: str) -> object:
    hint = f". In pyjm it is {_FROM_R[name]}()" if name in _FROM_R else ""
    raise AttributeError(f"module 'pyjm' has no attribute {name!r}{hint}")
