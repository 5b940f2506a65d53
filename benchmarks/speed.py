"""A peer's time divided by mixsel's. Usage: python benchmarks/speed.py [--quick] [PART ...]

The parts are auto, real, large, em, shapes and start-up, and the scripts that time one feature:
kmeans, methods, kernel_reduction, classify and reading. The default is all. Use an idle machine.
normal_mixtures.py has the parts lpa, missing, bootstrap and first-lpa.
Needs R with mclust, and scikit-learn-intelex for oneDAL.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from sklearn.datasets import load_iris, load_wine
from sklearn.mixture import GaussianMixture

import mixsel
from generator import generate_problem
from harness import print_table, time_call, time_fastest
from mixsel.config.procedures import resolve_procedure
from mixsel.engine.context import Run
from mixsel.execution.threads import use_threads
from mixsel.io.tables import read_table
from mixsel.plugin.registry import get_registry
from mixsel.preprocessing.pipeline import prepare_dataset
from peers import load_real_table, run_mclust, run_sklearn_sweep

QUICK = "--quick" in sys.argv
SIZE_DIVISOR = 20 if QUICK else 1
SCRIPTS = ("kmeans", "methods", "kernel_reduction", "classify", "reading")
TIMEOUT = 1.5
"""Seconds for one procedure on one table."""
WARM_UP_ROWS = 150
START_UP_COMMANDS = (
    "--help",
    "fit iris.csv",
    "fit incomplete.csv",
    "fit iris.csv -p lpa",
    "fit iris.csv -p kmeans",
    "fit iris.csv -p wide",
    "fit iris.csv -p mixed",
    "fit iris.csv -p segment",
    "fit iris.csv -p regression --formula a~b",
    "fit items.csv -p lca",
)


def make_normal_rows(n, d, k, spread=3.0):
    rng = np.random.default_rng(1)
    n //= SIZE_DIVISOR
    labels = rng.integers(k, size=n)
    roots = np.eye(d) + rng.normal(size=(k, d, d)) / 3 / d**0.5
    rows = rng.normal(size=(n, d))
    for j, centre in enumerate(rng.normal(0, spread, (k, d))):
        rows[labels == j] = rows[labels == j] @ roots[j] + centre
    return rows


def iter_small_tables():
    """Iris, wine, and for each size the next held-out problem near it with 2 to 16 columns."""
    yield "iris", load_iris().data, 12
    yield "wine", load_wine().data, 12
    problems = map(generate_problem, range(1001, 10_000, 2))
    for n in () if QUICK else (200, 400, 800, 1500, 3000, 5000, 9000):
        problem = next(
            p for p in problems if abs(len(p.rows) / n - 1) < 0.11 and 1 < p.rows.shape[1] < 17
        )
        yield f"{problem.k} {problem.shape}", problem.rows, max(12, problem.k + 5)


def time_auto():
    table = []
    ratios = []
    for name, rows, max_k in iter_small_tables():
        seconds = time_fastest(lambda rows=rows, k=f"1:{max_k}": mixsel.select(rows, k=k).labels)
        run_sklearn_sweep(rows, 2)  # warm-up
        ratios.append(
            [run(rows, max_k).seconds / seconds for run in (run_mclust, run_sklearn_sweep)]
        )
        shape = f"{len(rows):,} x {rows.shape[1]}"
        table.append([name, shape, f"1 to {max_k}", *(f"{ratio:.1f}" for ratio in ratios[-1])])
    summaries = {"Geometric mean": np.exp(np.log(ratios).mean(0)), "Worst": np.min(ratios, 0)}
    table += [[name, "", "", *(f"**{x:.1f}**" for x in pair)] for name, pair in summaries.items()]
    print_table(["Clusters", "Size", "k", "mclust", "scikit-learn sweep"], table)


def time_real_tables():
    """The complete rows of the scoreboard's real tables, if MIXSEL_DATA is set."""
    if "MIXSEL_DATA" not in os.environ:
        return
    records = Path(__file__).with_name("peers-real.tsv").read_text().splitlines()[1:]
    ratios = {}
    for name in sorted({record.split()[0] for record in records} - {"olive9"})[::SIZE_DIVISOR]:
        rows = load_real_table(name)[0]
        rows = rows[~np.isnan(rows).any(axis=1)]
        seconds = time_fastest(lambda rows=rows: mixsel.select(rows, k="1:12").labels, 2)
        run_sklearn_sweep(rows, 2)  # warm-up
        ratios[name] = run_sklearn_sweep(rows, 12).seconds / seconds
    values = list(ratios.values())
    ratios |= {"Geometric mean": np.exp(np.log(values).mean()), "Worst": min(values)}
    print_table(["Table", "scikit-learn sweep"], [[k, f"{v:.1f}"] for k, v in ratios.items()])


