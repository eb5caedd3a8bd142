# Records the answers of coxph and survreg, so that tests/test_event_models.py needs no R.
# From the repository root: Rscript tests/reference/event_models.R
library(survival)
library(splines)

visits <- read.csv("pyjm/data/pbc2.csv", na.strings = "")
visits$drug <- factor(visits$drug, c("placebo", "D-penicil"))
visits$sex <- factor(visits$sex, c("male", "female"))
visits$edema <- factor(visits$edema, c("No edema", "edema no diuretics", "edema despite diuretics"))

# The test's fixture derives the same columns.
subjects <- within(visits[!duplicated(visits$id), ], {
  whole <- ceiling(years)
  centre <- id %% 20
  kind <- ifelse(status2 == 1, 1 + id %% 3, 0)
  lower <- ifelse(kind == 2, NA, years)
  upper <- ifelse(kind == 0, NA, ifelse(kind == 3, years + 1, years))
})
rows <- within(visits, {
  stop <- ave(year, id, FUN = function(t) c(t[-1], NA))
  event <- status2 * is.na(stop)
  stop <- ifelse(is.na(stop), years, stop)
})
tables <- list(subjects = subjects, rows = rows)

cox_cases <- c(
  plain = 'Surv(years, status != "alive") ~ drug + age',
  interaction = "Surv(years, status2) ~ drug * sex + edema + log(serBilir)",
  tied = "Surv(whole, status2) ~ drug + age + sex",
  rounding_ties = "Surv(whole * albumin / 7 / albumin, status2) ~ drug + age",
  zero_times = "Surv(whole - 1, status2) ~ drug + age",
  all_events = "Surv(years) ~ drug + age",
  one_two = "Surv(years, status2 + 1) ~ drug",
  stratified = "Surv(whole, status2) ~ drug + age + strata(sex, edema)",
  distant_strata = "Surv(years, status2) ~ I(age + 200 * centre) + strata(centre)",
  clustered = "Surv(whole, status2) ~ drug + age + cluster(centre)",
  offset = "Surv(years, status2) ~ drug + age + offset(log(serBilir))",
  large_offset = "Surv(years, status2) ~ drug + age + offset(age / 4)",
  only_offset = "Surv(years, status2) ~ offset(log(serBilir))",
  missing = "Surv(years, status2) ~ drug + log(serChol) + platelets",
  null = "Surv(years, status2) ~ 1",
  only_strata = "Surv(whole, status2) ~ strata(sex)",
  spline = "Surv(years, status2) ~ ns(age, 3) + bs(albumin, 4)",
  skewed = "Surv(years, status2) ~ I(serBilir^3) + alkaline",
  seconds = "Surv(years * 31557600, status2) ~ I(age * 31557600) + I(albumin / 1e6)",
  calendar_year = "Surv(years, status2) ~ I(1980 - age) + I(1974 + id %/% 32) * drug",
  distant_entry = "Surv(200 * centre, 200 * centre + years, status2) ~ I(age + 50 * centre)",
  delayed_entry = "Surv(age, age + years, status2) ~ drug + log(serBilir)",
  tied_entry = "Surv(floor(age), floor(age) + whole, status2) ~ drug + albumin + strata(sex)"
)
start_stop_cases <- c(
  start_stop = "Surv(year, stop, event) ~ drug + log(serBilir) + albumin",
  start_stop_clustered = "Surv(year, stop, event) ~ drug + log(serBilir) + cluster(id)",
  start_stop_everything =
    "Surv(year, stop, event) ~ platelets + age + strata(sex) + offset(log(serBilir)) + cluster(id)"
)
survreg_cases <- c(
  right = "Surv(years, status2) ~ drug + age",
  left = 'Surv(years, status2, type = "left") ~ drug + age',
  interval = 'Surv(years, years + 1, 3 * status2, type = "interval") ~ drug + age',
  mixed = 'Surv(years, years + 1, kind, type = "interval") ~ drug + age + log(serBilir)',
  interval2 = 'Surv(lower, upper, type = "interval2") ~ drug + age',
  current_status = 'Surv(whole, whole, 2 * (id %% 16 < whole), type = "interval") ~ drug + age',
  short = 'Surv(years, years + 1e-4, 3 * status2, type = "interval") ~ drug + age',
  very_short = 'Surv(years, years + 1e-6, 3 * status2, type = "interval") ~ drug + age',
  strata = 'Surv(lower, upper, type = "interval2") ~ drug + age + strata(edema)',
  clustered = "Surv(years, status2) ~ drug + age + cluster(centre)",
  clustered_mixed = 'Surv(lower, upper, type = "interval2") ~ drug + age + cluster(centre)',
  offset = "Surv(years, status2) ~ drug + age + offset(-log(serBilir))",
  null = "Surv(years, status2) ~ 1",
  seconds = "Surv(years * 31557600, status2) ~ I(age * 31557600) + I(1974 + id %/% 32)"
)

