"""Infer the header and data rows of a table, and the type and role of each column."""
