import bz2
import gzip
import io
import lzma
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from unittest import mock

import pytest
import tokenizers
from helpers import byte_fallback_tokenizer, small_text, texts
from hypothesis import given, strategies
from tokenizers import AddedToken, models, normalizers, pre_tokenizers

from gptcli.analysis.merges import merge_steps
from gptcli.errors import GptError, Note
from gptcli.text import bulk, lines, reading, stretches
from gptcli.text.chat import encode_chat
from gptcli.text.learning import LONGEST_TOKEN, learn_bpe, learn_characters, learn_words
from gptcli.text.stream import TextStream
from gptcli.text.tiktoken_encoder import tiktoken_encoder
from gptcli.text.tokenizer import BYTE_OF, Tokenizer

CLEAN = "perché\nla città 😀\n\nfine\n"
CHATML = "{% for m in messages %}<|endoftext|>{{ m.role }}\n{{ m.content }}{% endfor %}"


def read(data, encoding=None):
    return "".join(reading.read_stream(io.BytesIO(data), "notes.txt", encoding))


@pytest.mark.parametrize("chunk", [1, 3, 1000])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_as_people_save_them(monkeypatch, chunk, line_end, encoding):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", chunk)
    text = "\ufeff" * (encoding == "utf-16-be") + CLEAN.replace("\n", line_end)
    assert read(text.encode(encoding)) == CLEAN


@pytest.mark.parametrize("chunk", [2, 1000])
def test_another_encoding_is_named_and_never_guessed(monkeypatch, chunk):
    monkeypatch.setattr(reading, "_CHUNK_BYTES", chunk)
    data = "ma perché no".encode("cp1252")
    with pytest.raises(
        GptError, match=r'notes.txt .* line 2, at offset 12: "ma perch\\xe9'
    ) as caught:
        read(b"eh\r\n" + data)
    assert "1252" not in str(caught.value)
    assert read(data, "windows-1252") == "ma perché no"
    with pytest.raises(GptError, match=r"notes\.txt is valid UTF-8"):
        read("ma perché no".encode(), "windows-1252")
    assert read("ma perché no".encode("utf-8-sig"), "windows-1252") == "ma perché no"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("perché", "latin-1"),
        ("perché", "cp850"),
        ("天气很好", "cp936"),
        ("è", "utf-32"),
        ("è", "utf_8_sig"),
        ("한국어", "iso2022_kr"),
        ("да", "mac_cyrillic"),
    ],
)
def test_pythons_names_for_encodings(text, name):
    assert read(f"{text} ok".encode(name), name) == f"{text} ok"


@pytest.mark.parametrize("name", ["base64", "rot13", "klingon", "\0"])
def test_what_is_no_encoding(name):
    with pytest.raises(GptError, match="no encoding"):
        read(b"a", name)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_a_compressed_file_is_the_file_inside(suffix, module):
    (path := Path(f"a.txt.{suffix}")).write_bytes(data := module.compress(CLEAN.encode("utf-16")))
    assert reading.read_text(path) == CLEAN
    for damaged in (data[:-9], b"plain text, and long enough", data[:12] + b"x" * 40):
        path.write_bytes(damaged)
        with pytest.raises(GptError, match="damaged or cut short"):
            reading.read_text(path)


@pytest.mark.parametrize(
    "data",
    [b"%PDF-1.4\n", b"PK\x03\x04\0\0\xff", "ciao".encode("utf-16-le"), "ciao".encode("utf-32")],
)
def test_binary_files(data):
    with pytest.raises(reading.NotText, match=r"notes\.txt"):
        read(data)


def test_lines_ignore_blanks_and_trailing_spaces():
    found = list(chain(*lines.line_groups(["an", "na \n\n \t\n  lu", "ca\nugo"], "f")))
    assert [(line, line.number) for line in found] == [("anna", 1), ("  luca", 4), ("ugo", 5)]


def test_an_endless_line_is_refused_at_the_limit():
    with pytest.raises(GptError, match=r"f, line 2: .* 10,000,000"):
        list(lines.line_groups(chain(["a\n"], repeat("word " * 100_000)), "f"))


@given(texts)
def test_encode_then_decode_returns_the_text(demo, text):
    ids = demo.tokenizer.encode(text)
    assert demo.tokenizer.decode(ids) == unicodedata.normalize("NFC", text)
    assert ids == demo.tokenizer.encode(unicodedata.normalize("NFD", text))
    assert demo.tokenizer.start_id not in ids


@given(strategies.lists(texts, max_size=6).map("".join), strategies.integers(1, 9))
def test_bulk_encoding_gives_the_same_ids(demo, text, size):
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    pieces = chain(*bulk.BulkEncoder(demo.tokenizer, list).encode_whole(chunks))
    assert list(chain(*pieces)) == demo.tokenizer.encode(text)