cox_answer <- function(text, table) {
  fit <- coxph(as.formula(text), tables[[table]], eps = 1e-12, toler.chol = 1e-14, iter.max = 100)
  answer <- list(formula = text, table = table, n = fit$n, loglik = I(fit$loglik),
                 concordance = unname(fit$concordance[c("concordance", "std")]))
  if (is.null(coef(fit))) return(answer)
  report <- summary(fit)
  # coxph's Wald test drops a column whose variance is tiny, so it depends on the units.
  if (grepl("31557600", text)) {
    z <- report$coefficients[, "z"]
    fit$wald.test <- sum(z * solve(cov2cor(vcov(fit)), z))
  }
  # Its robust score test leaves out the offset, so take it from the score residuals at zero.
  if (!is.null(fit$rscore) && grepl("offset", text)) {
    null <- coxph(as.formula(text), tables[[table]], iter.max = 0, model = TRUE)
    scores <- residuals(null, "score", collapse = null$model[["(cluster)"]])
    fit$rscore <- sum(colSums(scores) * solve(crossprod(scores), colSums(scores)))
  }
  c(answer, list(
    names = I(names(coef(fit))), columns = colnames(report$coefficients),
    coefficients = unname(report$coefficients), conf_int = unname(report$conf.int),
    tests = unname(c(report$logtest["test"], fit$wald.test, fit$score, fit$rscore))
  ))
}

# With interval-censored rows, survreg's robust errors are not the sandwich of its own likelihood.
# This is that sandwich, from central differences of psurvreg and dsurvreg.
sandwich_errors <- function(fit, dist) {
  X <- model.matrix(~ drug + age, subjects)
  theta <- c(coef(fit), if (dist != "exponential") log(fit$scale))
  by_row <- function(theta) {
    at <- function(f, t) f(t, drop(X %*% theta[1:3]), exp(c(theta, 0)[4]), dist)
    below <- function(t, open) ifelse(is.na(t), open, at(psurvreg, t))
    with(subjects, log(ifelse(kind == 1, at(dsurvreg, years), below(upper, 1) - below(lower, 0))))
  }
  scores <- apply(diag(1e-6, length(theta)), 1, function(h) by_row(theta + h) - by_row(theta - h))
  sqrt(colSums((rowsum(scores / 2e-6, subjects$centre) %*% fit$naive.var)^2))
}

survreg_answer <- function(text, dist) {
  fit <- survreg(as.formula(text), subjects, dist = dist, rel.tolerance = 1e-11, maxiter = 200)
  report <- summary(fit)$table
  if (text == survreg_cases[["clustered_mixed"]]) report[, 2] <- sandwich_errors(fit, dist)
  list(formula = text, dist = dist, columns = colnames(report), coefficients = unname(report),
       loglik = fit$loglik)
}

answers <- list(
  versions = paste(R.version.string, "with survival", packageVersion("survival")),
  cox = c(lapply(cox_cases, cox_answer, "subjects"), lapply(start_stop_cases, cox_answer, "rows"))
)
for (dist in c("weibull", "exponential", "lognormal", "loglogistic")) {
  for (name in setdiff(names(survreg_cases), if (dist == "exponential") "strata")) {
    answers$survreg[[paste(dist, name)]] <- survreg_answer(survreg_cases[[name]], dist)
  }
}
jsonlite::write_json(answers, "tests/reference/event_models.json", auto_unbox = TRUE,
                     digits = I(12), pretty = TRUE)
