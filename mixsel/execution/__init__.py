"""Threads, processes and Dask clusters."""
