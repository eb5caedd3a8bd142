# %% [markdown]
# # Competing risks and multi-state models
#
# Follow-up in the PBC trial can end in two ways: death, or a liver transplant.
# [The first vignette](pbc.md) merged them. This page keeps them apart, and then adds a state on the
# way. [Several events](../docs/several-events.md) has the details, and recurrent events.

# %%
import pyjm
from pyjm import cox_fit, mv_joint_model_bayes, mvglmer

pbc2, pbc2_id = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
mixed = mvglmer("log(serBilir) ~ year + (year | id)", pbc2)
print(pbc2_id["status"].value_counts(sort=False).to_string())

# %% [markdown]
# ## Competing risks
#
# `status` is a factor whose first level is censoring. That is all it takes: each cause gets its own
# baseline hazard, coefficients and association.

# %%
cox = cox_fit("Surv(years, status) ~ age + drug", pbc2_id)
fit = mv_joint_model_bayes(mixed, cox, time_var="year")
print(fit.summary().survival[["PostMean", "StDev", "2.5%", "97.5%", "Rhat"]].round(3).to_string())

# %% [markdown]
# Bilirubin raises both hazards. JMbayes2 gives associations of 1.18 (SD 0.20) and 1.38 (0.11) for
# this model. Age acts in opposite directions: the old die sooner, and the young get transplants.
# The drug shows no effect on either.
#
# ## A row per cause
#
# JMbayes2 users will know the long layout. It is the same model, and it also lets causes share a
# coefficient. Its Cox fit is below; for the joint fit, add
# `interactions={"log(serBilir)": "~ 0 + CR"}`, or else the causes share one association.

# %%
long = pyjm.crisk_setup(pbc2_id, "status", "alive")
print(long[["id", "years", "status", "CR", "status2"]].head(4).to_string(), end="\n\n")
print(cox_fit("Surv(years, status2) ~ (age + drug):strata(CR)", long).coef().round(3).to_string())

# %% [markdown]
# ## One patient's outlook
#
# Take what was known of patient 81 at year 5. The chance of each event, and of neither, sum to 1.

# %%
patient = pbc2.query("id == 81 and year <= 5")
outlook = pyjm.survfit_jm(fit, patient, times=[6, 8, 10], last_time=5)
print(outlook)
outlook.plot()

# %% [markdown]
# ## Who dies in the next three years?
#
# A patient who has a transplant first counts as not having died. These scores are on the fitted
# patients, so they are a little optimistic; `cross_validate` corrects that.

# %%
for name, model in {"Age and drug": cox, "With bilirubin": fit}.items():
    auc = pyjm.auc_jm(model, pbc2, t_start=5, t_horiz=8, cause="dead")
    brier = pyjm.prederr_jm(model, pbc2, t_start=5, t_horiz=8, cause="dead")
    print(f"{name}: AUC {auc.estimate:.2f}, Brier score {brier.estimate:.3f}")

# %% [markdown]
# ## A state on the way
#
# Ascites, fluid in the abdomen, marks a failing liver. Among patients who were free of it at
# entry, we take the first visit that records it as its onset, which is somewhat late. Death or
# transplantation is the final state.

# %%
onset = pbc2.query("ascites == 'Yes'").groupby("id")["year"].min()
patients = pbc2_id.query("ascites == 'No'").assign(
    onset=lambda table: table["id"].map(onset),
    has_ascites=lambda table: table["onset"].notna(),
    has_failed=lambda table: table["status"] != "alive",
)
rows = pyjm.multi_state_rows(
    patients,
    transitions={"stable": ["ascites", "failure"], "ascites": ["failure"]},
    states={"ascites": ("onset", "has_ascites"), "failure": ("years", "has_failed")},
)
print(rows.query("id == 2")[["id", "transition", "start", "stop", "event"]].to_string(), end="\n\n")
print(rows.groupby("transition", observed=True)["event"].sum().to_string())

# %%
multi = mv_joint_model_bayes(
    mixed.update(data=pbc2[pbc2["id"].isin(patients["id"])]),
    cox_fit("Surv(start, stop, event) ~ age:strata(transition)", rows),
    time_var="year",
    interactions={"log(serBilir)": "~ 0 + transition"},
)
print(multi.summary().survival[["PostMean", "StDev", "2.5%", "97.5%", "Rhat"]].round(3).to_string())

# %% [markdown]
# Bilirubin raises the hazard of all three transitions. Its association with failure is weaker
# once ascites has set in (0.95) than before (1.45).
#
# A prediction needs the patient's rows too, since they say which state the patient is in. Whatever
# they hold after `last_time` is left out. Patient 81 has ascites by year 5, so cannot be stable.

# %%
history = rows.query("id == 81")
outlook = pyjm.survfit_jm(multi, patient, times=[6, 8, 10], last_time=5, event_data=history)
print(outlook.states.pivot(index="time", columns="state", values="mean").round(2).to_string())
outlook.plot()