def time_large_table():
    rows = make_normal_rows(300_000, 8, 7)
    seconds = time_fastest(lambda: mixsel.select(rows, k="1:14").labels, 2)
    peer = run_sklearn_sweep(rows, 14, ["full"])
    k = mixsel.select(rows, k="1:14").n_clusters
    row = [
        f"{len(rows):,} x 8, 7 clusters, k = 1 to 14",
        k,
        peer.k,
        f"{peer.seconds / seconds:.1f}",
    ]
    print_table(["Work", "Our k", "Its k", "Full-covariance sweep"], [row])


def time_iteration(fit, count):
    """The seconds per iteration, from fits of 1 + `count` and of 1, so that the set-up cancels."""
    return (time_fastest(partial(fit, 1 + count), 2) - time_fastest(partial(fit, 1), 2)) / count


def time_em():
    square = np.ones((2000 // SIZE_DIVISOR,) * 2)
    peak_flops = 2 * len(square) ** 3 / time_fastest(lambda: square @ square)
    procedure = resolve_procedure("em", {"preprocessors": []})  # a reduction would drop columns
    table = []
    for n, d, k in ((200_000, 8, 10), (50_000, 32, 10), (20_000, 100, 5)):
        # The clusters overlap, so that no responsibility is negligible.
        rows = make_normal_rows(n, d, k, 2.5 / d**0.5)
        data = prepare_dataset(read_table(rows), procedure).data
        ctx = Run.start(data, procedure)
        start = ctx.part("initialiser", "kmeans")(data, ctx.families[0], k, ctx)
        with use_threads(None):
            seconds = time_iteration(partial(run_mixsel_em, data, start, ctx), 20)
        ratios = [
            f"{time_iteration(partial(run, data.rows().rows, start), 4) / seconds:.1f}"
            for run in (run_sklearn_em, run_onedal_em)
        ]
        flops = 2 * len(rows) * k * (d + 1) * (d + 2)  # two products with the quadratic features
        efficiency = flops / seconds / peak_flops
        table.append([f"{len(rows):,} x {d}, k = {k}", *ratios, f"{efficiency:.0%}"])
    header = ["One EM iteration", "GaussianMixture", "oneDAL", "Share of matrix-product peak"]
    print_table(header, table)


def run_mixsel_em(data, start, ctx, count):
    fitter = ctx.part("fitter", "em", iterations=count, tolerance=0, accelerate=False)
    assert fitter(data, start, ctx).iterations == count


def run_sklearn_em(rows, start, count):
    initial = {"weights_init": start.weights, "means_init": start["means"], "init_params": "random"}
    initial["precisions_init"] = np.linalg.inv(start["covariances"])
    with warnings.catch_warnings(action="ignore"):
        GaussianMixture(start.k, tol=0, max_iter=count, **initial).fit(rows)


def run_onedal_em(rows, start, count):
    import daal4py

    algorithm = daal4py.em_gmm(start.k, maxIterations=count, accuracyThreshold=0.0)
    fit = algorithm.compute(rows, start.weights[None], start["means"], list(start["covariances"]))
    assert fit.nIterations[0, 0] == count


def make_shaped_tables():
    """Tables by name. Their values are positive, which the gamma family needs."""
    incomplete = make_normal_rows(2000, 6, 4)
    incomplete[np.random.default_rng(0).random(incomplete.shape) < 0.1] = np.nan
    tables = {
        "400 x 3": make_normal_rows(400 * SIZE_DIVISOR, 3, 4),
        "20,000 x 6": make_normal_rows(20_000, 6, 4),
        "500 x 50": make_normal_rows(500 * SIZE_DIVISOR, 50, 4, 1.0),
        "30 clusters": make_normal_rows(1500 * SIZE_DIVISOR, 3, 30, 25.0),
        "10 ternary items": np.digitize(make_normal_rows(2000, 10, 4, 1.5), [-1, 1]),
        "10% missing": incomplete,
    }
    return {name: rows - np.nanmin(rows, axis=0) + 1 for name, rows in tables.items()}


def select_with_procedure(name, rows, k=None):
    """A regression takes the first column as its response; a subject is 5 consecutive rows."""
    if name not in ("regression", "trajectories"):
        return mixsel.select(rows, name, k=k)
    columns = {f"x{index}": column for index, column in enumerate(rows.T)}
    if name == "regression":
        return mixsel.select(columns, name, k=k, formula="x0 ~ " + " + ".join(list(columns)[1:]))
    columns["subject"], columns["time"] = np.divmod(np.arange(len(rows)), 5)
    return mixsel.select(columns, name, k=k, formula="x0 ~ time", subject="subject")


class TimeoutExpired(BaseException):
    """Not an Exception, which the engine would attribute to a part."""


def time_procedure(name, rows):
    """The seconds of `select` with an open range of k, after a warm-up that loads its kernels."""

    def raise_timeout(*_):
        if not global_compiler_lock.is_locked():  # a compilation is lost if it is interrupted
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TimeoutExpired

    try:
        select_with_procedure(name, rows[:WARM_UP_ROWS], "1:2")
    except mixsel.MixselError:
        return "unsupported"
    signal.signal(signal.SIGALRM, raise_timeout)
    try:
        signal.setitimer(signal.ITIMER_REAL, TIMEOUT, 0.1)
        return f"{time_call(select_with_procedure, name, rows).wall:.2f}"
    except mixsel.MixselError:
        return "unsupported"
    except TimeoutExpired:
        return f"over {TIMEOUT:g}"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def time_shapes():
    tables = make_shaped_tables()
    table = (
        [f"`{name}`", *(time_procedure(name, rows) for rows in tables.values())]
        for name in sorted(entry.name for entry in get_registry().iter_entries("procedure"))
    )
    print_table(["Seconds", *tables], table)


def time_start_up():
    """Each first run has an empty kernel cache. Bytecode is cached, as `pip install` leaves it."""
    with tempfile.TemporaryDirectory() as directory:
        iris = load_iris().data
        incomplete = np.where(np.random.default_rng(0).random(iris.shape) < 0.05, np.nan, iris)
        tables = {"iris": iris, "incomplete": incomplete, "items": iris.round()}
        for name, rows in tables.items():
            path = Path(directory, f"{name}.csv")
            np.savetxt(path, rows, "%g", ",", header="a,b,c,d", comments="")
        cache_directory = Path(directory, "kernels")
        environment = os.environ | {
            "NUMBA_CACHE_DIR": str(cache_directory),
            "PYTHONPYCACHEPREFIX": f"{directory}/bytecode",
            "PYTHONDONTWRITEBYTECODE": "",
        }

        def run_python(*arguments):
            command = [sys.executable, *arguments]
            subprocess.run(command, env=environment, cwd=directory, check=True, capture_output=True)

        def time_command(command):
            shutil.rmtree(cache_directory, ignore_errors=True)
            runs = [time_call(run_python, "-m", "mixsel", *command.split()) for _ in range(2)]
            return [f"`mixsel {command}`", *(f"{baseline / run.wall:.2f}" for run in runs)]

        run_python("-m", "mixsel", "fit", "iris.csv", "-p", "segment")  # writes the bytecode
        baseline = time_fastest(partial(run_python, "-c", "import sklearn.mixture"))
        commands = START_UP_COMMANDS[:2] if QUICK else START_UP_COMMANDS
        header = ["Importing sklearn.mixture, over", "The first run", "The second run"]
        print_table(header, map(time_command, commands))


def run_script(name, *arguments):
    flags = ["--quick"] if QUICK else []
    script = Path(__file__).with_name(f"{name}.py")
    subprocess.run([sys.executable, script, *arguments, *flags], check=True)


PARTS = {
    "auto": time_auto,
    "real": time_real_tables,
    "large": time_large_table,
    "em": time_em,
    "shapes": time_shapes,
    "start-up": time_start_up,
    **{name: partial(run_script, name) for name in SCRIPTS},
    **{
        name: partial(run_script, "normal_mixtures", name)
        for name in ("lpa", "missing", "bootstrap", "first-lpa")
    },
}

if __name__ == "__main__":
    for part in [argument for argument in sys.argv[1:] if argument != "--quick"] or PARTS:
        PARTS[part]()
