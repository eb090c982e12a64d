# Time multinomial cv.glmnet, and predict test rows: cv_glmnet.R DIRECTORY COLUMNS
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
read_doubles <- function(name) readBin(name, "double", file.size(name) / 8)
read_matrix <- function(name) matrix(read_doubles(name), ncol = as.integer(arguments[2]), byrow = TRUE)
x <- read_matrix("x")
y <- factor(read_doubles("y"))
folds <- read_doubles("folds")
times <- c()
while (length(times) < 3 && sum(times) < 2) {
  timing <- system.time(fit <- suppressWarnings(cv.glmnet(x, y, family = "multinomial", foldid = folds)))
  times <- c(times, timing[["user.self"]] + timing[["sys.self"]])
}
probabilities <- predict(fit, read_matrix("test"), s = "lambda.min", type = "response")[, , 1]
writeBin(c(min(times), as.vector(t(probabilities))), "result")
