# Rscript variance_prior.R, in this folder, writes variance_prior.csv (limma 3.54.1).
set.seed(1)
draw <- function(df) 3 / rchisq(length(df), 4) * rchisq(length(df), df) / df
unequal <- sample(1:12, 30, replace = TRUE)
cases <- list(
  common_df = list(c(0.1, 0.5, 1, 2, 20), rep(4, 5)),
  unequal_df = list(draw(unequal), unequal),
  zeros = list(c(0, 0, draw(rep(3, 20))), rep(3, 22)),
  no_df = list(c(NA, draw(rep(5, 15))), c(0, rep(5, 15))),
  alike = list(c(0.9, 1, 1.1, 1.3), rep(2, 4))
)
rows <- lapply(names(cases), function(name) {
  fit <- suppressWarnings(limma::squeezeVar(cases[[name]][[1]], cases[[name]][[2]]))
  data.frame(case = name, variance = cases[[name]][[1]], df = cases[[name]][[2]],
             prior_df = fit$df.prior, prior_variance = fit$var.prior, moderated = fit$var.post)
})
write.csv(do.call(rbind, rows), "variance_prior.csv", row.names = FALSE, quote = FALSE)
