# Rscript tests/reference/lasso/make.R, from the repository root: the data and glmnet's values for it.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, pmin = 1e-15)
here <- "tests/reference/lasso/"
save <- function(table, name) write.csv(table, paste0(here, name, ".csv"), row.names = FALSE, quote = FALSE)

set.seed(1)
n <- 60
p <- 80
x <- round(sweep(matrix(rnorm(n * p), n) + 0.6 * rnorm(n), 2, exp(rnorm(p, sd = 0.5)), "*") + 2, 2)
colnames(x) <- paste0("f", 1:p)
z <- scale(x)
signal <- z[, 1] - z[, 2] + 0.5 * z[, 3]
labels <- data.frame(
  id = paste0("s", 1:n),
  gaussian = round(10 + 2 * signal + rnorm(n), 3),
  binomial = ifelse(2 * signal + rlogis(n) > 0, "yes", "no"),
  multinomial = c("a", "b", "c")[max.col(2 * z[, 1:3] - log(rexp(3 * n)))],
  poisson = rpois(n, exp(1 + 0.5 * signal)),
  w = round(runif(n, 0.3, 3), 2),
  fold = rep(1:5, length.out = n)
)
save(cbind(labels, x), "data")

coefficients <- curves <- NULL
add <- function(case, x, y, family, folds, step, ...) {
  top <- glmnet(x, y, family, nlambda = 5, thresh = 1e-14, ...)$lambda[1]
  lambda <- top * (if (nrow(x) > ncol(x)) 1e-4 else 1e-2)^((0:69) / 99)
  fit <- cv.glmnet(x, y, family = family, lambda = lambda, foldid = folds, thresh = 1e-16, maxit = 1e8, ...)
  b <- coef(fit$glmnet.fit, s = lambda[step])
  if (!is.list(b)) b <- list(none = b)
  for (class in names(b)) {
    values <- as.matrix(b[[class]])[, 1]
    names(values)[1] <- "(intercept)"
    values <- values[values != 0]
    coefficients <<- rbind(coefficients, data.frame(case, lambda = lambda[step], class, feature = names(values),
                                                    coefficient = values))
  }
  # Further down, cv.glmnet begins to clip held-out probabilities at 1e-5.
  kept <- seq(1, 61, by = 3)
  curves <<- rbind(curves, data.frame(case, step = kept - 1, lambda = lambda[kept], error = fit$cvm[kept],
                                      se = fit$cvsd[kept]))
}
for (family in c("gaussian", "binomial", "multinomial", "poisson")) {
  y <- labels[[family]]
  add(family, x, y, family, labels$fold, 35)
  add(paste0(family, "-weights"), x, y, family, labels$fold, 35, weights = labels$w)
  add(paste0(family, "-tall"), x[, 1:6], y, family, labels$fold, 25)
  add(paste0(family, "-unscaled"), x, y, family, labels$fold, 35, standardize = FALSE)
  # glmnet divides the Gaussian ridge term by the target's SD, which differs between folds.
  if (family != "gaussian") add(paste0(family, "-net"), x, y, family, labels$fold, 35, alpha = 0.4)
}
add("gaussian-nonnegative", x[, -2], labels$gaussian, "gaussian", labels$fold, 35, lower.limits = 0)
khan <- read.csv("sample_data/khan.csv")
add("khan", as.matrix(khan[, -(1:3)]), khan$g0001, "gaussian", rep(1:10, length.out = 63), 40)
save(coefficients, "coefficients")
save(curves, "curves")

glmnet.control(factory = TRUE)
test <- read.csv("sample_data/khan_test.csv")
errors <- sapply(1:10, function(seed) {
  set.seed(seed)
  fit <- suppressWarnings(cv.glmnet(as.matrix(khan[, -(1:2)]), khan$tumor, family = "multinomial"))
  sum(predict(fit, as.matrix(test[, -(1:2)]), type = "class") != test$tumor)
})
cat("cv.glmnet's errors on Khan's 20 test samples, seeds 1 to 10:", errors, "\n")
