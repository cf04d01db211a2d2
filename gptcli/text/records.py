"""Files of records, one record at a time: JSON Lines, JSON, CSV and TSV."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gptcli.errors import GptError
from gptcli.text.lines import MOST_CHARACTERS, bad_line
from gptcli.text.reading import uncompressed
from gptcli.text.tables import table_rows

_KINDS = {".jsonl": "json", ".ndjson": "json", ".json": "json", ".csv": "table", ".tsv": "table"}
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Record:
    source: str
    line: int  # on which it starts
    fields: dict[str, Any]

    def error(self, problem: str) -> GptError:
        return bad_line(self.source, self.line, problem)


def is_missing(value: Any) -> bool:
    """pandas writes a missing value as NaN."""
    return value is None or (type(value) is float and math.isnan(value))


def record_kind(path: Path) -> str | None:
    """What `read_records` takes, by the file's name. None is for plain text."""
    if (suffix := uncompressed(path).suffix.lower()) in (".parquet", ".pq"):
        raise GptError(
            f"{path} is a Parquet file, which gpt does not read. Convert it with pandas: "
            'pandas.read_parquet(FILE).to_json("data.jsonl", orient="records", lines=True)'
        )
    return _KINDS.get(suffix)


def read_records(chunks: Iterable[str], source: str, kind: str) -> Iterator[Record]:
    read = _json_values if kind == "json" else table_rows
    return (Record(source, line, fields) for line, fields in read(iter(chunks), source))


def _json_values(chunks: Iterator[str], source: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Objects or strings, one after another or in a list. A string is the field `text`."""
    decoder, text, at, line, in_list = json.JSONDecoder(), "", 0, 1, False
    while True:
        gap = _BETWEEN_RECORDS.match(text, at)
        assert gap
        at, line = gap.end(), line + gap[0].count("\n")
        if text.startswith("]" if in_list else "[", at):
            at, in_list = at + 1, not in_list
            continue
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            is_short = len(text) - at <= MOST_CHARACTERS
            if is_short and (more := next(chunks, "")):  # the rest of it may be still to come
                text, at = text[at:] + more, 0
                continue
            if at == len(text) and not in_list:
                return
            cause = getattr(error, "msg", "nested too deeply").removesuffix(" at")
            limit = "" if is_short else f", or has over {MOST_CHARACTERS:,} characters"
            cause = "the list never ends" if at == len(text) else cause.lower()
            raise bad_line(
                source, line, f"this record is not valid JSON ({cause}){limit}"
            ) from None
        if not isinstance(value, dict | str):
            raise bad_line(source, line, 'a record should be an object, as in {"text": "…"}')
        yield line, value if isinstance(value, dict) else {"text": value}
        at, line = end, line + text.count("\n", at, end)
