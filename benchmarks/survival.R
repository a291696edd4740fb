# grf's causal survival forest (Cui, Kosorok, Sverdrup, Wager and Zhu 2023), on the mean time up to a horizon.
# Reads train.csv (t, time, event, covariates) and query.csv from a folder; writes effects.csv there.
# With "fast", it uses the two options that its manual offers for speed; otherwise its defaults.
invisible(loadNamespace("grf"))
arguments <- commandArgs(trailingOnly = TRUE)
train <- read.csv(file.path(arguments[1], "train.csv"))
query <- read.csv(file.path(arguments[1], "query.csv"))
horizon <- as.numeric(arguments[2])
fast <- identical(arguments[3], "fast")
grid <- if (fast && length(unique(train$time)) > 100) seq(min(train$time), horizon, length.out = 100)
started <- sum(proc.time()[-3])
forest <- grf::causal_survival_forest(
  train[names(query)], train$time, train$t, train$event, horizon = horizon,
  failure.times = grid, fast.logrank = fast, num.threads = 1, seed = 0
)
effects <- predict(forest, query, estimate.variance = TRUE, num.threads = 1)
average <- grf::average_treatment_effect(forest)
seconds <- sum(proc.time()[-3]) - started
mean <- effects$predictions
margin <- qnorm(0.975) * sqrt(effects$variance.estimates)
write.csv(
  data.frame(mean, lower = mean - margin, upper = mean + margin, ate = average[[1]], ate_sd = average[[2]], seconds),
  file.path(arguments[1], "effects.csv"), row.names = FALSE
)
