# Rscript make.R, in this folder, writes adjusted.csv. Made with R 4.2.
khan <- read.csv("../../../sample_data/khan_pvalues.csv")
methods <- c(bh = "BH", by = "BY", bonferroni = "bonferroni", holm = "holm", hochberg = "hochberg", hommel = "hommel")
kept <- order(khan$p_value)[c(1:20, seq(21, nrow(khan), by = 23))]
adjusted <- data.frame(gene = khan$gene[kept])
for (name in names(methods)) {
  adjusted[[name]] <- p.adjust(khan$p_value, methods[[name]])[kept]
  adjusted[[paste0(name, "_of_3000")]] <- p.adjust(khan$p_value, methods[[name]], n = 3000)[kept]
}
write.csv(adjusted, "adjusted.csv", row.names = FALSE, quote = FALSE)
