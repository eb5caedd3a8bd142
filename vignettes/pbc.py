# %% [markdown]
# # Joint models for the PBC trial
#
# This page fits the six models of Dimitris Rizopoulos's vignette *Multivariate Joint Models*
# (JMbayes, 2018), and sets pyjm's estimates beside the ones printed there.
#
# The Mayo Clinic followed 312 patients with primary biliary cirrhosis. `pbc2` has a row for each
# visit, and `pbc2.id` a row for each patient. The event is death or a liver transplant.

# %%
import numpy as np

import pyjm
from pyjm import cox_fit, mv_joint_model_bayes, mvglmer

pbc2, pbc2_id = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
pbc2_id["Time"] = pbc2_id["years"]
pbc2_id["event"] = pbc2_id["status"] != "alive"


def beside(table, means, sds):
    """Our estimates next to the published ones."""
    ours = table[["PostMean", "StDev"]].assign(published=means, its_sd=sds)
    print(ours.round(4).to_string())


# %% [markdown]
# ## One marker
#
# A joint model is put together from a mixed model for the marker and a Cox model for the event.
# The hazard at any time then depends on the marker's true value at that time, free of its
# measurement error.

# %%
mixed1 = mvglmer(["log(serBilir) ~ year + (year | id)"], data=pbc2, families=["gaussian"])
cox = cox_fit("Surv(Time, event) ~ drug + age", data=pbc2_id)
fit1 = mv_joint_model_bayes(mixed1, cox, time_var="year")
print(fit1.summary())

# %% [markdown]
# Sampling went on until every R-hat was at most 1.01 and every effective sample size at least
# 400. The chains are easy to check by eye as well.

# %%
fit1.plot("trace")

# %%
beside(fit1.summary().survival, [-0.0580, 0.0430, 1.3054], [0.1578, 0.0078, 0.0829])

# %% [markdown]
# ## Why the longitudinal estimates differ
#
# The yearly rise in bilirubin is about one standard deviation above the published 0.1764.
# JMbayes fits the mixed model first, and the longitudinal table that it prints is that first
# fit's. So is ours, if we ask the mixed model alone:

# %%
published = [0.4956, 0.1764, 0.3489], [0.0596, 0.0130, 0.0067]
beside(mixed1.summary().longitudinal["log(serBilir)"], *published)

# %%
beside(fit1.summary().longitudinal["log(serBilir)"], *published)

# %% [markdown]
# pyjm samples all the parameters together. Patients whose bilirubin climbs fastest leave the trial
# soonest, and the joint posterior learns from their early events that their slopes were steep. A
# mixed model alone cannot, so it understates the average rise.
#
# ## Two markers
#
# Spider naevi are present or absent, so they get a logistic mixed model. All three random effects
# are correlated.

# %%
mixed2 = mvglmer(
    ["log(serBilir) ~ year + (year | id)", "spiders ~ year + (1 | id)"],
    data=pbc2,
    families=["gaussian", "binomial"],
)
fit2 = mv_joint_model_bayes(mixed2, cox, time_var="year")
beside(fit2.summary().survival, [-0.0985, 0.0422, 1.2678, 0.0562], [0.1536, 0.0079, 0.0957, 0.0435])

# %%
fit2.plot("forest")

# %% [markdown]
# The fit can now [predict](prediction.md) for a patient, from their visits so far.

# %%
patient = pbc2[(pbc2.id == 2) & (pbc2.year < 7)]
pyjm.survfit_jm(fit2, patient, times=[8, 10, 12, 14]).plot()

# %% [markdown]
# ## Slopes and areas
#
# The hazard can also depend on how fast a marker is changing, or on its accumulated history. pyjm
# derives these terms from the mixed model's formula.

# %%
fit3 = fit2.update(formulas={"log(serBilir)": ["value", "slope"], "spiders": "area"})
beside(
    fit3.summary().survival,
    [-0.1139, 0.0430, 1.2288, 2.0192, -0.0077],
    [0.1677, 0.0079, 0.1106, 0.9277, 0.0078],
)

# %% [markdown]
# The slope's coefficient is where a full posterior matters most. A patient's slope is poorly
# measured, and the event itself is evidence about it; slopes that are estimated without that
# evidence give a weaker association.
#
# JMbayes's hand-written terms work too, and give the same model:

# %%
by_hand = {
    "log(serBilir)": [
        "value",
        {"fixed": "~ 1", "random": "~ 1", "indFixed": 2, "indRandom": 2, "name": "slope"},
    ],
    "spiders": {
        "fixed": "~ 0 + year + I(year^2/2)",
        "random": "~ 0 + year",
        "indFixed": [1, 2],
        "indRandom": 1,
        "name": "area",
    },
}
print(fit2.update(formulas=by_hand).coef().round(4).to_string())

# %% [markdown]
# ## Interactions and shrinkage
#
# Letting each association differ by treatment doubles their number, so a shrinkage prior is put on
# them. The published fit applies that prior to the coefficients in the data's own units, which is
# what `"autoscale": False` does.

# %%
fit4 = fit3.update(
    interactions={
        "log(serBilir)": "~ drug",
        "log(serBilir)_slope": "~ drug",
        "spiders_area": "~ drug",
    },
    priors={"shrink_alphas": True, "autoscale": False},
)
beside(
    fit4.summary().survival,
    [-0.1388, 0.0412, 1.2508, -0.0072, 0.7845, 0.3660, -0.0126, 0.0110],
    [0.3267, 0.0065, 0.1168, 0.1352, 0.8128, 0.6454, 0.0102, 0.0131],
)

# %% [markdown]
# In those units the slope is shrunk hardest merely because its coefficient is a large number, and
# time in days would give another answer. By default pyjm shrinks the effect of one standard
# deviation of each term, which does not depend on units:

# %%
print(fit4.update(priors={"shrink_alphas": True}).summary().survival.iloc[:, :2].round(4))

# %% [markdown]
# ## An association that changes with time
#
# `tve()` makes a coefficient a penalised spline in time. The plot can lay the constant estimate
# over it. The hazard ratio seems to fall during follow-up, from nearly 5 to about 2, though its
# band is wide at both ends.

# %%
varying = fit1.update(interactions={"log(serBilir)_value": "~ 0 + tve(Time, df = 8)"})
varying.plot("tv_effect", constant=fit1, scale="hr", cut_time=12)

# %% [markdown]
# ## Left, right and interval censoring
#
# The trial has only right censoring, so, like the original, we make some up: each censored patient
# becomes right, left or interval censored at random. The codes are R's.

# %%
rng = np.random.default_rng(1)
made_up = rng.choice([0, 2, 3], size=len(pbc2_id))
pbc2_id["status3"] = np.where(pbc2_id["event"], 1, made_up)
upper = pbc2_id["years"] + rng.uniform(0, 4, size=len(pbc2_id))
pbc2_id["yearsU"] = upper.where(pbc2_id["status3"] == 3)
print(pbc2_id["status3"].value_counts().sort_index().to_dict())

weibull = pyjm.survreg('Surv(years, yearsU, status3, type = "interval") ~ drug + age', pbc2_id)
censored = mv_joint_model_bayes(mixed1, weibull, time_var="year")
beside(censored.summary().survival, [-0.0508, 0.0228, 0.7072], [0.1221, 0.0063, 0.0583])

# %% [markdown]
# The made-up censoring is not the same draw as the published one, so only the pattern can be
# compared: giving events to patients who were well dilutes the association. Although `survreg` fits
# an accelerated failure time model, the joint model is a relative-risk model as before, with a
# spline for its baseline hazard.

# %%
censored.plot("baseline_hazard")
