# grf's tests of heterogeneity, or their times. Reads study.csv from a folder; writes result.csv.
suppressMessages(library(grf))
arguments <- commandArgs(trailingOnly = TRUE)
study <- read.csv(file.path(arguments[1], "study.csv"))
x <- as.matrix(study[grep("^x", names(study))])
rows <- nrow(x)
set.seed(0)

# The time of a summary does not depend on the number of trees, so a large table gets few.
trees <- if (rows > 10000) 50 else 2000
grow <- function(some, ...) {
  causal_forest(
    x[some, ], study$y[some], study$t[some], sample.weights = study$weights[some],
    clusters = study$cluster[some], num.trees = trees, num.threads = 1, seed = 0, ...
  )
}
quartile <- function(values) ceiling(4 * rank(values, ties.method = "random") / length(values))
units <- if (is.null(study$cluster)) seq_len(rows) else study$cluster + 1

# Five folds, each ranked by a forest on those before it: the valid use of the training rows.
in_sequence <- function(forest) {
  fold <- sample(rep_len(1:5, max(units)))[units]
  place <- rep(NA, rows)
  for (k in 2:5) {
    earlier <- fold < k
    own <- grow(earlier, Y.hat = forest$Y.hat[earlier], W.hat = forest$W.hat[earlier])
    effects <- predict(own, x[fold == k, ], num.threads = 1)$predictions
    place[fold == k] <- (rank(effects, ties.method = "random") - 0.5) / length(effects)
  }
  place
}

regression <- function(forest, terms, some = rep(TRUE, rows)) {
  model <- lm(get_scores(forest)[some] ~ terms, weights = study$weights[some])
  covariance <- if (is.null(study$cluster)) {
    sandwich::vcovHC(model, "HC3")
  } else {
    sandwich::vcovCL(model, units[some], type = "HC3")
  }
  list(slopes = coef(model)[-1], covariance = covariance[-1, -1, drop = FALSE])
}
joint <- function(found) {
  statistic <- drop(found$slopes %*% solve(found$covariance, found$slopes))
  pchisq(statistic, length(found$slopes), lower.tail = FALSE)
}
area <- function(forest, priorities) {
  some <- which(!is.na(priorities))
  found <- rank_average_treatment_effect(forest, priorities[some], subset = some)
  pnorm(-found$estimate / found$std.err)
}

tests <- function() {
  forest <- grow(seq_len(rows))
  place <- in_sequence(forest)
  ranked <- regression(forest, factor(quartile(place[!is.na(place)])), !is.na(place))
  bands <- cut(x[, 1], unique(quantile(x[, 1])), include.lowest = TRUE)
  list(
    ranked_groups = pnorm(-ranked$slopes[[3]] / sqrt(ranked$covariance[3, 3])),
    rate = area(forest, place),
    by = joint(regression(forest, bands)),
    slope = best_linear_projection(forest, x[, 1:3])[2, 4],
    slopes = joint(regression(forest, x[, 1:3])),
    rate_out_of_bag = area(forest, predict(forest)$predictions),
    calibration = test_calibration(forest)[2, 4]
  )
}

times <- function() {
  seconds <- function(work) sum(system.time(work)[1:2])
  fit <- seconds(forest <- grow(seq_len(rows)))
  best_linear_projection(forest) # loads packages
  ranking <- seconds(place <- in_sequence(forest))
  by_group <- function(group) {
    for (k in 1:4) average_treatment_effect(forest, subset = which(group == k))
  }
  ranked <- replace(place, !is.na(place), quartile(place[!is.na(place)]))
  rate <- ranking + seconds(area(forest, place))
  list(
    fit = fit, scores = seconds(get_scores(forest)),
    ranked_groups = ranking + seconds(by_group(ranked)), rate = rate, targeting = rate,
    projection = seconds(best_linear_projection(forest, x[, 1:3])),
    by = seconds(by_group(quartile(x[, 1])))
  )
}

result <- suppressWarnings(if (arguments[2] == "tests") tests() else times())
write.csv(as.data.frame(result), file.path(arguments[1], "result.csv"), row.names = FALSE)
