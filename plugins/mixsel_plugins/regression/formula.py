"""A formula's text as its response and terms."""

import re
from functools import lru_cache
from typing import Any

from attrs import frozen

from mixsel.errors import MixselError, Note
from mixsel_plugins.regression.expressions import parse_factor

_TOKEN = re.compile(
    r"`[^`]*`"
    r"""|Q\(\s*(?P<quote>["'])(?P<quoted>[^`]*?)(?P=quote)\s*\)"""
    r"|(?P<prefix>\b(?:np|numpy|as)\.)(?=\w+\()"
    r"|(?P<power>\^)"
    r"|(?<![\w.])(?P<name>[^\W\d]\w*(?:(?:\.| +)\w+)+)"
)


@frozen
class ParsedFormula:
    """Each factor is text that `parse_factor` accepts."""

    response: str
    terms: tuple[tuple[str, ...], ...]
    """The factors of each term, in ascending degree. The intercept has none."""

    def list_response_columns(self) -> list[str]:
        return parse_factor(self.response).list_columns()

    def list_predictor_columns(self) -> list[str]:
        factors = (parse_factor(text) for term in self.terms for text in term)
        return list(dict.fromkeys(name for factor in factors for name in factor.list_columns()))


@lru_cache(maxsize=32)
def parse_formula(text: str) -> ParsedFormula:
    """formulaic only splits each side into terms.

    It must never see a `~`, even a quoted one: it `eval`s the calls to the left of that operator.
    """
    from formulaic.errors import FormulaicError

    source = _TOKEN.sub(_normalise_token, text)
    if "|" in re.sub(r"`[^`]*`", "", source):
        raise MixselError(Note("regression.grouping_in_formula"))
    if source.count("~") != 1:
        raise MixselError(Note("regression.invalid_response", formula=text))
    left, right = source.split("~")
    try:
        responses = _parse_side(left, has_intercept=False)
        terms = _parse_side(right, has_intercept=True)
    except (FormulaicError, SyntaxError, AttributeError, LookupError, ValueError) as error:
        cause = re.split(r"\n|\. ", str(error))[0].rstrip(".")
        raise MixselError(Note("regression.invalid_formula", formula=text, cause=cause)) from None
    if list(map(len, responses)) != [1] or not terms:
        raise MixselError(Note("regression.invalid_response", formula=text))
    formula = ParsedFormula(responses[0][0], tuple(terms))
    formula.list_predictor_columns()  # validates every factor
    function = parse_factor(formula.response).function
    if function not in ("", "cbind") or not formula.list_response_columns():
        raise MixselError(Note("regression.invalid_response", formula=text))
    return formula


def _parse_side(text: str, has_intercept: bool) -> list[tuple[str, ...]]:
    """The factors of each term, in ascending degree."""
    from formulaic.parser import DefaultFormulaParser

    terms: Any = DefaultFormulaParser(include_intercept=has_intercept).get_terms(text)
    return sorted(map(_list_factors, terms), key=len)


def _normalise_token(match: re.Match[str]) -> str:
    """R's `^` as `**`, no module prefix, and backticks around a name with dots or spaces."""
    if match["power"]:
        return "**"
    if match["prefix"]:
        return ""
    name = match["quoted"] or match["name"]
    return f"`{name}`" if name else match[0]


def _list_factors(term: Any) -> tuple[str, ...]:
    return tuple(
        f"`{factor.expr}`" if factor.eval_method.value == "lookup" else factor.expr
        for factor in term.factors
        if (factor.eval_method.value, factor.expr) != ("literal", "1")
    )
