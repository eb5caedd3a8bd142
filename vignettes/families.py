# %% [markdown]
# # Markers that are not normal
#
# Few of the PBC trial's markers are normal as they stand. [Families](../docs/families.md) lists
# what pyjm offers for them; this page tries five.

# %%
import pandas as pd

import pyjm
from pyjm import compare_jm, cox_fit, mv_joint_model_bayes, mvglmer

pbc2 = pyjm.load_data("pbc2")
cox = cox_fit('Surv(years, status != "alive") ~ drug + age', pyjm.load_data("pbc2.id"))


def joint(formulas, families, **options):
    mixed = mvglmer(formulas, pbc2, families, **options)
    return mv_joint_model_bayes(mixed, cox, time_var="year")


def show(fit):
    summary = fit.summary()
    for table in (*summary.longitudinal.values(), summary.survival):
        print(table[["PostMean", "StDev", "2.5%", "97.5%"]].round(3).to_string(), end="\n\n")


# %% [markdown]
# ## Outliers: Student's t
#
# Prothrombin time has a few wild values even on the log scale. Under normal errors they inflate σ
# and drag their patients' curves with them.

# %%
formula = "log(prothrombin) ~ year + (year | id)"
normal, robust = joint(formula, "gaussian"), joint(formula, "student_t")
show(normal)
show(robust)
print(compare_jm(normal=normal, robust=robust)[["LOO", "LOO_diff", "LOO_diff_se"]].round(1))

# %% [markdown]
# The errors have under 3 degrees of freedom, and the t model's LOO is better by about 1,000, or
# four standard errors. (`compare_jm` warns that a few patients make that figure rough.) The choice
# matters for the hazard too: the association rises from about 9 to about 13.
#
# ## A detection limit
#
# **The trial had no such limit: we impose one.** Suppose that the assay could not read bilirubin
# below 1 mg/dl. The response is then `cbind(value, code)`, where a code of 1 or true says that the
# truth is below the value. We compare that with taking the limit as if it had been measured.

# %%
pbc2["bilirubin"] = pbc2["serBilir"].clip(lower=1)
pbc2["is_below"] = pbc2["serBilir"] < 1
print(f"{pbc2['is_below'].mean():.0%} of the values are below the imposed limit")
trend = " ~ year + (year | id)"
fits = {
    "all values": joint("log(serBilir)" + trend, "gaussian"),
    "limit as value": joint("log(bilirubin)" + trend, "gaussian"),
    "censored": joint("cbind(log(bilirubin), is_below)" + trend, "censored_normal"),
}
means = {
    name: [*fit.fixef(), *fit.draws("sigmas").mean(), *fit.draws("alphas").mean()]
    for name, fit in fits.items()
}
print(pd.DataFrame(means, ["(Intercept)", "year", "sigma", "association"]).round(2))

# %% [markdown]
# Taking the limit as the value raises the intercept and shrinks σ. The censored model errs the
# other way by a little less, because it fills in a normal lower tail and log bilirubin is skewed
# to the right. A censored model leans on normality where nothing is seen. The association hardly
# moves in either.
#
# ## Ordered categories
#
# Edema is absent, present without diuretics, or present despite them. The ordinal family takes that
# order from the column's categories.

# %%
edema = joint("edema ~ year + (1 | id)", "ordinal")
show(edema)
edema.plot("ppc_markers")

# %% [markdown]
# A patient's odds of a worse category grow by a factor of about 1.6 a year, and each unit of those
# log odds multiplies the hazard by about 1.4. In the check the categories are numbered from 1.
# Replicates match their shares, and follow the rise over time apart from a bump near year 5.
#
# ## Counts and positive values
#
# Platelet counts vary far more than a Poisson model allows, and the enzyme SGOT is positive and
# skewed. Both families have a log link. `independent=True` leaves out the correlation between the
# two outcomes' random effects.

# %%
both = joint(
    ["platelets ~ year + (1 | id)", "SGOT ~ year + (1 | id)"],
    ["negative_binomial", "gamma"],
    independent=True,
)
show(both)
both.plot("trajectories", ids=[2, 7, 15])

# %% [markdown]
# Fewer platelets and more SGOT both go with a higher hazard. The associations are per unit of the
# log mean, so doubling SGOT multiplies the hazard by about 2^1.7, or 3.3. The curves are in the
# markers' own units, and their bands are for a patient's mean, not for single measurements.
