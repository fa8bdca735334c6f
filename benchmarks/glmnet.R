# Rscript glmnet.R FOLDER ROWS FEATURES TARGETS: cross-validates on five consecutive folds, and refits.
# Prints the seconds taken, then the held-out MSE for each alpha.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
size <- as.integer(args[2:4])
load_doubles <- function(name) {
  path <- file.path(args[1], name)
  readBin(path, "double", file.size(path) / 8)
}
X <- matrix(load_doubles("X"), size[1], size[2], byrow = TRUE)
Y <- matrix(load_doubles("Y"), size[1], size[3], byrow = TRUE)
alphas <- rev(load_doubles("alphas"))
fold <- rep(1:5, size[1] %/% 5 + (1:5 <= size[1] %% 5))

fit <- function(X, y) {
  spread <- sqrt(mean((y - mean(y))^2))
  glmnet(X, y, alpha = 0, lambda = alphas / length(y) * spread, standardize = FALSE)
}
run <- function() {
  squares <- 0
  for (k in 1:5) {
    train <- X[fold != k, ]
    test <- X[fold == k, ]
    for (t in 1:size[3]) squares <- squares + colSums((predict(fit(train, Y[fold != k, t]), test) - Y[fold == k, t])^2)
  }
  for (t in 1:size[3]) fit(X, Y[, t])
  rev(squares) / length(Y)
}
times <- c()
while (sum(times) < 2) {
  start <- Sys.time()
  losses <- run()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(min(times), losses)
