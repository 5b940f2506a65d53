"""The BLAS limit is process-wide, and runs may overlap in any order."""

import contextvars

from threadpoolctl import threadpool_info, threadpool_limits

from mixsel.execution.threads import use_threads


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_runs_restore_blas_threads():
    with use_threads(1):
        pass  # loads every BLAS that a run limits
    with threadpool_limits(2, user_api="blas"):
        runs = [(contextvars.copy_context(), use_threads(1)) for _ in range(2)]
        for context, run in runs:
            context.run(run.__enter__)
        for context, run in runs:  # the first to start is the first to end
            assert get_blas_thread_counts() == {1}
            context.run(run.__exit__, None, None, None)
        assert get_blas_thread_counts() == {2}