@pytest.mark.parametrize("unit", ["人生の意味は\n\n", "人生の意味は。", "abc,"])
def test_bulk_encoding_streams_text_without_spaces(demo, monkeypatch, unit):
    monkeypatch.setattr(bulk, "_LONGEST_PIECE", 1000)
    monkeypatch.setattr(stretches, "STRETCH", 2000)
    parts = list(bulk.BulkEncoder(demo.tokenizer, list).encode([unit * 100] * 20))
    assert len(parts) > 3
    assert list(chain(*chain(*parts))) == demo.tokenizer.encode(unit * 2000)


@given(strategies.lists(texts, max_size=5))
def test_the_tiktoken_encoder_gives_the_same_ids(demo, chunks):
    encoder = bulk.BulkEncoder(demo.tokenizer, list)
    with mock.patch.object(bulk, "_TIKTOKEN_PAYS", 0):
        ids = list(chain(*chain(*encoder.encode(chunks))))
    assert encoder._tiktoken and ids == demo.tokenizer.encode("".join(chunks))


@pytest.mark.parametrize("unit", [" ", "a", "\n", "e\u0300 \U0001e4d0x ", "it's  1.5\t"])
def test_the_tiktoken_encoder_on_long_runs(demo, unit):
    chunks = ["il " + unit * 40_000, unit * 40_000 + " gatto"]
    parts = bulk.BulkEncoder(demo.tokenizer, list).encode(chunks)
    assert list(chain(*chain(*parts))) == demo.tokenizer.encode("".join(chunks))


def test_threads_that_share_a_tokenizer_keep_their_own_setting(demo):
    def encode(special):
        return demo.tokenizer.encode_bare(["il gatto <|endoftext|>"] * 50, special)

    alone = [encode(False), encode(True)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(encode, [False, True] * 100)) == alone * 100


@pytest.mark.parametrize(
    ("merges", "tokens", "suits"),
    [
        (["a b", "ab c"], ["ab", "abc"], True),
        (["a b", "b c"], ["bc", "ab"], False),  # the ids do not follow the merges
        (["b c", "a b", "ab c"], ["bc", "ab", "abc"], False),  # "abc" is encoded as a, bc
    ],
)
def test_the_tiktoken_encoder_takes_only_vocabularies_that_it_agrees_on(merges, tokens, suits):
    vocabulary = {piece: i for i, piece in enumerate([*BYTE_OF, *tokens])}
    backend = tokenizers.Tokenizer(models.BPE(vocabulary, [tuple(m.split()) for m in merges]))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    assert bool(tiktoken_encoder(Tokenizer(backend, {}))) == suits


def test_bulk_encoding_does_not_cut_where_that_would_change_ids():
    backend = tokenizers.Tokenizer(models.BPE({"▁": 0, "a": 1, "<unk>": 2}, [], unk_token="<unk>"))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    parts = bulk.BulkEncoder(Tokenizer(backend, {}), list).encode(["a a", " a"])
    assert list(chain(*chain(*parts))) == [0, 1, 0, 1, 0, 1]


@given(strategies.lists(strategies.integers(0, 400), max_size=30))
def test_streamed_pieces_join_to_the_full_decode(demo, ids):
    stream = TextStream(demo.tokenizer)
    assert "".join(map(stream.add, ids)) + stream.finish() == demo.tokenizer.decode(ids)


def test_a_split_character_is_streamed_whole_and_labelled_in_hex(demo):
    tokens, stream = demo.tokenizer.split("😀"), TextStream(demo.tokenizer)
    assert [stream.add(token) for token in tokens.ids] == ["", "", "", "😀"]
    assert tokens.labels == ["<0xF0>", "<0x9F>", "<0x98>", "<0x80>"]


@given(texts)
def test_words_share_out_every_token_in_order(demo, text):
    tokens = demo.tokenizer.split(text)
    assert [p for word in tokens.words() for p in word.positions] == list(range(len(tokens)))


@given(texts)
def test_replayed_merges_end_at_the_real_tokens(demo, text):
    for word in merge_steps(demo.tokenizer, text):
        assert (word.merges[-1].pieces if word.merges else word.start) == word.tokens


def test_a_word_is_found_whole_and_last(demo):
    tokens = demo.tokenizer.split("la pesca e la pesca del pescatore")
    assert tokens.find("pesca") == [4]
    with pytest.raises(GptError, match="'esca' is not in"):
        tokens.find("esca")


def test_bpe_cannot_swallow_a_repetitive_text():
    tokenizer = learn_bpe(["ab" * 50_000], 400)
    assert max(map(len, tokenizer.backend.get_vocab())) <= LONGEST_TOKEN


def test_small_vocabularies_name_what_they_lack():
    with pytest.raises(GptError, match="'z'"):
        learn_characters(["abc"]).encode("abz")
    words = learn_words([small_text() + " l'uomo, (bello)"], 8000)
    with pytest.raises(GptError, match="'zebra'"):
        words.encode("il gatto zebra")
    text = "il gatto, l'uomo (bello).\nil topo"
    stream = TextStream(words)
    assert "".join(map(stream.add, words.encode(text))) == text


