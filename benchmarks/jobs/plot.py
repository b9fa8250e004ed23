"""`hd plot` beside SciPy and matplotlib, which cluster every feature and draw every vertex."""

from benchmarks.data import factor_matrix
from benchmarks.harness import Job

JOBS = [
    Job(
        name=f"plot-{kind}",
        description=f"{kind} of 200 x 10,000, as PNG",
        inputs={"data": factor_matrix(200, 10_000)},
        hd=f"{{hd}} plot {kind} {{data}} -o {{out}}/figure.png",
        peers={"matplotlib": f"{{python}} {{peers}}/plot_matplotlib.py {kind} {{data}} {{out}}/figure.png"},
        target=2,
    )
    for kind in ("heatmap", "profile")
]
