# Rscript fdr.R IN OUT METHOD
suppressMessages(library(data.table))
setDTthreads(0)
arguments <- commandArgs(TRUE)
tests <- fread(arguments[1])
tests[, p_adjusted := p.adjust(p, arguments[3])]
tests[, reject := p_adjusted <= 0.05]
fwrite(tests, arguments[2], sep = "\t")
