"""Whole descents against a scikit-learn sweep of k = 1..29: its time divided by mixsel's."""

import warnings

import mixsel
from harness import make_parser, print_table, time_call
from mixsel.studies import read_model
from peers import run_sklearn_sweep

PROCEDURES = ("procedure-a", "procedure-b")


def compare_descents(row_counts, use_cpu):
    ring = read_model("ring")
    warm_up_rows = ring.sample_table(400, 1).values
    run_sklearn_sweep(warm_up_rows, 29, ["full"])
    for procedure in PROCEDURES:
        mixsel.select(warm_up_rows, procedure)
    for n in row_counts:
        rows = ring.sample_table(n, 0).values
        peer = time_call(run_sklearn_sweep, rows, 29, ["full"])
        for procedure in PROCEDURES:
            timing = time_call(mixsel.select, rows, procedure)
            ratio = f"{peer.get_seconds(use_cpu) / timing.get_seconds(use_cpu):.1f}"
            yield f"`{procedure}`", f"{n:,}", ratio, timing.value.n_components, peer.value.k


if __name__ == "__main__":
    flags = make_parser(__doc__, "only the paper's 400 rows", has_cpu_flag=True).parse_args()
    warnings.simplefilter("ignore")
    header = ["Procedure", "Rows of the ring", "scikit-learn's time over ours", "Our k", "Its k"]
    print_table(header, compare_descents([400] if flags.quick else [400, 4000, 40_000], flags.cpu))
