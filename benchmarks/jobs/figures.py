"""Each command's figure, beside the same command without it. Loading matplotlib takes 0.25 s."""

from benchmarks.data import factor_matrix
from benchmarks.harness import Job
from benchmarks.jobs.fdr import association_table


def figure(name, command, what, file, extension="png"):
    line = f"{{hd}} {command} {{file}} -o {{out}}/out.csv"
    return Job(
        name=f"figure-{name}",
        description=f"`{command}`, {what}, as {extension.upper()}",
        inputs={"file": file},
        hd=f"{line} --plot {{out}}/figure.{extension}",
        peers={"hd without it": line},
    )


WIDE, VERY_WIDE, TALL = factor_matrix(500, 20_000), factor_matrix(100, 200_000), factor_matrix(200_000, 500)

JOBS = [
    *(figure(f"pca-{each}", "pca", "200,000 x 500", TALL, each) for each in ("png", "svg", "pdf")),
    figure("pca-wide", "pca", "500 x 20,000", WIDE),
    figure("lasso", "lasso --target f1", "500 x 20,000", WIDE),
    figure("feature-test", "feature-test --target f1", "100 x 200,000", VERY_WIDE),
    figure("shrink", "shrink", "100 x 200,000", VERY_WIDE),
    figure("cov", "cov", "1,000 x 1,000", factor_matrix(1000, 1000)),
    figure("fdr", "fdr", "5,000,000 rows", association_table(5_000_000), "svg"),
    figure("mmd-test", "mmd-test {file}", "3,000 + 3,000 rows of 3,000", factor_matrix(3000, 3000)),
]
