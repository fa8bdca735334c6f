# For terms.py: a smooth for each number with enough values, and shrunk effects for each category.
library(mgcv)
arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(file.path(arguments[1], "rows.csv"), stringsAsFactors = TRUE)
train <- rows[!is.na(rows$y), ]
term_of <- function(name) {
  count <- length(unique(train[[name]]))
  if (count < 2) return("1")
  if (is.factor(train[[name]]) && count > 2) return(sprintf("s(%s, bs = 're')", name))
  if (count < 5) name else sprintf("s(%s, bs = 'cr', k = %d)", name, min(count, 10))
}
formula <- reformulate(sapply(setdiff(names(rows), "y"), term_of), "y")
model <- bam(formula, family = arguments[2], data = train, discrete = TRUE, drop.unused.levels = FALSE)
predictions <- predict(model, rows[is.na(rows$y), ], type = "response")
write(predictions, file.path(arguments[1], "predictions.txt"), ncolumns = 1)
