"""What a corpus is read as, and which part of it is held out."""

import csv
import gzip
import io
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from helpers import TINY, small_text, texts, weights_of
from hypothesis import given, strategies

from gptcli.errors import GptError
from gptcli.text import reading
from gptcli.text.records import read_records
from gptcli.training import corpus as corpus_module
from gptcli.training import repeats
from gptcli.training.corpus import Corpus
from gptcli.training.dataset import Dataset
from gptcli.training.documents import END, Reader

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
STORIES = [
    'Disse "ciao"; poi, è uscito.',
    "Due righe,\n\tla seconda rientra.",
    "Una sola frase qui.",
]


def documents(name, contents=None, **options):
    if contents is not None:
        Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return "".join(Reader(**options).read(Path(name))).removesuffix(END).split(END)


def corpus_of(*names, val=None, **options):
    return Corpus(list(map(Path, names)), val and Path(val), Reader(**options), io.BytesIO())


def parts(text, **options):
    Path("c.txt").write_text(text, encoding="utf-8")
    corpus = corpus_of("c.txt", **options)
    return ["".join(corpus.chunks(held_out)) for held_out in (False, True)]


def table(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


def prose(lines, seed=0):
    """Lines that are all different."""
    choice, words = random.Random(seed), small_text().split()
    return [
        f"{choice.choice(words)} {seed}-{n} {' '.join(choice.choices(words, k=7))}\n"
        for n in range(lines)
    ]


ROWS = [["id", "text"], *([n, story] for n, story in enumerate(STORIES))]
OBJECTS = [{"id": n, "text": story} for n, story in enumerate(STORIES)]
FILES = {
    "lines.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "list.json": json.dumps(OBJECTS, indent=2),
    "strings.json": json.dumps(STORIES),
    "lines.JSON": "\n".join(map(json.dumps, [*OBJECTS, {"text": None}, {"text": " "}])),
    "body.ndjson": "\n".join(
        json.dumps({"by": "Anna Neri", "on": "1 May 2020", "body": s}) for s in STORIES
    ),
    "packed.jsonl.gz": gzip.compress("\n".join(map(json.dumps, OBJECTS)).encode()),
    "plain.csv": table(ROWS),
    "tabs.tsv": table(ROWS, delimiter="\t"),
    "unicode.tsv": table(ROWS, delimiter="\t").encode("utf-16"),
    "spreadsheet.csv": "\ufeff"
    + table([*ROWS[:2], ["", ""], [], *ROWS[2:], ["", ""]], delimiter=";").replace(",\n", ",\r\n"),
    "titled.csv": "sep=;\n" + table([["Racconti", ""], [], *ROWS], delimiter=";"),
    "pandas.csv": table([["", "Text"], *ROWS[1:]]),
    "joined.csv": table([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "column.csv": table([row[1:] for row in ROWS]),
    "column-it.csv": table([row[1:] for row in ROWS], delimiter=";"),
    "parted.txt": "<|endoftext|>\n" + "\n<|endoftext|> \n\n".join(STORIES),
}


@pytest.mark.parametrize("chunk", [3, 2**20])
@pytest.mark.parametrize("name", FILES)
def test_each_record_is_a_document(monkeypatch, name, chunk):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", chunk)
    assert [text.rstrip("\n") for text in documents(name, FILES[name])] == STORIES


def test_tabs_written_with_no_quoting():
    said = ['"Vieni" disse lui', 'un chiodo da 3" basta', '"aperta e mai chiusa']
    assert documents("a.tsv", "n\ttext\n" + "".join(f"1\t{x}\n" for x in said)) == said


@given(strategies.lists(texts.filter(str.strip), min_size=1), strategies.sampled_from(",;\t"))
def test_any_text_survives_a_table_and_json(cells, delimiter):
    written = table([["n", "text"], *enumerate(cells)], delimiter=delimiter, lineterminator="\n")
    assert [r.fields["text"] for r in read_records([written], "f", "table")] == [
        c.strip() for c in cells
    ]
    assert [r.fields["text"] for r in read_records(json.dumps(cells), "f", "json")] == cells


GOOD = '{"text": "una frase di prova"}\n'


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("a.jsonl", GOOD * 2 + '{"text": "tronca\n' + GOOD, "line 3: .* not valid JSON"),
        ("a.jsonl", GOOD + '\n{"body": "x"}', "line 3: .* no 'text', only 'body'"),
        ("a.jsonl", GOOD + '{"text": [1]}', "line 2: .* not text"),
        ("a.jsonl", GOOD + '{"text": "\\ud83d"}', "line 2: .*ud83d"),
        ("a.jsonl", GOOD + "17", "line 2: .* object"),
        ("a.json", f"[{GOOD},{GOOD}", "line 3: .* never ends"),
        ("a.json", '{"a":' * 10**5, "line 1: .* too deeply"),
        ("a.csv", 'id,text\n1,"due\nrighe"\n2,uno,di troppo\n3,x\n4,y', "line 4: .* 3 cells"),
        ("a.csv", 'id,text\n1,bene\n2,"mai chiusa\n3,x\n', "line 3: .* quotes"),
        ("a.csv", "text,text\na,b", "line 1: two columns"),
        (
            "a.csv",
            "title,body\nun titolo assai lungo,un corpo assai lungo",
            "'title', 'body'.*field",
        ),
        ("a.csv", "x,y\n1,2", "'x', 'y'.*field"),
        ("a.csv", "Frage,Antwort\nchi sei tu,io sono nessuno", "'question' and 'answer'"),
        ("a.parquet", "PAR1", "Parquet.*to_json"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_be_read_is_named(name, contents, words):
    with pytest.raises(GptError, match=words) as caught:
        documents(name, contents)
    assert name in str(caught.value)


def test_conversations_do_not_mix_with_plain_text(gpt):
    Path("a.txt").write_text(small_text(), encoding="utf-8")
    Path("b.csv").write_text("Question,Answer\nchi sei tu,nessuno")
    gpt("train", "a.txt", "b.csv").refused(1, "b.csv holds conversations", "one kind")
    gpt("train", "b.csv", "a.txt").refused(1, "a.txt is plain text", "one kind")
    assert documents("b.csv", field="question") == ["chi sei tu"]


def test_the_field_can_be_chosen_or_the_file_read_raw():
    assert documents("a.csv", FILES["plain.csv"], field="id") == ["0", "1", "2"]
    assert documents("a.jsonl", GOOD, raw=True) == [GOOD]
    assert documents("a.txt", FILES["parted.txt"], raw=True) == [FILES["parted.txt"]]
    with pytest.raises(GptError, match="'id', 'text'"):
        documents("a.csv", field="body")


def test_records_files_and_a_pipe_give_the_same_model(gpt):
    Path("texts").mkdir()
    for number, line in enumerate(lines := prose(60)):
        Path(f"texts/{number:02}.txt").write_text(line, encoding="utf-8")
    Path("texts/settings.json").write_text('{"debug": true, "port": 80}')
    Path("a.jsonl").write_text(records := "\n".join(json.dumps({"text": x}) for x in lines))
    models = [
        gpt("train", name, *TINY, "--steps", 5, "--json", stdin=records).json["model"]
        for name in ("texts", "a.jsonl", "-")
    ]
    assert len(set(map(weights_of, models))) == 1


def test_what_lies_outside_a_gutenberg_book_is_left_out():
    start, end = (f"*** {x} OF THE PROJECT GUTENBERG EBOOK X ***\n" for x in ("START", "END"))
    book = f"Title\n{start}Il libro.\n{end}The licence.\n"
    assert documents("a.txt", book * 2) == ["Il libro.\n"] * 2
    assert documents("a.txt", book, raw=True) == [book]
    assert "".join(prose(900)) in documents("a.txt", book + "".join(prose(900)))[1]


@given(strategies.lists(strategies.integers(1, 300), min_size=1, max_size=9), strategies.booleans())
def test_every_line_is_in_exactly_one_part(sizes, lines):
    files = [prose(size + 10, seed) for seed, size in enumerate(sizes)]
    trained, held = parts("<|endoftext|>\n".join(map("".join, files)), lines=lines)
    everything = Counter(word for file in files for line in file for word in line.split())
    assert Counter(f"{trained} {held}".replace(END, " ").split()) == everything
    assert 0.02 < len(held) / len(trained) < 0.3


def test_of_many_documents_whole_ones_are_held_out():
    letters = [f"Cara {n},\n{line}Saluti\n" for n, line in enumerate(prose(300))]
    trained, held = (p.split(END)[:-1] for p in parts("<|endoftext|>\n".join(letters)))
    assert len(held) == 30 and sorted(trained + held) == sorted(letters)


def test_the_held_out_text_is_spread_through_a_long_document():
    _, held = parts("".join(prose(3000)))
    fifths = Counter(
        int(line.split()[1][2:]) // 600 for line in held.removesuffix(END).splitlines()
    )
    assert all(40 < fifths[fifth] < 80 for fifth in range(5))


@pytest.mark.parametrize("chunk", [4096, 2**20])
@pytest.mark.parametrize(
    ("between", "lines"), [("", False), ("<|endoftext|>\n", False), ("", True)]
)
def test_copies_of_a_text_are_that_text_once(monkeypatch, between, lines, chunk):
    monkeypatch.setattr(corpus_module, "_CHUNK", chunk)
    text = "".join(prose(200))
    assert parts(between.join([text] * 12), lines=lines) == parts(text, lines=lines)


def test_copies_are_found_with_no_line_ends_and_in_a_coarse_cut(monkeypatch):
    genes = "".join(random.Random(0).choices("ACGT", k=20_000))
    assert len("".join(parts(genes * 3))) < 21_000
    monkeypatch.setattr(repeats, "_MOST_PIECES", 500)
    text = "".join(prose(1000))
    assert len("".join(parts(text * 4))) < 1.1 * len(text)


def test_a_list_keeps_its_natural_repeats_but_not_a_copy_of_itself():
    choice = random.Random(0)
    natural = [f"n{int(choice.paretovariate(0.3))}" for _ in range(2000)]
    assert "".join(parts("\n".join(natural), lines=True)).count(END) == 2000
    tripled = [f"name{n}" for n in range(500) for _ in range(3)]
    assert "".join(parts("\n".join(choice.sample(tripled, 1500)), lines=True)).count(END) == 500


def test_a_passage_shared_by_drafts_is_never_in_both_parts():
    first = prose(600)
    second = [f"x{line}" if n % 12 == 0 else line for n, line in enumerate(first)]
    trained, held = (set(part.splitlines()) for part in parts("".join(first + second)))
    assert len(held) > 40 and len(held & trained) <= 0.1 * len(held)


def test_no_stretch_of_a_sorted_list_is_held_out_whole():
    trained, held = (
        part.removesuffix(END).split() for part in parts("".join(f"{n:05}\n" for n in range(5000)))
    )
    assert 400 < len(held) < 600 and len(trained) + len(held) == 5000
    assert {line[:4] for line in trained} == {f"{n:04}" for n in range(500)}


def test_a_stock_phrase_stays_in_every_document():
    footer = "".join(prose(5, seed=1))
    for part in parts("<|endoftext|>\n".join(line + footer for line in prose(100))):
        assert all(text.endswith(footer) for text in part.split(END)[:-1])


def test_one_line_over_and_over_trains_and_says_what_the_figure_is_worth(gpt):
    Path("c.txt").write_text("il gatto dorme sul tappeto.\n" * 400)
    result = gpt("train", "c.txt", "--steps", 60, "--json")
    assert not result.json["val_is_new"] and "nothing about new text" in result.err
    assert gpt("generate", "il gatto", "--temperature", 0).out.startswith(" dorme sul tappeto.")


def test_val_text_that_is_in_the_corpus_is_not_scored():
    own, new = "".join(prose(200)), "".join(prose(20, seed=1))
    Path("v.txt").write_text("".join(prose(30)) + new, encoding="utf-8")
    assert parts(own, val="v.txt") == [own + END, new + END]
    with pytest.raises(GptError, match="also in the corpus"):
        parts(own, val="c.txt")


@pytest.mark.parametrize("lines", [False, True])
def test_the_tokens_on_disk_are_those_of_each_document(demo, monkeypatch, lines):
    monkeypatch.setattr(corpus_module, "_CHUNK", 30_000)
    files = ["".join(prose(n, seed)) for seed, n in enumerate([1, 900, 2, 1, 400, 3])]
    Path("c.txt").write_text("<|endoftext|>\n".join(files), encoding="utf-8")
    Path("v.txt").write_text("altro")
    data = Dataset(
        corpus_of("c.txt", val="v.txt", lines=lines),
        False,
        demo.tokenizer,
        0,
        tempfile.TemporaryFile,
    )
    pieces = "".join(files).splitlines() if lines else files
    expected = [token for text in pieces for token in (*demo.tokenizer.encode(text), 0)]
    assert [t for row in data.spread(10**9, 64) for t in row[1:]] == expected[
        : None if lines else -1
    ]
    assert data.size == len("\n".join(pieces).encode()) + lines
