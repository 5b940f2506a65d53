"""The encoding of a text file, from one call of charset-normalizer."""

import re
from itertools import islice

from mixsel.errors import MixselError, Note

_ENCODINGS = ["utf_8", "utf_16", "cp932", "cp1252"]
_TOKEN = re.compile(
    rb"""
    \A (?:\xff\xfe|\xfe\xff) .*                               # UTF-16 cannot be split at a byte,
    | (?<![\x40-\xff]) [\x40-\xff]* [\x81-\x9f] [\x40-\xff]*  # nor can a word in cp932
    | (?<![a-z]) [\x80-\xff]+
    | [\x80-\xff] [\x80-\xbf]*                                # one character inside a Latin word
    """,
    re.VERBOSE | re.DOTALL,
)
"""Non-ASCII text. With the letter after it, the é of cp1252 would also be a valid kanji."""
_MAX_TOKENS = 8
_PADDING = b" x" * 11
"""charset-normalizer scores words only if there are more than 10, and penalises dense symbols."""


def detect_encoding(content: bytes) -> str:
    """The encoding of the first non-ASCII tokens in `content`.

    The library's own sample of a table would hold little but digits. Later bytes and a token that
    ends the file are not sampled, so corrupt or truncated text fails to decode instead of being
    decoded in another encoding.
    """
    from charset_normalizer import from_bytes

    searched = b"" if content.isascii() else content  # much faster than the regular expression
    tokens = dict.fromkeys(
        token[0]
        for token in islice(_TOKEN.finditer(searched), _MAX_TOKENS)
        if token.end() < len(content) or token.start() == 0
    )
    # Both thresholds are disabled: they assume prose.
    matches = from_bytes(
        b" ".join(tokens) + _PADDING,
        cp_isolation=_ENCODINGS,
        threshold=99,
        language_threshold=99,
        preemptive_behaviour=False,
    )
    if not matches:
        raise MixselError(Note("reader.undetected_encoding"))
    # Reversed, so that cp1252 wins a tie with cp932.
    best = min(reversed(list(matches)), key=lambda match: (match.encoding != "utf_8", match))
    return best.encoding.replace("_", "-")
