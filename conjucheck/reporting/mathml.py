"""Conversion of TeX to MathML, which browsers render without JavaScript or network access."""

import html
import re
from functools import cache
from itertools import pairwise, zip_longest
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element
from markupsafe import Markup

# \quad and \qquad separate equations, so a narrow page may break the line there.
_EQUATION_SEPARATOR = re.compile(r"\\q?quad\b")
# A distribution whose arguments are separated by an explicit space, as `derive` prints it.
_CALL_PATTERN = re.compile(r"(.*?\\operatorname\{\w+\})\\left\((.*,\\ .*)\\right\)")


@cache
def render_mathml(tex: str, *, display: bool = True) -> Markup:
    """Return MathML for `tex`, or the escaped source if it cannot be parsed."""
    try:
        equations = _EQUATION_SEPARATOR.split(tex) if display else [tex]
        if not all(map(_has_balanced_delimiters, equations)):
            equations = [tex]
        return Markup(" ").join(
            _convert_breakable_equation(equation) if display else _convert_equation(equation, False)
            for equation in equations
            if equation.strip()
        )
    except Exception:  # latex2mathml's errors have no common base class
        return Markup("<code>{}</code>").format(tex)


def _convert_breakable_equation(tex: str) -> Markup:
    parts = [_convert_equation(part, True) for part in _split_arguments(tex)]
    if len(parts) == 1:
        return parts[0]
    return Markup('<span class="arguments">{}</span>').format(Markup(" ").join(parts))


def _split_arguments(tex: str) -> list[str]:
    """Return a distribution as one part for each argument, so that it can span several lines."""
    if (match := _CALL_PATTERN.fullmatch(tex)) is None:
        return [tex]
    *arguments, last_argument = match[2].split(r",\ ")
    if not all(map(_has_balanced_delimiters, (match[1], *arguments, last_argument))):
        return [tex]
    return [f"{match[1]}(", *(f"{argument}," for argument in arguments), f"{last_argument})"]


def _has_balanced_delimiters(tex: str) -> bool:
    delimiter_pairs = (("{", "}"), (r"\left", r"\right"), (r"\begin", r"\end"))
    return all(
        tex.count(left_delimiter) == tex.count(right_delimiter)
        for left_delimiter, right_delimiter in delimiter_pairs
    )


def _convert_equation(tex: str, display: bool) -> Markup:
    root = convert_to_element(tex)
    root.attrib = {"displaystyle": "true"} if display else {}
    # latex2mathml's serialiser unescapes all text, so TeX from a loaded file could inject markup.
    # Resolve character references here, and let ElementTree escape the result.
    for element in root.iter():
        element.text = element.text and html.unescape(element.text)
        for unsafe_attribute in ("href", "style"):
            element.attrib.pop(unsafe_attribute, None)
    for element in root.iter():
        _apply_tex_typography(element)
    for row in list(root.iter("mrow")):
        _separate_words(row)
    return Markup(tostring(root, encoding="unicode", short_empty_elements=False))


def _is_word(element: Element) -> bool:
    """Return whether `element` is an operator name or an upright name, with any subscript."""
    if element.tag in ("msub", "msup", "msubsup"):
        return _is_word(element[0])
    if element.tag == "mrow":
        return len(element) > 1 and all(child.get("mathvariant") == "normal" for child in element)
    return element.tag == "mo" and (element.text or "").isalpha()


def _separate_words(row: Element) -> None:
    """Insert a thin space in a product with a word, so that "a log b" does not read "alog b"."""
    for index, (left, right) in reversed(list(enumerate(pairwise(row), 1))):
        is_product = left.tag != "mo" and next(right.itertext(), "")[:1].isalpha()
        if is_product and (_is_word(left) or _is_word(right)):
            row.insert(index, Element("mspace", width="0.17em"))


def _apply_tex_typography(parent: Element) -> None:
    """Adjust the spacing and fonts of latex2mathml's output where they differ from TeX's."""
    children = list(parent)
    for child, sibling in zip_longest(children, children[1:]):
        if child.text == "~":
            child.tag, child.text = "mo", "\N{TILDE OPERATOR}"
        elif child.text == "/":
            child.attrib.update(lspace="0", rspace="0")
        elif re.fullmatch("[\u0391-\u03a9]", child.text or ""):  # Greek capitals are upright
            child.set("mathvariant", "normal")
        elif child.tag in ("mi", "mo") and re.fullmatch("[A-Za-z]{2,}", child.text or ""):
            # An operator name such as log is followed by a thin space, except before a bracket.
            needs_space = parent.tag == "mrow" and sibling is not None and sibling.text != "("
            child.tag = "mo"
            child.attrib = {"lspace": "0", "rspace": "0.17em" if needs_space else "0"}
