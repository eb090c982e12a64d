# Rscript bam.R rows.csv: the seconds and the test score of an additive model of fr_mtpl2.
suppressMessages(library(mgcv))
rows <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
train <- rows[rows$test == 0, ]
test <- rows[rows$test == 1, ]
terms <- ClaimNb ~ s(VehPower, bs = "cr") + s(VehAge, bs = "cr") + s(DrivAge, bs = "cr") +
  s(BonusMalus, bs = "cr") + s(log(Density), bs = "cr") + s(VehBrand, bs = "re") +
  s(VehGas, bs = "re") + s(Area, bs = "re") + s(Region, bs = "re") + offset(log(Exposure))
times <- system.time(fit <- bam(terms, poisson, train, discrete = TRUE, nthreads = 1))
deviances <- poisson()$dev.resids(test$ClaimNb, predict(fit, test, type = "response"), 1)
terms <- ClaimNb ~ s(VehBrand, bs = "re") + s(Region, bs = "re") + offset(log(Exposure))
random <- fitted(gam(terms, poisson, test, method = "REML"))
write(random, commandArgs(TRUE)[2], ncolumns = 1)
cat(times[["user.self"]] + times[["sys.self"]], 100 * mean(deviances))
