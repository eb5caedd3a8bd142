# Records the answers of R's survival, so that tests/test_accuracy.py needs no R.
# From the repository root: Rscript tests/reference/accuracy.R
library(survival)

visits <- read.csv("pyjm/data/pbc2.csv", na.strings = "")

# The test derives the same columns.
cohort <- function(tied) within(visits[!duplicated(visits$id), ], {
  time <- if (tied) ceiling(years) else years + id * 1e-6
  rate <- 0.03 * if (tied) ceiling(serBilir) else serBilir * age / 50
  risk <- 1 - exp(-5 * rate)
  state <- factor(status, c("alive", "dead", "transplanted"))
  event <- status != "alive"
  entry <- time * (id %% 4) / 8
})

scores <- function(d, competing) {
  d <- d[d$time > 2, ]
  d$case <- as.numeric(d$time <= 7 & if (competing) d$state == "dead" else d$event)
  # Just past 7, since one who is censored at the horizon itself is not a control.
  d$weight <- drop(rttright(Surv(time, event) ~ 1, d, times = 7 + 1e-7, timefix = FALSE))
  d$group <- floor((rank(d$risk) - 0.5) * 4 / nrow(d))
  known <- d[d$weight > 0, ]
  curve <- loess(case ~ risk, known, weight, degree = 1, surface = "direct")
  answers <- list(
    brier = weighted.mean((d$case - d$risk)^2, d$weight),
    auc = concordance(case ~ risk, known, weights = weight)$concordance,
    ici = mean(abs(pmin(pmax(predict(curve, d), 0), 1) - d$risk))
  )
  if (competing) {
    s <- summary(survfit(Surv(time, state) ~ group, d, conf.type = "logit"), 7)
    return(c(answers, list(observed = s$pstate[, 2], lower = s$lower[, 2], upper = s$upper[, 2])))
  }
  s <- summary(survfit(Surv(time, event) ~ group, d, conf.type = "logit"), 7)
  uno <- concordance(Surv(time, event) ~ risk, d, timewt = "n/G2", ymax = 7, reverse = TRUE)
  c(answers, list(
    observed = 1 - s$surv, lower = 1 - s$upper, upper = 1 - s$lower, concordance = uno$concordance
  ))
}

horizons <- c(2, 3, 7, 20)

cox <- function(formula, d) {
  fit <- coxph(formula, d, model = TRUE)
  risks <- sapply(1:5, function(i) {
    survival <- summary(survfit(fit, d[i, ]), horizons, extend = TRUE)$surv
    1 - survival / survival[1]
  })
  list(coefficients = unname(coef(fit)), risks = t(risks))
}

competing_cox <- function(d) {
  fit <- coxph(Surv(time, state) ~ age + log(serBilir), d, id = id)
  curves <- survfit(fit, d[1:5, ], start.time = 2, p0 = c(1, 0, 0))
  states <- summary(curves, horizons[-1], extend = TRUE)$pstate
  list(coefficients = unname(coef(fit)), risks = aperm(states, c(2, 3, 1))[, -1, ])
}

answers <- lapply(c(untied = FALSE, tied = TRUE), function(tied) {
  d <- cohort(tied)
  list(
    single = scores(d, FALSE),
    competing = scores(d, TRUE),
    plain = cox(Surv(time, event) ~ age + log(serBilir), d),
    delayed = cox(
      Surv(entry, time, event) ~ age + log(serBilir) + offset(-albumin) + strata(sex), d
    )
  )
})
answers$competing_cox <- competing_cox(cohort(FALSE))
answers$survival <- as.character(packageVersion("survival"))
jsonlite::write_json(
  answers, "tests/reference/accuracy_r.json", digits = I(15), auto_unbox = TRUE, pretty = TRUE
)
