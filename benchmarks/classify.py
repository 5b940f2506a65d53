"""Classifier training and prediction: scikit-learn's time divided by mixsel's."""

import time
import warnings

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_predict
from sklearn.neighbors import NearestCentroid

import mixsel
from harness import make_parser, print_table, time_call

FLAGS = make_parser(__doc__, "only the smallest table", has_cpu_flag=True).parse_args()
CASE_LIMIT = 1 if FLAGS.quick else None
SIZES = [(150, 4, 3), (10_000, 10, 2), (500_000, 10, 5), (50_000, 100, 5)]
MIN_TOTAL_SECONDS = 0.05

# The eigen solver works on covariances, as mixsel does. The logistic tolerance is scikit-learn's
# default, which is looser than mixsel's.
PEERS = {
    "nearest-centre": NearestCentroid(),
    "lda": LinearDiscriminantAnalysis(solver="eigen"),
    "qda": QuadraticDiscriminantAnalysis(),
    "logistic": LogisticRegression(C=1e6, max_iter=1000),
}


def make_overlapping_classes(n, d, class_count):
    rng = np.random.default_rng(0)
    classes = np.arange(n) % class_count
    rows = rng.normal(size=(n, d)) + rng.normal(size=(class_count, d))[classes] * 2 / np.sqrt(d)
    return rows @ (np.eye(d) + rng.normal(size=(d, d)) * 0.5 / np.sqrt(d)), classes


def time_mean(fn, *args, **kwargs):
    """The mean seconds of as many calls as take MIN_TOTAL_SECONDS, after a warm-up call."""
    time.sleep(0.2)  # the previous call's BLAS threads keep spinning briefly
    fn(*args, **kwargs)
    durations = []
    while sum(durations) < MIN_TOTAL_SECONDS:
        durations.append(time_call(fn, *args, **kwargs).get_seconds(FLAGS.cpu))
    return np.mean(durations)


def compare_methods():
    for n, d, class_count in SIZES[:CASE_LIMIT]:
        rows, classes = make_overlapping_classes(n, d, class_count)
        for name, peer in PEERS.items():
            peer_seconds = time_mean(peer.fit, rows, classes)
            ratios = [peer_seconds / time_mean(mixsel.classify, rows, classes, name)]
            model = mixsel.classify(rows, classes, name)
            for method in ("predict", "predict_proba"):
                peer_seconds = time_mean(getattr(peer, method), rows)
                ratios.append(peer_seconds / time_mean(getattr(model, method), rows))
            agreement = (model.predict(rows) == peer.predict(rows)).mean()
            cells = [f"{ratio:.1f}x" for ratio in ratios]
            yield name, f"{n:,}, {d}, {class_count}", *cells, f"{agreement:.2%}"


def compare_cross_validation():
    cases = [("loo", LeaveOneOut(), SIZES[0]), (10, StratifiedKFold(10), SIZES[1])]
    for cv, splitter, (n, d, class_count) in cases[:CASE_LIMIT]:
        rows, classes = make_overlapping_classes(n, d, class_count)
        for name in ("lda", "qda"):
            peer_seconds = time_mean(cross_val_predict, PEERS[name], rows, classes, cv=splitter)
            seconds = time_mean(mixsel.classify, rows, classes, name, cv=cv)
            yield f"{name}, cv={cv}", f"{n:,}, {d}, {class_count}", f"{peer_seconds / seconds:.1f}x"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header = ["Method", "Rows, columns, classes", "Fit", "Predict", "Probabilities", "Same class"]
    print_table(header, compare_methods())
    print_table(["Cross-validation", "Rows, columns, classes", "Ratio"], compare_cross_validation())
