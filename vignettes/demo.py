"""Bilirubin and spider naevi, jointly with death or transplant, in the PBC trial."""

import pyjm

pbc2, pbc2_id = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")

mixed = pyjm.mvglmer(
    ["log(serBilir) ~ year + (year | id)", "spiders ~ year + (1 | id)"],
    data=pbc2,
    families=["gaussian", "binomial"],
)
cox = pyjm.cox_fit('Surv(years, status != "alive") ~ drug + age', data=pbc2_id)
fit = pyjm.mv_joint_model_bayes(mixed, cox, time_var="year")
print(fit.summary())
