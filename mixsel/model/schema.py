"""What a column holds, and how a model uses it."""

from typing import Literal

from attrs import frozen

ColumnType = Literal["continuous", "count", "ordinal", "nominal"]
ColumnRole = Literal[
    "indicator", "covariate", "outcome", "weight", "subject", "known label", "stratum", "psu",
    "excluded",
]  # fmt: skip


@frozen(kw_only=True)
class ColumnSchema:
    """The type and role of one column."""

    name: str
    type: ColumnType = "continuous"
    levels: tuple[str, ...] = ()
    """The labels of an ordinal or nominal column. Its values are indices into them."""
    role: ColumnRole = "indicator"
    """Indicators are clustered. Other columns that a model reads are in `Block.auxiliary`."""

    @property
    def is_categorical(self) -> bool:
        """Whether the type is ordinal or nominal, so that preprocessing leaves the values alone."""
        return self.type in ("ordinal", "nominal")
