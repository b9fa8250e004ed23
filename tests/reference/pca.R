# Run from the repository root: Rscript tests/reference/pca.R
khan <- read.csv("sample_data/khan.csv")[, -(1:2)]
save <- function(x, name) write.csv(x, file.path("tests/reference", name), row.names = FALSE)
save(cbind(prcomp(khan, rank. = 3)$x, scaled = prcomp(khan, scale. = TRUE, rank. = 3)$x), "pca_khan.csv")

set.seed(1)
x <- matrix(rnorm(60 * 3), 60) %*% (c(3, 2, 1) * matrix(rnorm(3 * 25), 3)) + 0.5 * rnorm(60 * 25) + 10
x <- round(x, 3)
x[runif(length(x)) < 0.1] <- NA
colnames(x) <- paste0("f", 1:25)
save(x, "pca_gaps.csv")
fit <- pcaMethods::pca(x, method = "ppca", nPcs = 3, seed = 1, threshold = 1e-6)
save(round(pcaMethods::completeObs(fit), 4), "pca_gaps_completed.csv")
save(round(pcaMethods::loadings(fit), 6), "pca_gaps_loadings.csv")
