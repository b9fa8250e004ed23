# Rscript lasso_glmnet.R FILE OUT FAMILY L1_RATIO: cross-validate on the file's folds, with a process for each core.
suppressMessages({
  library(data.table)
  library(glmnet)
  library(doMC)
})
arguments <- commandArgs(TRUE)
cores <- length(parallel::mcaffinity())
registerDoMC(cores)
table <- fread(arguments[1], nThread = cores)
family <- arguments[3]
fit <- cv.glmnet(as.matrix(table[, -(1:3)]), table$y, family = family, alpha = as.numeric(arguments[4]),
                 foldid = table$fold, parallel = TRUE)
b <- coef(fit)
if (is.list(b)) b <- do.call(cbind, b)
b <- as.matrix(b)
fwrite(as.data.table(b[rowSums(b != 0) > 0, , drop = FALSE], keep.rownames = "feature"),
       file.path(arguments[2], "coefficients.csv"))
fwrite(data.table(lambda = fit$lambda, error = fit$cvm), file.path(arguments[2], "cv.csv"))
