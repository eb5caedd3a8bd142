# %% [markdown]
# # Two years of markers, and the outlook to year five
#
# This page fits [the binary-event model](../docs/binary-events.md) to real data. Among the PBC
# patients who are alive with their own liver at year 2, it predicts death or a transplant by year 5
# from the markers of those first two years.
#
# ## Censoring
#
# A yes/no outcome has no place for a patient whose follow-up ends, with no event, before year 5.

# %%
import pandas as pd

import pyjm

pbc2, pbc2_id = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
at_risk = pbc2_id[pbc2_id["years"] > 2]
at_risk = at_risk.assign(
    event=(at_risk["years"] <= 5) & (at_risk["status"] != "alive"),
    censored=(at_risk["years"] < 5) & (at_risk["status"] == "alive"),
)
print(len(at_risk), "at risk;", at_risk[["event", "censored"]].sum().to_dict())

# %% [markdown]
# Seven of the 278 are censored in that way, and **we leave them out**. That overstates the risk a
# little, as they are known to have got part of the way. The last section bounds the effect. With
# much censoring, fit the [time to the event](prediction.md) instead.
#
# ## Four models

# %%
patients = at_risk[~at_risk["censored"]]
early = pbc2[pbc2["year"] <= 2]
visits = early[early["id"].isin(patients["id"])]

formulas = [
    "log(serBilir) ~ year + (year | id)",
    "albumin ~ year + (1 | id)",
    "log(prothrombin) ~ year + (1 | id)",
]


def joint_fit(errors, visits=visits, patients=patients, **link):
    mixed = pyjm.mvglmer(formulas, visits, errors=errors)
    event = pyjm.binary_fit("event ~ age", patients, **link)
    return pyjm.mv_joint_model_bayes(mixed, event, time_var="year", at=2)


normal, heavy = pyjm.JointErrors(), pyjm.JointErrors(tails="t")
skewed = pyjm.JointErrors(tails="t", skew="half_normal")
fits = {
    "Probit-Normal": joint_fit(normal),
    "Probit-GT": joint_fit(heavy),
    "Probit-SGTN": joint_fit(skewed),
    "SGTN-SGTN": joint_fit(skewed, link="t", skew="half_normal"),
}
columns = ["DIC", "LPML", "LOO_diff", "LOO_diff_se", "event_LOO_diff", "event_LOO_diff_se"]
print(pyjm.compare_jm(**fits)[columns].round(1).to_string())

# %% [markdown]
# The markers' errors are far from normal: heavy tails gain over 700 in LOO, and skew about 18 more,
# which is less than two standard errors. For the event none of that matters. All four models are
# within a standard error of the best, and the skewed t link gains nothing. The two skewed fits are
# hard ones, and take most of this page's 20 minutes on one core. `compare_jm()` warns that one
# or two patients sway three of the fits, so these differences are rough.

# %%
fit = fits["Probit-GT"]
columns = ["PostMean", "StDev", "2.5%", "97.5%"]
print(fit.summary().binary[columns].round(3), end="\n\n")
print(fits["SGTN-SGTN"].summary().errors[[*columns, "P(>0)"]].round(3), end="\n\n")
print(fits["SGTN-SGTN"].summary().binary.loc[["delta", "nu_link"], columns].round(2))
fits["SGTN-SGTN"].plot("link", groups=6)

# %% [markdown]
# High bilirubin and low albumin at year 2 raise the risk; given those, prothrombin adds nothing
# that can be seen. Albumin's errors have a long left tail, and prothrombin's a long right one. With
# 69 events, the sign of the link's skew is unknown.
#
# ## How well it predicts
#
# Each patient is predicted by a fit that left them out. The rival is a logistic regression on each
# patient's last measurements.

# %%
last = visits.sort_values("year").groupby("id").tail(1).merge(patients[["id", "event"]])
regression = pyjm.binary_fit(
    "event ~ age + log(serBilir) + albumin + log(prothrombin) + cluster(id)", last, link="logit"
)
table = visits.merge(patients[["id", "event"]])
rivals = {"Last values": (regression, last)}
rivals |= {name: (fits[name], table) for name in ("Probit-Normal", "Probit-GT")}
for name, (model, data) in rivals.items():
    folds = pyjm.cross_validate(model)
    auc, mse = pyjm.auc_jm(folds, data), pyjm.prederr_jm(folds, data)
    print(
        f"{name:14} AUC {auc.estimate:.3f} ({auc.lower:.3f}, {auc.upper:.3f})"
        f"  MSE {mse.estimate:.3f} ({mse.lower:.3f}, {mse.upper:.3f})"
    )

# %% [markdown]
# The joint models are ahead by about 0.01 in AUC, a small part of the intervals' width. Heavy tails
# add nothing to that. With three or four visits each, the last measurements already say nearly all
# that the markers can.
#
# ## What leaving out the censored patients did
#
# The truth lies between two extremes: none of them had the event by year 5, or all of them did.

# %%
everyone = early[early["id"].isin(at_risk["id"])]
worst = at_risk.assign(event=at_risk["event"] | at_risk["censored"])
bounds = {"none": joint_fit(normal, everyone, at_risk), "left out": fits["Probit-Normal"]}
bounds["all"] = joint_fit(normal, everyone, worst)
rows = {
    name: {**own.draws("alphas").mean(), "mean risk": own.predict_event(everyone)["mean"].mean()}
    for name, own in bounds.items()
}
print(pd.DataFrame(rows).round(2))

# %% [markdown]
# The mean risk moves by 0.02 between the extremes, and the associations by about a posterior SD or
# less.
