"""Procedures and parts from TOML and Python objects."""
