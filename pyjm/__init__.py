"""Bayesian joint models of repeated measurements and an event."""

from pyjm.datasets import load_data
from pyjm.design.joint_errors import JointErrors
from pyjm.design.layouts import crisk_setup, multi_state_rows
from pyjm.errors import ConvergenceWarning, DataWarning, InputError
from pyjm.fits.binary import BinaryFit, binary_fit
from pyjm.fits.comparison import compare_jm
from pyjm.fits.event import CoxFit, SurvregFit, cox_fit, survreg
from pyjm.fits.joint import BinaryJointFit, JointFit, mv_joint_model_bayes
from pyjm.fits.loading import load_fit
from pyjm.fits.mixed import MixedFit, mvglmer
from pyjm.fits.prediction import expected_event_time, survfit_jm
from pyjm.fits.scoring import auc_jm, calibration_jm, cindex_jm, prederr_jm, roc_jm
from pyjm.fits.validation import cross_validate

__version__ = "0.1.0"

__all__ = [
    "BinaryFit",
    "BinaryJointFit",
    "ConvergenceWarning",
    "CoxFit",
    "DataWarning",
    "InputError",
    "JointErrors",
    "JointFit",
    "MixedFit",
    "SurvregFit",
    "auc_jm",
    "binary_fit",
    "calibration_jm",
    "cindex_jm",
    "compare_jm",
    "cox_fit",
    "crisk_setup",
    "cross_validate",
    "expected_event_time",
    "load_data",
    "load_fit",
    "multi_state_rows",
    "mv_joint_model_bayes",
    "mvglmer",
    "prederr_jm",
    "roc_jm",
    "survfit_jm",
    "survreg",
]

_FROM_R = {
    "mvJointModelBayes": "mv_joint_model_bayes",
    "jointModelBayes": "mv_joint_model_bayes",
    "jm": "mv_joint_model_bayes",
    "survfitJM": "survfit_jm",
    **dict.fromkeys(["aucJM", "tvAUC"], "auc_jm"),
    **dict.fromkeys(["rocJM", "tvROC"], "roc_jm"),
    **dict.fromkeys(["prederrJM", "tvBrier"], "prederr_jm"),
    "dynCJM": "cindex_jm",
    "calibration_plot": "calibration_jm",
    "msprep": "multi_state_rows",
    "coxph": "cox_fit",
    "glm": "binary_fit",
    "lme": "mvglmer",
    "lmer": "mvglmer",
    "glmer": "mvglmer",
    "mixed_model": "mvglmer",
    "anova": "compare_jm",
    **dict.fromkeys(["traceplot", "densplot", "ppcheck"], "fit.plot"),
    "create_folds": "cross_validate",
    "Surv": "written inside the formula of cox_fit",
    **{name: f"fit.{name}" for name in ("summary", "predict", "update", "fixef", "ranef", "plot")},
}


def __getattr__(name: str) -> object:
    hint = f". In pyjm it is {_FROM_R[name]}()" if name in _FROM_R else ""
    raise AttributeError(f"module 'pyjm' has no attribute {name!r}{hint}")
