# Records coxph's answers under competing risks, so that tests/test_competing.py needs no R.
# From the repository root: Rscript tests/reference/competing_risks.R
library(survival)

visits <- read.csv("pyjm/data/pbc2.csv", na.strings = "")
wide <- visits[!duplicated(visits$id), ]
wide$drug <- factor(wide$drug, c("placebo", "D-penicil"))
causes <- c("transplanted", "dead")
wide$status <- factor(wide$status, c("alive", causes))
long <- wide[rep(seq_len(nrow(wide)), each = 2), ]
long$CR <- factor(rep(causes, nrow(wide)), causes)
long$status2 <- as.character(long$status) == long$CR

# R gives NA to the columns that the strata make redundant.
answer <- function(fit) {
  kept <- !is.na(coef(fit))
  variance <- if (is.null(fit$naive.var)) fit$var else fit$naive.var
  list(names = names(coef(fit))[kept], coef = unname(coef(fit)[kept]),
       se = sqrt(diag(variance))[kept], robust_se = sqrt(diag(fit$var))[kept],
       loglik = fit$loglik[2])
}
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-12)
formulas <- c(
  "Surv(years, status2) ~ (age + drug) * strata(CR)",
  "Surv(years, status2) ~ drug + age:strata(CR) + cluster(id)",
  "Surv(years, status2) ~ (age + albumin):strata(CR) + strata(drug)"
)
answers <- list(
  versions = paste(R.version.string, "with survival", packageVersion("survival")),
  factor = answer(coxph(Surv(years, status) ~ age + drug, wide, id = id, ties = "efron",
                        robust = TRUE, control = tight)),
  long = sapply(formulas, function(f) answer(coxph(as.formula(f), long, control = tight)),
                simplify = FALSE)
)
jsonlite::write_json(answers, "tests/reference/competing_risks.json", auto_unbox = TRUE,
                     digits = I(12), pretty = TRUE)
