# Writes answers.json: what R makes of each case in formulas.txt.
# From the repository's root, in a UTF-8 locale: Rscript tests/formula/reference/make_answers.R
suppressMessages({
  library(splines)
  library(survival)
  library(lme4)
})
icuSetCollate(locale = "en_US")
here <- "tests/formula/reference"

lines <- grep("^(#|$)", readLines(file.path(here, "formulas.txt")), value = TRUE, invert = TRUE)
is_heading <- startsWith(lines, "[")
headings <- gsub("[][]", "", lines[is_heading])
cases <- split(lines[!is_heading], headings[cumsum(is_heading)][!is_heading])

# test_formula_against_r.py builds the same two tables.
pbc <- read.csv("pyjm/data/pbc2.csv", na.strings = "")
pbc <- within(pbc, {
  status <- factor(status, c("alive", "transplanted", "dead"))
  drug <- factor(drug, c("placebo", "D-penicil"))
  sex <- factor(sex, c("male", "female"))
  ascites <- factor(ascites)
  spiders <- factor(spiders)
  edema <- factor(edema, c("No edema", "edema no diuretics", "edema despite diuretics"))
  old <- age > 50
  small <- histologic * 30L
  site <- factor(c("b", "C", "a", "Éa")[id %% 4 + 1])
  unused <- factor(as.character(sex), c("other", "male", "female"))
  `dose (mg)` <- albumin
  `treatment arm` <- drug
  ser.bilir <- serBilir
  âge <- age
})
rows <- c(2, 100, 777, 1945)
new <- pbc[c(1, 30, 500, 1200), ]
new$year <- c(0, 3.3, 14.3, 19)
new$age <- c(21, 45, 62, 79.5)

# Four rows, then a weighted mean, so that every row counts and the file stays small.
digest <- function(x) {
  x <- as.matrix(x)
  weighted <- colSums(x * sqrt(seq_len(nrow(x))), na.rm = TRUE) / nrow(x)
  unname(rbind(x[rows, , drop = FALSE], weighted, colSums(is.na(x))))
}
offset_of <- function(frame) if (!is.null(model.offset(frame))) as.vector(model.offset(frame))

matrix_case <- function(text, replay) {
  frame <- model.frame(as.formula(text), pbc, na.action = na.pass, drop.unused.levels = TRUE)
  learnt <- terms(frame)
  x <- model.matrix(learnt, frame)
  answer <- list(
    labels = I(attr(learnt, "term.labels")), names = I(as.character(colnames(x))),
    assign = I(attr(x, "assign")), values = digest(x)
  )
  if (!is.null(offset_of(frame))) answer$offset <- digest(offset_of(frame))
  if (replay) {
    # factor(labels =) and as.numeric() go by the levels present, so the old rows go along.
    both <- model.frame(learnt, rbind(new, pbc), na.action = na.pass, xlev = .getXlevels(learnt, frame))
    answer$new <- unname(model.matrix(learnt, both)[seq_len(nrow(new)), , drop = FALSE])
  }
  answer
}

cox_case <- function(text) {
  x <- coxph(as.formula(text), pbc, x = TRUE)$x
  list(names = I(colnames(x)), values = digest(x))
}

bar_case <- function(text) {
  control <- lmerControl(check.nobs.vs.nRE = "ignore", check.scaleX = "ignore")
  parts <- lFormula(as.formula(text), pbc, control = control)
  block <- function(names, zt) {
    # Z has a set of columns for each subject; adding the sets gives the block's own matrix.
    z <- t(rowsum(as.matrix(zt), rep(seq_along(names), length.out = nrow(zt))))
    list(names = I(names), values = digest(z))
  }
  blocks <- Map(block, unname(parts$reTrms$cnms), unname(parts$reTrms$Ztlist))
  list(names = I(colnames(parts$X)), values = digest(parts$X), blocks = blocks)
}

# Random formulas test the algebra of terms, and the choice of contrasts, by their column names.
set.seed(1)
random_terms <- function(depth) {
  if (depth == 0) return(sample(c("year", "age", "drug", "sex", "edema"), 1))
  part <- function() paste0("(", random_terms(sample(depth, 1) - 1), ")")
  operator <- sample(c("+", "+", "+", ":", "*", "/", "%in%", "^"), 1)
  gsub("\\((\\w+)\\)", "\\1", paste(part(), operator, if (operator == "^") sample(2:3, 1) else part()))
}
random_formula <- function() {
  paste("~", random_terms(3), "+", random_terms(2), sample(c("", "- 1"), 1))
}
how_many <- as.integer(c(commandArgs(TRUE), 150)[1])
cases$random <- unique(trimws(replicate(how_many, random_formula())))

labels <- c(
  "a b", "ab", "A", "b", "_x", "1", "10", "2", "é", "f", "e", "Eb", "a-c", "a_a", "a.b", "B2",
  "<5", ">5", "=5", "(x)", "+", "-", "No edema", "edema", "Zürich", "Zug", "≥5"
)

each <- function(texts, answer, ...) sapply(texts, answer, ..., simplify = FALSE)
answers <- suppressWarnings(list(
  versions = list(R = format(getRversion()), lme4 = format(packageVersion("lme4"))),
  matrices = c(each(cases$matrices, matrix_case, TRUE), each(cases$not_replayed, matrix_case, FALSE)),
  cox = each(cases$cox, cox_case),
  bars = each(cases$bars, bar_case),
  random = each(cases$random, function(text) I(colnames(model.matrix(as.formula(text), pbc)))),
  spellings = each(cases$spellings, function(text) deparse(str2lang(text), width.cutoff = 500)),
  constants = each(cases$constants, function(text) unname(eval(str2lang(text)))),
  sorted = list(labels = sort(labels))
))

# One case a line, so that a change shows as a small diff.
json <- function(x) jsonlite::toJSON(x, auto_unbox = TRUE, digits = I(14), na = "null")
entries <- function(x, write) paste0(sapply(names(x), json), ": ", sapply(x, write), collapse = ",\n")
section <- function(x) paste0("{\n", entries(x, json), "\n}")
writeLines(paste0("{\n", entries(answers, section), "\n}"), file.path(here, "answers.json"))
