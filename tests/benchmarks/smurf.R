# Time R's smurf on the rent model, cross-validated: smurf.R FILE
suppressMessages(library(smurf))
rent <- read.csv(commandArgs(trailingOnly = TRUE)[1], stringsAsFactors = TRUE)
for (name in c("area", "year", "rooms", "quality", "size")) rent[[name]] <- factor(rent[[name]])
model <- rentm ~ p(area, pen = "gflasso") + p(year, pen = "flasso") + p(rooms, pen = "flasso") +
  p(quality, pen = "flasso") + p(size, pen = "flasso") + p(warm, pen = "lasso") +
  p(central, pen = "lasso") + p(tiles, pen = "lasso") + p(bathextra, pen = "lasso") +
  p(kitchen, pen = "lasso")
cat(system.time(glmsmurf(
  model, gaussian(), rent, lambda = "cv.dev", pen.weights = "eq", control = list(ncores = 1)
))[["elapsed"]])
