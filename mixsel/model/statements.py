"""What a part contributes to the methods paragraph: sentences and their references."""

from typing import Literal, get_args

from attrs import field, frozen, validators

Topic = Literal[
    "data", "weights", "preprocessing", "model", "search", "choice", "result", "assessment",
    "inference",
]  # fmt: skip
TOPICS: tuple[Topic, ...] = get_args(Topic)
"""In the order of the paragraph."""


@frozen(order=True)
class Reference:
    """A journal article or, without `volume`, a book whose `source` is its publisher."""

    authors: tuple[str, ...]
    """Each as "Surname, A. B."."""
    year: int
    title: str
    source: str
    volume: str = ""
    """With any issue: "18(4)"."""
    pages: str = ""

    @property
    def citation(self) -> str:
        """The APA form inside parentheses: "Bakk & Vermunt, 2016"."""
        surnames = [author.partition(",")[0] for author in self.authors]
        if len(surnames) > 2:
            return f"{surnames[0]} et al., {self.year}"
        return f"{' & '.join(surnames)}, {self.year}"


@frozen
class Statement:
    """Sentences in the past tense on what was done for one result.

    The citations of `references` are inserted before the last full stop of `text`.
    """

    topic: Topic = field(validator=validators.in_(TOPICS))
    text: str
    references: tuple[Reference, ...] = ()
    replaces: bool = field(default=False, kw_only=True)
    """Whether to omit mixsel's general sentences on `topic`. Otherwise `text` follows them."""

    def format_text(self) -> str:
        if not self.references:
            return self.text
        citations = "; ".join(reference.citation for reference in sorted(self.references))
        return f"{self.text.removesuffix('.')} ({citations})."
