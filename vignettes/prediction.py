# %% [markdown]
# # Predictions for the next patient
#
# This page predicts survival and bilirubin for a patient whom the model has not seen, and then asks
# how good such predictions are. [The first vignette](pbc.md) introduces the data and the model. The
# event is death or a liver transplant.
#
# We fit to two thirds of the patients, and keep the rest for testing.

# %%
import tempfile
from pathlib import Path

import pandas as pd

import pyjm

pbc2, pbc2_id = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
train, test = pbc2[pbc2["id"] % 3 != 1], pbc2[pbc2["id"] % 3 == 1]
events = pbc2_id[pbc2_id["id"] % 3 != 1]

mixed = pyjm.mvglmer("log(serBilir) ~ year + (year | id)", train)
cox = pyjm.cox_fit('Surv(years, status != "alive") ~ drug + age', events)
fit = pyjm.mv_joint_model_bayes(mixed, cox, time_var="year")

# %% [markdown]
# ## One patient
#
# Here is patient 4, known to be free of the event at year 4.

# %%
patient = test[(test["id"] == 4) & (test["year"] <= 4)]
prediction = pyjm.survfit_jm(fit, patient, times=[5, 6, 8, 10], last_time=4)
print(prediction)
prediction.plot()

# %% [markdown]
# Bilirubin has been rising, and the chance of reaching year 8 without an event is about 0.4. The
# interval is wide because five visits say only so much about this patient's trend. The next figure
# shows the outlook as of each visit: it holds up through the first year, and then darkens with the
# two high values.

# %%
prediction.plot("visits")

# %% [markdown]
# The marker can be forecast too. `lower` and `upper` bound its true value, and the wider prediction
# interval bounds a new measurement. The expected event time is restricted to a horizon.

# %%
print(fit.predict(patient, times=[5, 6], last_time=4).round(2).to_string())
print(pyjm.expected_event_time(fit, patient, t_horiz=14, last_time=4).round(2).to_string())

# %% [markdown]
# ## How good are the predictions?
#
# For the test patients who are at risk at year 3, we predict an event by year 7 from what was known
# by year 3. The rival is a Cox model with the bilirubin at entry to the trial.

# %%
rival = pyjm.cox_fit('Surv(years, status != "alive") ~ drug + age + log(serBilir)', events)
test_events = pbc2_id[pbc2_id["id"] % 3 == 1]
models = {"joint": (fit, test), "Cox": (rival, test_events)}
scores = {
    (score.measure, name): [score.estimate, score.lower, score.upper]
    for measure in (pyjm.auc_jm, pyjm.cindex_jm, pyjm.prederr_jm)
    for name, (model, data) in models.items()
    for score in [measure(model, data, t_start=3, t_horiz=7)]
}
print(pd.DataFrame(scores, ["estimate", "lower", "upper"]).T.round(3))

# %% [markdown]
# The joint model does better on all three: a higher AUC and concordance, and a lower Brier score.
# But only 78 test patients are at risk, and the intervals overlap. `pyjm.cross_validate(fit)` would
# let every patient be scored.

# %%
roc = pyjm.roc_jm(fit, test, t_start=3, t_horiz=7)
print(roc)
roc.plot()
pyjm.calibration_jm(fit, test, t_start=3, t_horiz=7, groups=4).plot()

# %% [markdown]
# Flagging those with a risk above about 0.35 finds three fifths of the cases, and under a tenth of
# the controls. The observed risk rises across the groups. In the second it is well above the
# predicted 0.1, though there are only about 20 patients in a group.
#
# ## Does the slope add anything?

# %%
with_slope = fit.update(formulas={"log(serBilir)": ["value", "slope"]})
criteria = pyjm.compare_jm(value=fit, with_slope=with_slope)
print(criteria[["DIC", "WAIC", "LPML", "LOO", "LOO_diff", "LOO_diff_se"]].round(1))

# %% [markdown]
# Every criterion leans towards the slope, but the difference in LOO is less than its standard
# error. As a check on the simpler model, the observed Kaplan-Meier curve lies among those of the
# cohorts that it simulates.

# %%
fit.plot("ppc_survival")

# %% [markdown]
# ## Taking the model elsewhere
#
# A saved fit holds no patient's rows, and predicts just as before.

# %%
with tempfile.TemporaryDirectory() as folder:
    fit.save(Path(folder) / "pbc.pyjm")
    loaded = pyjm.load_fit(Path(folder) / "pbc.pyjm")
again = pyjm.survfit_jm(loaded, patient, times=[5, 6, 8, 10], last_time=4)
print(again.table.equals(prediction.table))