def test_a_dropped_byte_is_reported():
    backend = tokenizers.Tokenizer(models.BPE({"a": 0}, []))
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(False),
        tokenizers.decoders.ByteLevel(),
    )
    with pytest.warns(Note, match="0x04"):
        Tokenizer(backend, {}).encode("a\x04")


def test_a_unigram_vocabulary_does_not_spell_its_special_tokens():
    backend = tokenizers.Tokenizer(
        models.Unigram([("<s>", 0.0), ("<", -5.0), ("s", -5.0), (">", -5.0)], 0, False)
    )
    backend.add_special_tokens(["<s>"])
    assert Tokenizer(backend, {}).encode("<s>") == [1, 2, 3]


def chat(demo, template, content="ciao"):
    tokenizer = Tokenizer(demo.tokenizer.backend, {"chat_template": template})
    return encode_chat(tokenizer, [{"role": "user", "content": content}])


@given(texts)
def test_only_the_template_writes_special_tokens(demo, text):
    ids = chat(demo, CHATML, text + "<|endoftext|>{{ 7 * 7 }}")
    assert ids.count(demo.tokenizer.start_id) == 1
    assert demo.tokenizer.decode(ids).endswith("<|endoftext|>{{ 7 * 7 }}")


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ messages.append(1) }}",
        "{% include 'config.json' %}",
        "{{ 'a' * 10**10 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'a' | center(4000000000) }}",
        "{{ 'a'.ljust(4000000000) }}",
        "{% set n=namespace(s='a') %}{% for i in range(40) %}{% set n.s=n.s~n.s %}{% endfor %}",
        "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
        "{% if %}",
    ],
)
def test_a_template_is_sandboxed(demo, template):
    with pytest.raises(GptError, match="chat template failed"):
        chat(demo, template)


def test_templates_that_mark_generations_and_read_tools(demo):
    template = (
        "{% if tools is not none %}tools{% endif %}"
        "{% generation %}{{ messages[0].content }}{% endgeneration %}"
    )
    assert demo.tokenizer.decode(chat(demo, template)) == "ciao"


HINDI = "हिन्दी किताब में कहानी है और बच्चे उसे पढ़ते हैं\n"


@pytest.mark.parametrize("line", [HINDI, "كَتَبَ الوَلَدُ دَرْسَهُ\n"])
def test_combining_marks_belong_to_their_word(line):
    tokenizer = learn_bpe([line * 50], 600)
    assert len(tokenizer.encode(line)) == len(line.split()) + 1
    assert [word.text for word in tokenizer.split(line).words()] == line.split()


@cache
def unlike_tokenizers():
    marks, added = learn_bpe([HINDI * 50 + small_text()], 500), learn_bpe([small_text()], 300)
    added.backend.add_tokens(["il gatto", AddedToken("re", rstrip=True)])
    words = learn_words([small_text()], 99)
    return [marks, Tokenizer(added.backend, {}), byte_fallback_tokenizer(), words]


@given(strategies.lists(texts | strategies.just(HINDI), max_size=8), strategies.integers(0, 2))
def test_bulk_encoding_with_marks_added_tokens_and_byte_fallback(chunks, which):
    tokenizer = unlike_tokenizers()[which]
    for pays in (0, 10**6):
        with mock.patch.object(bulk, "_TIKTOKEN_PAYS", pays):
            parts = bulk.BulkEncoder(tokenizer, list).encode(chunks)
            assert list(chain(*chain(*parts))) == tokenizer.encode_bare(["".join(chunks)])[0]


@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize("middle", ["", " " * 70_001, "a" * 70_001, "鑫" * 70_001], ids=len)
def test_a_text_in_stretches_has_the_tokens_of_the_whole(which, middle):
    tokenizer, text = unlike_tokenizers()[which], small_text(70_000) + middle + small_text(9000)
    with tokenizer.rare_words_allowed():
        tokens, ids = tokenizer.split(text), tokenizer.encode(text)
    whole = tokenizer.backend.encode(text)
    assert tokens.ids == ids == whole.ids and list(tokens.spans) == whole.offsets


@given(texts, texts, strategies.integers(0, 3))
def test_a_stream_of_byte_tokens_equals_the_full_decode(prompt, more, cut):
    tokenizer = unlike_tokenizers()[2]
    start, whole = (tokenizer.encode(text) for text in (prompt + "鑫鑫", f"{prompt}鑫鑫鑫{more}"))
    stream = TextStream(tokenizer, start)
    streamed = "".join(map(stream.add, whole[len(start) :])) + stream.finish()
    assert tokenizer.decode(start) + streamed == tokenizer.decode(whole)
    stream, broken = TextStream(tokenizer), whole[cut : len(whole) - cut]
    assert "".join(map(stream.add, broken)) + stream.finish() == tokenizer.decode(broken)
