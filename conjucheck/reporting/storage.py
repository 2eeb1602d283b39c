"""Serialisation of results as versioned JSON: `{"schema": 1, "results": [...]}`.

The keys are the fields of the records in `result_records`. A new field with a default leaves the
schema as it is, because unknown keys are ignored and missing ones take their defaults.
"""

import codecs
import dataclasses
import json
import os
from annotationlib import Format
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from conjucheck.errors import InputError
from conjucheck.result_records import ResultRecord

SCHEMA_VERSION = 1
_STORED_FIELDS = tuple(field for field in dataclasses.fields(ResultRecord) if field.name != "draws")


class _SchemaHeader(msgspec.Struct):
    schema: int


def _encode_results(results: Iterable[ResultRecord], *, excluded_field: str | None = None) -> bytes:
    names = [field.name for field in _STORED_FIELDS if field.name != excluded_field]
    entries = [{name: getattr(result, name) for name in names} for result in results]
    # msgspec writes null for NaN and infinity. The hook converts NumPy scalars and arrays.
    document = {"schema": SCHEMA_VERSION, "results": entries}
    return msgspec.json.encode(document, enc_hook=lambda value: value.tolist())


def to_json(results: Iterable[ResultRecord], *, exhibits: bool = True) -> str:
    """Serialise results as strict JSON, in which NaN and infinity are null.

    Parameters
    ----------
    results : iterable of Result
        The results. Their draws are not serialised.
    exhibits : bool, default True
        Whether to include the data for the figures. If False, the output is indented ASCII, which
        is suitable for a terminal.

    Returns
    -------
    str
        A document of the form `{"schema": 1, "results": [...]}`, which `load_all` reads.

    Examples
    --------
    >>> import json
    >>> import conjucheck as cc
    >>> document = json.loads(cc.reporting.to_json([cc.Result("coin", "pass", None, "")]))
    >>> document["schema"], document["results"][0]["verdict"]
    (1, 'pass')
    """
    if exhibits:
        return _encode_results(results).decode()
    document = json.loads(_encode_results(results, excluded_field="exhibits"))
    for result in document["results"]:
        for pair in (pair for entry in result["corrections"] for pair in entry["marginals"]):
            for summary in (pair["claimed"], pair["implied"]):
                del summary["grid"], summary["density"]
    return json.dumps(document, indent=2)


@cache
def _get_decoder() -> msgspec.json.Decoder:
    """Return a decoder for every field except `draws`, whose type is not imported at run time."""
    hints = get_type_hints(ResultRecord, format=Format.FORWARDREF)
    fields = [
        (field.name, hints[field.name], _get_field_default(field)) for field in _STORED_FIELDS
    ]
    entry_type: Any = msgspec.defstruct("StoredResult", fields, kw_only=True)
    return msgspec.json.Decoder(msgspec.defstruct("Document", [("results", list[entry_type])]))


def _get_field_default(field: dataclasses.Field) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return msgspec.field(default_factory=field.default_factory)
    return msgspec.NODEFAULT if field.default is dataclasses.MISSING else field.default


def from_json(content: str | bytes, source_name: object = "the text") -> list[ResultRecord]:
    try:
        schema = msgspec.json.decode(content, type=_SchemaHeader).schema
        if schema != SCHEMA_VERSION:
            advice = " Please upgrade conjucheck to read it." if schema > SCHEMA_VERSION else ""
            raise InputError(
                f"{source_name} uses schema {schema}, but this version supports "
                f"schema {SCHEMA_VERSION}.{advice}"
            )
        entries = _get_decoder().decode(content).results
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{source_name} is malformed or is not a conjucheck result: {error}"
        ) from error
    return [ResultRecord(**msgspec.structs.asdict(entry)) for entry in entries]


def read_records(path: str | os.PathLike[str]) -> list[ResultRecord]:
    """Return the records in the JSON file at `path`."""
    try:
        return from_json(Path(path).read_bytes().removeprefix(codecs.BOM_UTF8), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
