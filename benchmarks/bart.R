# BART as an S-learner with an estimated propensity among its covariates (Hahn et al. 2020).
# Reads train.csv (t, y, covariates) and query.csv from a folder; writes effects.csv there.
invisible(loadNamespace("dbarts"))
startup_seconds <- sum(proc.time()[-3])
folder <- commandArgs(trailingOnly = TRUE)[1]
train <- read.csv(file.path(folder, "train.csv"))
query <- read.csv(file.path(folder, "query.csv"))
set.seed(0)
arms <- rbind(cbind(t = 1, query), cbind(t = 0, query))
fit <- dbarts::bart2(
  train[names(arms)], train$y, test = arms, n.trees = 200, n.chains = 4, n.burn = 1000,
  n.samples = 1000, n.thin = 4, n.threads = 1, combineChains = TRUE, keepTrainingFits = FALSE,
  verbose = FALSE
)
draws <- if (all(train$y %in% 0:1)) pnorm(fit$yhat.test) else fit$yhat.test
rows <- seq_len(nrow(query))
effects <- draws[, rows] - draws[, nrow(query) + rows]
bounds <- apply(effects, 2, quantile, c(0.025, 0.975))
peak_mb <- as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) / 1024
write.csv(
  data.frame(
    mean = colMeans(effects), lower = bounds[1, ], upper = bounds[2, ], peak_mb, startup_seconds
  ),
  file.path(folder, "effects.csv"), row.names = FALSE
)
