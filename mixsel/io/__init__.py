"""Input tables and output files. Each line imports only from those below it.

sources    RowSource implementations: tables in memory, large files, Dask collections
tables     `read_table` and `read_matching`
writers    labels and other tables as CSV, xlsx or Parquet
readers    one input format to Cells or an array
matrix_plan, vector_columns, annotated, matrices  sparse matrices and vectors with metadata
inference  the header, the numbers in the cells, and each column's type and role

Reading an array does not import polars, so modules that need it are imported on first use.
"""
