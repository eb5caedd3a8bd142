# Times an installed JMbayes2's predict() and tvAUC(): Rscript prediction.R FOLDER
suppressPackageStartupMessages(library(JMbayes2))
setwd(commandArgs(trailingOnly = TRUE)[1])
visits <- read.csv("visits.csv", stringsAsFactors = TRUE, na.strings = "")
events <- read.csv("events.csv", stringsAsFactors = TRUE, na.strings = "")
visits$event <- as.numeric(visits$status != "alive")
events$event <- as.numeric(events$status != "alive")
markers <- list(
  lme(log(serBilir) ~ year, data = visits, random = ~ year | id),
  mixed_model(spiders ~ year, data = visits, random = ~ 1 | id, family = binomial())
)
fit <- jm(coxph(Surv(years, event) ~ drug + age, events), markers, "year",
          n_chains = 2L, cores = 2L, seed = 1L)

at_risk <- transform(subset(visits, years > 5 & year <= 5), years = 5, event = 0)
risks <- function(seed) {
  predict(fit, at_risk, process = "event", times = 6:8, control = list(cores = 2L, seed = seed))
}
seconds <- system.time(first <- risks(1L))[["elapsed"]]
auc_seconds <- system.time(
  auc <- tvAUC(fit, visits, Tstart = 5, Thoriz = 8, cores = 2L)
)[["elapsed"]]
error <- sqrt(mean((first$pred - risks(2L)$pred)[first$times > 5]^2) / 2)
writeLines(format(c(seconds, auc_seconds, error, auc$auc)), "jmbayes2.txt")
