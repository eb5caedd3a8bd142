# Builds pyjm/data/pbc2.csv from pbcseq in R's survival package.
# From the repository root: Rscript data/make_pbc.R
source_data <- survival::pbcseq
days_per_year <- 365.24
labelled <- function(x, codes, labels) labels[match(x, codes)]
yes_no <- function(x) labelled(x, 0:1, c("No", "Yes"))

pbc2 <- with(source_data, data.frame(
  id = id,
  years = futime / days_per_year,
  status = labelled(status, 0:2, c("alive", "transplanted", "dead")),
  drug = labelled(trt, 0:1, c("placebo", "D-penicil")),
  age = age * 365.25 / days_per_year,
  sex = labelled(sex, c("m", "f"), c("male", "female")),
  year = day / days_per_year,
  ascites = yes_no(ascites),
  hepatomegaly = yes_no(hepato),
  spiders = yes_no(spiders),
  edema = labelled(edema, c(0, 0.5, 1),
                   c("No edema", "edema no diuretics", "edema despite diuretics")),
  serBilir = bili,
  serChol = chol,
  albumin = albumin,
  alkaline = alk.phos,
  SGOT = ast,
  platelets = platelet,
  prothrombin = protime,
  histologic = stage,
  status2 = as.integer(status == 2)
))
write.csv(pbc2, "pyjm/data/pbc2.csv", row.names = FALSE, quote = FALSE, na = "")
