# grf's causal forest (Athey, Tibshirani and Wager 2019) with its default settings.
# Reads train.csv (t, y, covariates) and query.csv from a folder; writes effects.csv there.
invisible(loadNamespace("grf"))
startup_seconds <- sum(proc.time()[-3])
folder <- commandArgs(trailingOnly = TRUE)[1]
train <- read.csv(file.path(folder, "train.csv"))
query <- read.csv(file.path(folder, "query.csv"))
set.seed(0)
forest <- grf::causal_forest(
  train[names(query)], train$y, train$t, num.trees = 2000, num.threads = 1, seed = 0
)
effects <- predict(forest, query, estimate.variance = TRUE, num.threads = 1)
mean <- effects$predictions
margin <- qnorm(0.975) * sqrt(effects$variance.estimates)
peak_mb <- as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) / 1024
write.csv(
  data.frame(mean, lower = mean - margin, upper = mean + margin, peak_mb, startup_seconds),
  file.path(folder, "effects.csv"), row.names = FALSE
)
