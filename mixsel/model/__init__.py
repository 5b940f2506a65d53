"""The frozen values that flow through a run."""

from mixsel.errors import Note
from mixsel.model.arrays import Array, encode_one_hot, normalise_log_joint
from mixsel.model.block import Block, Memory, Store
from mixsel.model.dataset import Dataset
from mixsel.model.keys import Key
from mixsel.model.mixture import Mixture, Summary
from mixsel.model.naming import Naming
from mixsel.model.preparation import PointMass, Preparation
from mixsel.model.projection import Projection
from mixsel.model.rule import Rule
from mixsel.model.schema import ColumnSchema, ColumnType
from mixsel.model.selection import Agreement, DataSummary, Partition, Selection
from mixsel.model.step import Evidence, Groups, Origin, Step
from mixsel.model.table import RowSource, Table

__all__ = [
    "Agreement", "Array", "Block", "ColumnSchema", "ColumnType", "DataSummary", "Dataset",
    "Evidence", "Groups", "Key", "Memory", "Mixture", "Naming", "Note", "Origin", "Partition",
    "PointMass", "Preparation", "Projection", "RowSource", "Rule", "Selection", "Step", "Store",
    "Summary", "Table", "encode_one_hot", "normalise_log_joint",
]  # fmt: skip
