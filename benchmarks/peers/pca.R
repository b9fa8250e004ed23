# Rscript pca.R prcomp|irlba|ppca FILE K OUT: scores of the numeric columns.
arguments <- commandArgs(trailingOnly = TRUE)
k <- as.integer(arguments[3])
data.table::setDTthreads(0)
table <- data.table::fread(arguments[2], data.table = FALSE)
x <- as.matrix(table[vapply(table, is.numeric, logical(1))])
set.seed(1)
scores <- switch(arguments[1],
  prcomp = prcomp(x, rank. = k)$x,
  irlba = with(irlba::irlba(x, k, center = colMeans(x)), u %*% diag(d)),
  ppca = pcaMethods::ppca(sweep(x, 2, colMeans(x, na.rm = TRUE)), nPcs = k, seed = 1)@scores
)
colnames(scores) <- paste0("PC", seq_len(k))
data.table::fwrite(data.frame(id = table[[1]], scores), arguments[4])
