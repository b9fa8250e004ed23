arguments <- commandArgs(trailingOnly = TRUE)
data.table::setDTthreads(0)
table <- data.table::fread(arguments[1])
if (length(arguments) > 1) data.table::fwrite(table, arguments[2]) else values <- as.matrix(table[, -1])
