"""Escaping and truncation of user-supplied text."""

import re

# Control characters, line separators, bidirectional formatting characters and lone surrogates.
# Surrogates come from file names that cannot be decoded, and cannot be encoded as UTF-8.
_UNPRINTABLE_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Characters that can start inline markup in CommonMark, or in GitHub's tables and mathematics.
_INLINE_MARKUP_PATTERN = re.compile(
    r"[\\`*\[\]<>&|$~#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@"
)
_LIST_MARKER_PATTERN = re.compile(r"^(\d*)([-+.)=])(?=\s|$|[-=])")


def escape_control_characters(text: str, *, keep_newlines: bool = False) -> str:
    """Replace control characters with escape sequences. `keep_newlines` exempts line feeds."""
    if keep_newlines:
        return "\n".join(map(escape_control_characters, text.split("\n")))
    return _UNPRINTABLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_markdown(text: str) -> str:
    """Escape `text` so that it renders literally in a Markdown paragraph, heading or cell."""
    escaped_text = _INLINE_MARKUP_PATTERN.sub(r"\\\g<0>", escape_control_characters(text).strip())
    return _LIST_MARKER_PATTERN.sub(r"\1\\\2", escaped_text)


def truncate_middle(text: str, width: int) -> str:
    """Truncate `text` to `width` in the middle, because a name often ends with an index."""
    if len(text) <= width:
        return text
    suffix_length = (width - 3) // 2
    return f"{text[: width - 3 - suffix_length]}...{text[-suffix_length:]}"
