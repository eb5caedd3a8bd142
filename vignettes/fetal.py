# %% [markdown]
# # Predicting macrosomia from fetal growth
#
# This is the analysis of Kim and Albert's *A Class of Joint Models for Multivariate Longitudinal
# Measurements and a Binary Event*, on a **simulated** study. Their data are not public, so
# [ours](../data/README.md) is drawn from their largest model, with the effects that they report.
# No row describes a real pregnancy, and the numbers below say nothing about fetal growth.
#
# Each fetus has up to four scans of three dimensions: BPD, MAD and FL. The event is macrosomia at
# birth. We fit to 60% of the 1,474 pregnancies, and predict the rest.

# %%
import pandas as pd

import pyjm

scans, births = pyjm.load_data("fetal"), pyjm.load_data("fetal.id")
train, test = (scans[scans["set"] == part] for part in ("train", "test"))
known, unknown = (births[births["set"] == part] for part in ("train", "test"))
print(births.groupby("set")["macrosomia"].agg(["size", "sum"]))

# %% [markdown]
# ## Ten models
#
# The mean curves are cubic splines, and each fetus has its own level and slope in each dimension.
# The event depends on how far the fetus is from the mean curves at week 39. (The paper gives each
# fetus a whole spline, which is `({curve} | id)`. Four scans [say little about those 21
# effects](../docs/joint-errors.md#reading-a-fit), and that fit is
# [slower](../docs/speed.md#binary-events-and-skewed-errors).)
#
# A model's name is its link and then its errors. GT has heavy tails, and S adds a skew, which a
# last E makes exponential and a last N half-normal. This page takes 45 minutes on one core.

# %%
covariates = "Age + BMI + SGA + Smoking"
curve = "tps(ga, degree = 3, knots = c(18.86, 26.14, 33.71))"
formulas = [f"{y} ~ {covariates} + {curve} + (ga | id)" for y in ("BPD", "MAD", "FL")]

skews = {"SProbitE": "exponential", "SProbitN": "half_normal"}
skews |= {"SGTE": "exponential", "SGTN": "half_normal"}


def joint_fit(name):
    link, law = name.split("-")
    errors = pyjm.JointErrors("t" if "GT" in law else "normal", skews.get(law), by="visit")
    mixed = pyjm.mvglmer(formulas, train, errors=errors)
    event = pyjm.binary_fit(
        f"macrosomia ~ {covariates}", known, "t" if "GT" in link else "probit", skews.get(link)
    )
    return pyjm.mv_joint_model_bayes(mixed, event, time_var="ga", at=39)


names = ["Probit-Normal", "SProbitE-Normal", "SProbitN-Normal", "GT-GT", "SGTE-GT", "SGTN-GT"]
names += ["SGTE-SGTE", "SGTN-SGTE", "SGTE-SGTN", "SGTN-SGTN"]
fits = {name: joint_fit(name) for name in names}
print("All converged:", all(fit.converged for fit in fits.values()))

# %% [markdown]
# ## Table 1: which model fits best

# %%
columns = ["DIC", "pD", "LPML", "LOO_diff", "LOO_diff_se", "mc_error", "event_DIC", "event_LPML"]
print(pyjm.compare_jm(**fits)[columns].round(1).to_string())

# %% [markdown]
# The criteria have the random effects and the latent variables integrated out, so they cannot be
# set beside the paper's, which are conditional. Heavy tails matter most, and skewed errors gain a
# further 30 or so in DIC. The `event_` columns judge the link alone. A skewed link gains about 10
# there, and a symmetric t link is worse than the probit. The data cannot tell an exponential skew
# from the half-normal one that made them, in the errors or in the link. `compare_jm` warns that a
# few subjects sway the three fits with normal errors.
#
# The residuals show the same. They leave the envelope of the normal model, and keep to that of the
# skewed t.

# %%
plain, best = fits["Probit-Normal"], fits["SGTN-SGTN"]
plain.plot("qq")
best.plot("qq")

# %% [markdown]
# ## Table 2: growth

# %%
summary = best.summary(interval="hpd")
columns = ["PostMean", "StDev", "HPD lower", "HPD upper"]
tables = {y: table.loc[covariates.split(" + ")] for y, table in summary.longitudinal.items()}
print(pd.concat(tables)[columns].round(3), end="\n\n")
print(summary.errors[[*columns, "P(>0)"]].round(3))
best.plot("mean_curves")

# %% [markdown]
# The true θ are -0.072, -1.983 and 1.243, and ν is 3.924. The first θ is too small for its sign to
# be known, as `P(>0)` says.
#
# ## Table 3: the event

# %%
print(summary.binary[columns].round(3), end="\n\n")
print(summary.ratios.round(3).to_string(), end="\n\n")
print(f"P(delta > 0) = {(best.draws('delta')['delta'] > 0).mean():.2f}")
best.plot("link")

# %% [markdown]
# The true δ is -21.6, at the edge of its interval. Past about 5, the data know only the ratios of γ
# and α to |δ|, and the prior sets their common size. The ratios, in the second table, are far
# better known: the true ones for the three deviations are 0.046, 0.073 and -0.001.
#
# ## Table 4: predicting the test set
#
# The paper's intervals are across the posterior draws, for this one test set. The bootstrap's show
# how a score would vary from one test set to the next.


# %%
def scores(fit, visits):
    row = {}
    for name, score in {"AUC": pyjm.auc_jm, "MSE": pyjm.prederr_jm}.items():
        found = score(fit, visits, event_data=unknown)
        spread = found.across_draws
        row[name, "across draws"] = f"{spread.mean:.3f} ({spread.lower:.3f}, {spread.upper:.3f})"
        row[name, "bootstrap"] = f"{found.estimate:.3f} ({found.lower:.3f}, {found.upper:.3f})"
    return pd.Series(row)


print(pd.DataFrame({name: scores(fit, test) for name, fit in fits.items()}).T.to_string())
pyjm.roc_jm(best, test, event_data=unknown).plot()

# %% [markdown]
# Here the flexible models gain nothing, although the largest is the true one. The ten AUCs lie
# within 0.005 of one another, and the plain Probit-Normal has as small an error as any. A link does
# little to the order of the risks, and heavy tails change the estimated growth of only the few
# fetuses with an outlying scan.
#
# ## Predicting earlier
#
# `predict_event` takes any number of scans. Here is one pregnancy, as its scans come in.

# %%
own = test[test["id"] == test.groupby("id")["MAD"].max().idxmax()]
outlook = {week: best.predict_event(own[own["ga"] <= week]).iloc[0] for week in own["ga"]}
print(pd.DataFrame(outlook).T.drop(columns="id").rename_axis("week").round(3))
