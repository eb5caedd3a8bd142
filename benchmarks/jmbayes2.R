# One fit by an installed JMbayes2: Rscript jmbayes2.R CASE FOLDER ITERATIONS
# It reads visits.csv and events.csv in FOLDER, and writes its draws and the seconds in jm() there.
suppressPackageStartupMessages(library(JMbayes2))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[2])
visits <- read.csv("visits.csv", stringsAsFactors = TRUE, na.strings = c("", "NA"))
events <- read.csv("events.csv", stringsAsFactors = TRUE, na.strings = c("", "NA"))

normal <- function(fixed, random) {
  do.call(lme, list(fixed, quote(visits), random, na.action = quote(na.omit),
                    control = lmeControl(opt = "optim")))
}
binary <- function(fixed, random) {
  do.call(mixed_model, list(fixed, random = random, data = quote(visits),
                            family = quote(binomial())))
}
bilirubin <- function() normal(log(serBilir) ~ year, ~ year | id)
spiders <- function() binary(spiders ~ year, ~ 1 | id)
pbc <- function(markers, ...) {
  events$event <<- as.numeric(events$status != "alive")
  list(coxph(Surv(years, event) ~ drug + age, events), markers, "year", ...)
}

model <- switch(arguments[1],
  one = pbc(list(bilirubin())),
  two = pbc(list(bilirubin(), spiders())),
  forms = pbc(list(bilirubin(), spiders()),
              functional_forms = ~ value(log(serBilir)) + slope(log(serBilir)) + area(spiders)),
  aids = list(coxph(Surv(Time, death) ~ drug + prevOI, events),
              list(normal(CD4 ~ obstime + obstime:drug, ~ obstime | patient)), "obstime"),
  prothro = list(coxph(Surv(Time, death) ~ treat, events),
                 list(normal(pro ~ time * treat, ~ time | id)), "time"),
  spline = pbc(list(normal(log(serBilir) ~ ns(year, 3, B = c(0, 14.4)),
                           ~ ns(year, 3, B = c(0, 14.4)) | id)),
               functional_forms = ~ value(log(serBilir)) + slope(log(serBilir))),
  five = pbc(list(bilirubin(), spiders(), normal(albumin ~ year, ~ year | id),
                  normal(log(prothrombin) ~ year, ~ year | id),
                  binary(hepatomegaly ~ year, ~ year | id))),
  competing = {
    events <- crisk_setup(events, "status", censLevel = "alive", nameStrata = "CR")
    list(coxph(Surv(years, status2) ~ (age + drug):strata(CR), events),
         list(normal(log(serBilir) ~ poly(year, 2) * drug, ~ poly(year, 2) | id),
              normal(prothrombin ~ year * drug, ~ year | id)), "year",
         functional_forms = ~ value(log(serBilir)):CR + value(prothrombin):CR)
  },
  large = list(coxph(Surv(stop, event) ~ treated + age, events),
               list(normal(y ~ time, ~ time | id), binary(yes ~ time, ~ 1 | id)), "time")
)
run <- list(n_chains = 2L, cores = 2L, n_burnin = 500L, n_iter = as.integer(arguments[3]), seed = 1L)
seconds <- system.time(fit <- do.call(jm, c(model, run)))[["elapsed"]]

blocks <- grep("^(gammas|alphas|betas[0-9]+|sigmas|D)$", names(fit$mcmc), value = TRUE)
for (chain in 1:2) {
  draws <- do.call(cbind, lapply(fit$mcmc[blocks], function(block) block[[chain]]))
  writeBin(as.vector(t(draws)), sprintf("chain%d.bin", chain))
}
writeLines(c(seconds, ncol(draws), as.character(packageVersion("JMbayes2"))), "jmbayes2.txt")
