# Rscript glm.R FOLDER ROWS FEATURES FAMILY: five folds and the full fit, shared between two cores.
# Prints the seconds taken, the chosen strength, and each class's coefficients followed by its intercept.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
size <- as.integer(args[2:3])
family <- args[4]
load_npy <- function(name, type, count) {
  stream <- file(file.path(args[1], name), "rb")
  on.exit(close(stream))
  seek(stream, 128)
  readBin(stream, type, count, size = 8)
}
X <- matrix(load_npy("X.npy", "double", prod(size)), size[1], size[2], byrow = TRUE)
y <- load_npy("y.npy", "integer", size[1])
decays <- 10^seq(1, -5, length.out = 30)
fold <- rep_len(1:5, size[1])

one <- function(k) {
  kept <- fold != k
  model <- glmnet(X[kept, ], y[kept], family, alpha = 0, lambda = decays / mean(kept), standardize = FALSE)
  if (k == 0) model else assess.glmnet(predict(model, X[!kept, ]), newy = y[!kept], family = family)$deviance[1:30]
}
cores <- if (prod(size) > 1e5) 2 else 1  # forking costs more than a small fit
times <- c()
while (sum(times) < 2) {
  start <- Sys.time()
  found <- parallel::mclapply(0:5, one, mc.cores = cores)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
best <- decays[which.min(Reduce(`+`, found[-1]))]
theta <- coef(found[[1]], s = best)
if (!is.list(theta)) theta <- list(theta)
cat(min(times), best, unlist(lapply(theta, function(each) c(each[-1], each[1]))))
