# Rscript shrink_means.R IN OUT: column means, limma's moderated variances, and the default rule.
suppressMessages(library(data.table))
setDTthreads(0)
arguments <- commandArgs(TRUE)
x <- as.matrix(fread(arguments[1], drop = 1))
n <- nrow(x)
means <- colMeans(x)
v <- limma::squeezeVar((colSums(x^2) - n * means^2) / (n - 1), n - 1)$var.post / n
e <- means - mean(means)
criterion <- function(log_prior) {
  share <- v / (v + exp(log_prior))
  sum(share^2 * e^2 - 2 * (1 - 3 / length(e)) * share * v)
}
prior <- exp(optimize(criterion, log(c(min(v) / 1e6, 100 * max(e^2))))$minimum)
shrunk <- means - pmin(pmax(v / (v + prior) * e, -2 * sqrt(v)), 2 * sqrt(v))
fwrite(data.table(feature = colnames(x), estimate = means, se = sqrt(v), shrunk), arguments[2], sep = "\t")
