"""Several procedures compared on samples from a known model, or on one table."""

from mixsel.studies.model_files import read_model

__all__ = ["read_model"]
