# Rscript make.R, in this folder, writes the two inputs and expected.csv. Made with R 4.2 and limma 3.54.
library(limma)
set.seed(1)
n <- 24
p <- 40
samples <- data.frame(
  id = paste0("s", 1:n),
  two = rep(c("a", "b"), c(10, 14)),
  three = sample(rep(c("x", "y", "z"), c(6, 8, 10))),
  visit = rep(c("first", "second"), 12),
  subject = paste0("m", rep(1:12, each = 2)),
  batch = rep(c("u", "v", "w"), 8),
  age = round(rnorm(n, 50, 10), 1),
  dose = round(rexp(n), 3)
)
complete <- matrix(rnorm(p * n), p) * exp(rnorm(p, 0, 0.5)) + outer(rnorm(p) * (1:p <= 10), samples$two == "b")
complete <- round(complete + 0.3, 6)
rownames(complete) <- paste0("f", 1:p)
gaps <- complete
gaps[sample(length(gaps), 90)] <- NA

expected <- list()
keep <- function(case, effect, se, statistic, p_value) {
  expected[[length(expected) + 1]] <<- data.frame(input, case, effect, se, statistic, p_value)
}
moderated <- function(case, formula, values = y) {
  design <- model.matrix(formula, samples)[seq_len(ncol(values)), , drop = FALSE]
  fit <- eBayes(suppressWarnings(lmFit(values, design)))
  last <- ncol(design)
  keep(case, fit$coefficients[, last], fit$stdev.unscaled[, last] * sqrt(fit$s2.post), fit$t[, last], fit$p.value[, last])
}
each <- function(case, test, statistic = function(result) result$statistic) {
  results <- apply(y, 1, test)
  keep(case, NA, NA, sapply(results, statistic), sapply(results, function(result) result$p.value))
}
unstated <- function(result) NA
is_b <- samples$two == "b"
second <- samples$visit == "second"

for (input in c("complete", "gaps")) {
  y <- get(input)
  write.csv(cbind(samples, t(y)), paste0(input, ".csv"), row.names = FALSE, quote = FALSE)
  moderated("two", ~two)
  moderated("one", ~1)
  moderated("target", ~dose)
  moderated("covariates", ~ batch + age + two)
  moderated("strata", ~ batch + dose)
  moderated("pairs", ~ subject + visit)
  moderated("pairs_covariates", ~ subject + age + visit)
  if (input == "complete") {
    table <- topTable(eBayes(lmFit(y, model.matrix(~ age + three, samples))), coef = 3:4, number = p, sort.by = "none")
    keep("three", NA, NA, table$F, table$P.Value)
  } else {
    # limma's own F takes the correlation of the coefficients from the design without gaps. This is each
    # feature's exact F, with limma's moderated variance and degrees of freedom.
    fit <- eBayes(lmFit(y, model.matrix(~ age + three, samples)))
    f <- apply(y, 1, function(v) anova(lm(v ~ age + three, samples))["three", "Mean Sq"]) / fit$s2.post
    keep("three", NA, NA, f, pf(f, 2, fit$df.total, lower.tail = FALSE))
  }
  each("t_three", function(v) {
    row <- anova(lm(v ~ age + three, samples))["three", ]
    list(statistic = row[["F value"]], p.value = row[["Pr(>F)"]])
  })
  each("t_target", function(v) cor.test(v, samples$dose))
  each("welch_two", function(v) t.test(v[is_b], v[!is_b]))
  each("welch_three", function(v) oneway.test(v ~ samples$three))
  each("welch_pairs", function(v) t.test(v[second], v[!second], paired = TRUE))
  each("welch_one", function(v) t.test(v, mu = 0.25))
  each("wilcoxon_two", function(v) wilcox.test(v[is_b], v[!is_b]), unstated)
  each("wilcoxon_pairs", function(v) wilcox.test(v[second], v[!second], paired = TRUE), unstated)
  each("wilcoxon_one", function(v) wilcox.test(v, mu = 0.25), unstated)
  each("wilcoxon_three", function(v) kruskal.test(v, factor(samples$three)))
  each("ks", function(v) ks.test(v[is_b], v[!is_b]))
}
expected <- do.call(rbind, expected)
expected[3:6] <- signif(expected[3:6], 11)
write.csv(expected, "expected.csv", row.names = FALSE, quote = FALSE, na = "")
