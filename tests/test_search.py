"""Searching files by passages, and the index that keeps their vectors."""

import gzip
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import GPT, SHAPES, random_model, saved_model, small_text, texts, uncoloured
from hypothesis import given, strategies

import gptcli
from gptcli.analysis import search_files, search_update
from gptcli.checkpoint.saving import write_model
from gptcli.text.passages import Cutter

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")

CAT, QUEEN, POLICY = "il gatto mangia il topo.", "la regina parla\ncon il re.", "la polizza paga."
SEARCH = ["embed", "-m", "demo", "--search", CAT, "-i", "notes"]


@pytest.fixture(scope="module")
def model():
    return gptcli.load("demo")


@pytest.fixture
def notes():
    Path("notes/old").mkdir(parents=True)
    Path("notes/a.txt").write_text(f"{QUEEN}\n \n\n  {CAT}\n")
    Path("notes/old/b.md").write_text(f"# Premio\n\n{POLICY}")
    return Path("notes")


def cut(demo, text, tokens):
    cutter = Cutter(demo.tokenizer, demo.tokenizer.encode_many, tokens, 100 * tokens)
    return list(cutter.passages(text))


def places(found):
    return [(match.file, match.line, match.text) for match in found.matches]


@given(strategies.lists(texts, max_size=12).map("".join), strategies.integers(6, 30))
def test_passages_fit_and_hold_the_whole_text(demo, text, tokens):
    passages, end = cut(demo, text, tokens), 0
    for line, passage in passages:
        start = text.index(passage, end)
        assert not text[end:start].strip() and line == 1 + text.count("\n", 0, start)
        assert 0 < len(demo.tokenizer.encode(passage)) <= tokens
        end = start + len(passage)
    assert not text[end:].strip()


@pytest.mark.parametrize(
    ("sentence", "between"),
    [
        ("Il Sig. Rossi paga 3.50 euro, cioè\nl'art. 5 (dice «basta!»).", " "),
        ("il gatto dorme, e il cane no.", " "),
        ("猫は「魚が好き」と、言った。", ""),
        ("बिल्ली सो रही है।", " "),
        ("هل نامت القطة، أم لا؟", " "),
        ("una riga senza punto, di un elenco", "\n"),
    ],
)
def test_a_long_paragraph_is_cut_between_sentences(demo, sentence, between):
    size = len(demo.tokenizer.encode(sentence))
    for tokens in range(size + 1, 2 * size - 3, 3):
        passages = cut(demo, between.join([sentence] * 5), tokens)
        assert [text for _, text in passages] == [sentence] * 5


def test_an_accent_stays_with_its_letter(demo):
    assert {text[-1] for _, text in cut(demo, "e\u0301" * 50, 7)} == {"\u0301"}


def test_matches_have_their_file_line_and_cosine(gpt, model, notes):
    found = gpt(*SEARCH, "--json").json
    assert {(m["file"], m["line"], m["text"]) for m in found["matches"]} == {
        ("notes/a.txt", 1, QUEEN),
        ("notes/a.txt", 5, CAT),
        ("notes/old/b.md", 1, f"# Premio\n\n{POLICY}"),
    }
    cosines = model.compare([CAT, *(m["text"] for m in found["matches"])]).similarity[0, 1:]
    assert [m["similarity"] for m in found["matches"]] == pytest.approx(sorted(cosines)[::-1], 1e-4)
    assert gpt(*SEARCH, "--top", 1).out == f"1\t{CAT}\tnotes/a.txt\t5\n"
    assert "notes/a.txt:5" in uncoloured(gpt(*SEARCH, columns=40).out)
    assert gpt(*SEARCH, "--lines", "--json").json["searched"] == 5
    assert gpt(*SEARCH[:-1], "notes/a.txt", "--passages", "--json").json["searched"] == 2
    for given_as in ("notes", notes, [notes, notes / "a.txt"]):
        assert model.search(CAT, given_as).searched == 3
    assert model.search(CAT, notes.rglob("*.md"), passages=True).searched == 1


def test_files_are_read_as_people_save_them_or_are_named(gpt, notes):
    text = Path("notes/a.txt").read_text()
    Path("notes/windows.txt").write_bytes(text.replace("\n", " \r\n").encode("utf-16"))
    Path("notes/packed.txt.gz").write_bytes(gzip.compress(text.encode()))
    bad = {
        "scan.pdf": b"%PDF-1.4",
        "latin.txt": b"ciao\n\nperch\xe9 no",
        "blank": b" \n",
        ".x": b"x",
    }
    for name, data in bad.items():
        (notes / name).write_bytes(data)
    for _ in ("built", "read"):
        done = gpt(*SEARCH, "--index", "notes/index", "--json")
        best = [(m["file"], m["line"]) for m in done.json["matches"][:3]]
        assert best == [(f"notes/{name}", 5) for name in ("a.txt", "packed.txt.gz", "windows.txt")]
        assert sum(match["text"] == QUEEN for match in done.json["matches"]) == 3
        assert {each["file"] for each in done.json["skipped"]} == {f"notes/{name}" for name in bad}
        assert all(name in done.err for name in bad) and "UTF-8 in line 3" in done.err


