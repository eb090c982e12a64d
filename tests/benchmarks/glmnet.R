# Fit one lasso problem with glmnet: glmnet.R FOLDER TOLERANCE FAMILY ROWS COLUMNS
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
doubles <- function(name) readBin(name, "double", file.size(name) / 8)
integers <- function(name) readBin(name, "integer", file.size(name) / 4)
megabytes <- function(field) {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
}
shape <- as.integer(arguments[4:5])
x <- if (file.exists("p")) {
  sparseMatrix(i = integers("i"), p = integers("p"), x = doubles("x"), dims = shape, index1 = FALSE)
} else {
  matrix(doubles("x"), shape[1])
}
y <- doubles("y")
offset <- doubles("offset")
alphas <- doubles("alphas")
tolerance <- if (as.numeric(arguments[2]) > 0) as.numeric(arguments[2]) else 1e-7
invisible(gc())
cat("5", file = "/proc/self/clear_refs")
before <- megabytes("VmRSS")
times <- c()
while (length(times) < 3 && sum(times) < 2) {
  times <- c(times, system.time(fit <- glmnet(
    x, y, arguments[3], offset = if (any(offset != 0)) offset, lambda = alphas,
    standardize = FALSE, thresh = tolerance, maxit = 1e7
  ))[["elapsed"]])
  if (length(times) == 1) peak <- megabytes("VmHWM") - before
}
writeBin(c(min(times), peak, as.vector(as.matrix(coef(fit)))), "result")
