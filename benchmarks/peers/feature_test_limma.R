# Rscript feature_test_limma.R IN OUT: the file has an id, a group and then the features.
suppressMessages({
  library(data.table)
  library(limma)
})
setDTthreads(0)
arguments <- commandArgs(TRUE)
samples <- fread(arguments[1])
fit <- eBayes(lmFit(t(as.matrix(samples[, -(1:2)])), model.matrix(~ samples$group)))
p <- fit$p.value[, 2]
fwrite(
  data.table(feature = names(p), effect = fit$coefficients[, 2], statistic = fit$t[, 2], p_value = p, p_adjusted = p.adjust(p, "BH")),
  arguments[2]
)
