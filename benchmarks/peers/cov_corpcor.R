# Rscript cov_corpcor.R IN OUT [precision]
suppressMessages(library(data.table))
setDTthreads(0)
arguments <- commandArgs(TRUE)
x <- as.matrix(fread(arguments[1], drop = 1))
estimator <- if (length(arguments) > 2) corpcor::invcov.shrink else corpcor::cov.shrink
fwrite(as.data.table(unclass(estimator(x, verbose = FALSE)), keep.rownames = "feature"), arguments[2])