def test_only_what_changed_is_embedded(model, notes):
    def embedded():
        found = model.search(CAT, notes, index="index")
        assert places(found) == places(model.search(CAT, notes))
        return found.embedded

    assert (embedded(), embedded()) == (3, 0)
    before = (edited := notes / "a.txt").stat()
    edited.write_text(edited.read_text().replace("topo", "pane"))
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time
    assert embedded() == 1
    (notes / "old").rename(notes / "new")
    assert embedded() == 0
    assert model.search(CAT, notes / "new", index="index").searched == 1 and embedded() == 0
    (notes / "new/b.md").unlink()
    assert embedded() == 0 and b"polizza" not in Path("index").read_bytes()


def test_a_second_question_opens_no_text_and_writes_nothing(model, notes, monkeypatch):
    monkeypatch.setattr(search_files.time, "time_ns", lambda: 2**62)  # the files are old
    expected = model.search(CAT, notes, index="index").matches
    written = Path("index").read_bytes()
    monkeypatch.delattr(search_files, "read_file")
    assert model.search(CAT, notes, index="index").matches == expected
    assert Path("index").read_bytes() == written


def test_another_model_or_option_is_noticed(gpt, demo, notes):
    def search(*flags, model="demo"):
        command = ["embed", "-m", model, *SEARCH[3:], *flags, "--json"]
        done = gpt(*command, "--index", "index")
        assert done.json["matches"] == gpt(*command).json["matches"]
        return "another model" in done.err, done.json["embedded"] > 0

    assert search() == (False, True)
    assert search("--layer", 0) == search("--ablate", "0.1") == search("--lines") == (True, True)
    assert search(model=saved_model("m")) == (True, True)
    tokenizer = gptcli.load("m")._tokenizer
    (retrained := random_model(SHAPES["default"])).weights["blocks.1.mlp.down.weight"][:] *= 2
    write_model(Path("m"), retrained, tokenizer, [0])
    assert search(model="m") == (True, True)
    assert search() == (False, False)


def test_an_interrupted_build_keeps_what_it_had_done(model, notes, monkeypatch):
    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(search_update, "_BATCH", 4)
    (notes / "long.txt").write_text("\n\n".join(f"il re ha {n} anni" for n in range(40)))
    with pytest.raises(KeyboardInterrupt):
        model.search(CAT, notes, index="index", progress=interrupt)
    resumed, fresh = model.search(CAT, notes, index="index"), model.search(CAT, notes)
    assert places(resumed) == places(fresh) and 0 < resumed.embedded < fresh.embedded / 2


def test_two_runs_at_once(model, notes):
    (notes / "long.txt").write_text(small_text(20_000).replace("\n", "\n\n"))
    command = [*GPT, *SEARCH, "--index", "index", "--top", "1"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [run.communicate()[0] for run in runs] == [f"1\t{CAT}\tnotes/a.txt\t5\n"] * 2
    assert model.search(CAT, notes, index="index").embedded == 0


def test_a_damaged_or_foreign_file_is_left_alone(gpt, model, notes):
    model.search(CAT, notes, index="index")
    whole, vector = Path("index").read_bytes(), model.embed(QUEEN)
    with closing(sqlite3.connect("other")) as other:
        other.execute("CREATE TABLE files (name)")
    stored = np.frombuffer(whole, "u1").copy()
    stored[whole.index(b'"]]', whole.index(b"regina")) + 3 + vector.nbytes // 2] ^= 1
    foreign = [b"my thesis", Path("other").read_bytes()]
    damaged = [whole[:50], whole[:-20000], whole.replace(b"regina", b"regino"), stored.tobytes()]
    damaged.append(whole.replace(b"a.txt", b"c.txt"))
    for is_edited in (False, True):
        (notes / "old/b.md").write_text(POLICY) if is_edited else None
        for data in (*foreign, *damaged):
            Path("index").write_bytes(data)
            gpt(*SEARCH, "--index", "index").refused(1, "index", "left as it is")
            assert Path("index").read_bytes() == data


def test_wrong_requests(gpt, notes, monkeypatch):
    gpt(*SEARCH[:-2], "--index", "index", stdin=CAT).refused(2, "-i FILE or FOLDER")
    gpt(*SEARCH, "--index", "x.json", "-o", "x.json").refused(2, "index")
    gpt(*SEARCH, "--index", "nowhere/index").refused(1, "Cannot write nowhere/index")
    gpt(*SEARCH, "--index", "notes").refused(1, "not a search index")
    gpt(*SEARCH, "--encoding", "klingon").refused(2, "klingon")
    (notes / "data.csv").write_text("a,b")
    gpt(*SEARCH, "-o", "notes/data.csv").refused(2, "own input")
    monkeypatch.setattr(search_files, "MOST_CHARACTERS", 2)
    (done := gpt(*SEARCH)).refused(1, "no text to search")
    assert "a.txt (has over 2 characters" in done.err


def test_the_default_model_points_to_a_sentence_model(gpt, notes):
    assert "-m minilm" in gpt("embed", *SEARCH[3:]).err
    assert gpt(*SEARCH).err == ""
