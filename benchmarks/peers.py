"""Model selection by mclust and by a scikit-learn sweep, and the public data sets."""

import os
import subprocess
import tempfile
import warnings
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from harness import time_call

MCLUST_SCRIPT = """
suppressMessages(library(mclust))
arguments <- commandArgs(TRUE)
x <- as.matrix(read.csv(arguments[1], header = FALSE))
invisible(Mclust(x[1:30, 1], G = 1:2, verbose = FALSE))
set.seed(0)
start <- Sys.time()
fit <- Mclust(x, G = 1:as.integer(arguments[2]), verbose = FALSE)
cat(as.numeric(Sys.time() - start, units = "secs"), fit$G, fit$classification)
"""


class PeerResult(NamedTuple):
    k: int
    labels: np.ndarray
    seconds: float


def run_mclust(rows, max_k, timeout=None):
    """Mclust's default search over k = 1..max_k, timed in R; None if it fails or times out."""
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory, "rows.csv")
        script_path = Path(directory, "fit.R")
        np.savetxt(data_path, rows, delimiter=",")
        script_path.write_text(MCLUST_SCRIPT)
        command = ["Rscript", script_path, data_path, str(max_k)]
        try:
            run = subprocess.run(command, capture_output=True, timeout=timeout, check=True)
        except (subprocess.TimeoutExpired, subprocess.CalledProcessError):
            return None
    seconds, k, *labels = run.stdout.decode().split()
    return PeerResult(int(k), np.array(labels, dtype=int), float(seconds))


def run_sklearn_sweep(rows, max_k, covariance_types=("spherical", "diag", "tied", "full")):
    """The default GaussianMixture with the minimum BIC over the types and k = 1..max_k."""
    from sklearn.mixture import GaussianMixture

    def select_model():
        fits = []
        for covariance_type, k in product(covariance_types, range(1, max_k + 1)):
            model = GaussianMixture(k, covariance_type=covariance_type, random_state=0)
            with suppress(ValueError):  # a collapsed component
                fits.append(model.fit(rows))
        best = min(fits, key=lambda fit: fit.bic(rows))
        return best.n_components, best.predict(rows)

    with warnings.catch_warnings(action="ignore"):
        timing = time_call(select_model)
    return PeerResult(*timing.value, timing.wall)


def load_public_data(name):
    """The complete rows of a data set in the directory MIXSEL_DATA, and its labels or None."""
    table = np.genfromtxt(Path(os.environ["MIXSEL_DATA"], f"{name}.csv"), delimiter=",", names=True)
    rows = np.column_stack([table[column] for column in table.dtype.names if column != "label"])
    complete = ~np.isnan(rows).any(axis=1)
    return rows[complete], table["label"][complete] if "label" in table.dtype.names else None


def load_real_table(name):
    """All rows of the table real/NAME.csv.gz in the directory MIXSEL_DATA, and its labels."""
    path = Path(os.environ["MIXSEL_DATA"], "real", f"{name}.csv.gz")
    table = pl.read_csv(path, null_values="NA", infer_schema_length=None)
    return table.drop("label").to_numpy().astype(float), table["label"].to_numpy()
