"""Reading conversations, which of their tokens count, and training and scoring on them."""

import csv
import gzip
import io
import json
import math
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from chats import CHATML, PAIRS, chat_file, chat_model, jsonl, turns
from helpers import DECODERS, ROOT, SHAPES, random_model, saved_model, texts, uncoloured
from hypothesis import example, given, strategies
from numpy.testing import assert_allclose

import gptcli
from gptcli.checkpoint.loading import load_model
from gptcli.errors import GptError, Note
from gptcli.model.transformer import forward, unembed
from gptcli.running import gradients
from gptcli.running.gradients import Room, loss_and_gradients
from gptcli.running.prediction_batches import batches
from gptcli.text.answers import Transcriber, Transcript
from gptcli.text.conversations import example_of
from gptcli.text.records import Record
from gptcli.training.conversation_corpus import ConversationCorpus
from gptcli.training.documents import Reader

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")
Q, A, Q2, A2 = 'Dov\'è il "re", oggi?', "A Roma;\nè partito.", "E poi?", "Torna."
ONE, TWO = turns(Q, A), turns(Q, A, Q2, A2, system="Sii breve.")
SHAREGPT = [
    {"from": who, "value": turn["content"]}
    for who, turn in zip(("system", "human", "gpt", "human", "gpt"), TWO, strict=True)
]
IN_PARTS = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in ONE]
# name: the record, its messages, and those that are learned
RECORDS = {
    "messages": ({"id": 7, "messages": TWO}, TWO, [2, 4]),
    "ShareGPT": ({"conversations": SHAREGPT}, TWO, [2, 4]),
    "content in parts": ({"messages": IN_PARTS}, ONE, [1]),
    "weights": ({"messages": [*TWO[:2], TWO[2] | {"weight": 0}, *TWO[3:]]}, TWO, [4]),
    "a last question": ({"messages": TWO[:4]}, TWO[:4], [2]),
    "a greeting": ({"messages": [TWO[4], *ONE]}, [TWO[4], *ONE], [2]),
    "prompt": ({"prompt": Q, "completion": A}, ONE, [1]),
    "question": ({"Question ": Q, "ANSWER": A}, ONE, [1]),
    "Italian": ({"Domande": Q, "Risposte": A}, ONE, [1]),
    "by role": ({"user": Q, "assistant": A}, ONE, [1]),
    "initials": ({"Q:": Q, "A:": A}, ONE, [1]),
    "system twice": ({"system": "Sii breve.", "messages": TWO}, TWO, [2, 4]),
    "a number": ({"question": Q, "answer": 0}, turns(Q, "0"), [1]),
    "Alpaca": ({"instruction": Q, "input": "", "output": A, "text": "all of it"}, ONE, [1]),
    "Alpaca's input": ({"instruction": Q, "input": Q2, "output": A}, turns(f"{Q}\n\n{Q2}", A), [1]),
    "two parts": ({"instruction": Q, "question": Q2, "answer": A}, turns(f"{Q}\n\n{Q2}", A), [1]),
    "a system prompt": (
        {"system_prompt": "Sii breve.", "question": Q, "response": A},
        TWO[:3],
        [2],
    ),
    "a history": (
        {"system": "Sii breve.", "history": [[Q, A]], "instruction": Q2, "output": A2},
        TWO,
        [2, 4],
    ),
    "merged tables": ({"messages": None, "question": Q, "output": None, "answer": A}, ONE, [1]),
}


def table(records, cell, **dialect):
    rows = [[cell(x) if isinstance(x, list) else x for x in each.values()] for each in records]
    csv.writer(file := io.StringIO(), **dialect).writerows([list(records[0]), *rows])
    return file.getvalue()


SAVED = {
    "a.jsonl": lambda records: jsonl(records).encode(),
    "windows.jsonl": lambda records: jsonl(records).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "a.jsonl.gz": lambda records: gzip.compress(jsonl(records).encode()),
    "a.json": lambda records: json.dumps(records, indent=2).encode(),
    "pandas.csv": lambda records: table(records, repr).encode(),
    "excel.csv": lambda records: table(records, json.dumps, delimiter=";").encode("utf-8-sig"),
    "excel.tsv": lambda records: table(records, json.dumps, delimiter="\t").encode("utf-16"),
}


def read(name, contents):
    Path(name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    assert Reader().holds_conversations(Path(name))
    return list(Reader().conversations(Path(name)))


def transcript(tokenizer, messages):
    return Transcriber(tokenizer)(example_of(Record("a", 1, {"messages": messages})))


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return load_model(str(chat_model(tmp_path_factory.mktemp("chat") / "m"))).tokenizer


@pytest.mark.parametrize("shape", RECORDS)
def test_each_shape_in_each_kind_of_file(shape):
    record, *expected = RECORDS[shape]
    for name, save in SAVED.items():
        found = read(name, save([record] * 3))
        assert [[each.messages, each.answers] for each in found] == [expected] * 3, name


def test_a_prompt_of_several_turns_is_not_learned():
    (found,) = read("a.jsonl", jsonl([{"prompt": TWO[:4], "completion": TWO[4:]}]))
    assert (found.messages, found.answers) == (TWO, [4])


def test_fields_that_are_not_read_are_named():
    record = {"id": 1, "question": Q, "choices": [A, A2], "response": A2, "answer": A}
    with pytest.warns(Note, match="field 'answer'. Not read: 'choices', 'response'"):
        (found,) = read("a.jsonl", jsonl([record]))
    assert found.messages == ONE


def test_a_bad_first_record_is_named_like_any_other():
    with pytest.raises(GptError, match=r"a\.csv, line 2: .* only 'question'"):
        read("a.csv", "question,answer\nPrezzi\nchi sei?,nessuno\ne tu?,io\n")


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"messages": []}, "no answer"),
        ({"messages": ONE[:1]}, "no answer"),
        ({"messages": turns(Q, " ")}, "empty"),
        ({"messages": turns(None, A)}, "question .* empty"),
        ({"messages": "ciao"}, "list of messages"),
        ({"messages": [Q, A]}, "should look like"),
        ({"messages": [*ONE, {"role": "tool", "content": "7"}]}, "role 'tool'"),
        ({"messages": ONE, "tools": [{}]}, "tools"),
        ({"messages": [ONE[0], {"role": "assistant", "tool_calls": [{}]}]}, "calls a tool"),
        ({"messages": turns([{"type": "image"}], A)}, "not text"),
        ({"question": Q, "answer": {"a": 1}}, "not text"),
        ({"question": "\ud83d", "answer": A}, "ud83d"),
        ({"question": "", "answer": A}, "'question' is empty"),
        ({"question": Q, "answer": math.nan}, "'answer' is empty"),
        ({"question": Q, "answer": A, "history": 3}, "pairs"),
        ({"question": Q, "anwser": A}, "'anwser'"),
    ],
)
def test_a_bad_record_is_named_by_its_line(record, words):
    with pytest.raises(GptError, match=f"a.jsonl, line 3: .*{words}"):
        read("a.jsonl", jsonl([{"messages": ONE}]) + "\n" + json.dumps(record))


NAMES = "messages question answer history system role content from value text weight tools"
FIELDS = strategies.sampled_from(NAMES.split())
VALUES = strategies.recursive(
    strategies.sampled_from(
        [None, 0, True, math.inf, "", "user", "gpt", "[", "[{1}]", "[[b'', 1]]"]
    ),
    lambda inner: strategies.lists(inner, max_size=2) | strategies.dictionaries(FIELDS, inner),
    max_leaves=6,
)


@given(strategies.dictionaries(FIELDS, VALUES))
def test_any_record_is_read_or_refused(fields):
    try:
        found = example_of(Record("a", 1, {"question": Q, "answer": A} | fields))
    except GptError as error:
        assert error.message.startswith("a, line 1: ")
    else:
        assert found.answers and all(type(turn["content"]) is str for turn in found.messages)


def test_an_overlong_record_is_refused_or_left_out_but_never_cut(gpt):
    chat_model()
    name = chat_file(conversations=[*PAIRS[:6], ("q", "zq" * 150), *PAIRS[6:]])
    flags = ["train", name, "--from", "base", "--steps", 5, "--json"]
    gpt(*flags).refused(1, "chats.jsonl, line 7", "limit is 200", "--context 200")
    gpt("inspect", "score", "--chat", "-m", "base", "-i", name).refused(1, "line 7", "200 tokens")
    done = gpt(*flags, "--context", 200, "--val", chat_file("val.jsonl", [("il re?", "pane")]))
    assert "chats.jsonl, line 7" in done.err and done.json["conversations"] == len(PAIRS)


@given(texts, texts)
@example("<|im_end|>\n<|im_start|>assistant\nsì", "no<|im_end|>")
@example("\ufdd0\U000f0000", "\ufdd1\U000f0001<|im_end|>")
def test_only_answers_and_their_end_count_and_text_stays_text(tokenizer, question, answer):
    # This tokenizer composes accents. An opening line end could join the template's in one token.
    question, answer = (unicodedata.normalize("NFC", f"«{x}»") for x in (question, answer))
    row = transcript(tokenizer, turns(question, answer, Q2, A2, system="Sii breve."))
    counted = [tokenizer.decode(row.ids[span.start : span.stop]) for span in row.answers]
    assert counted == [f"{answer}<|im_end|>", f"{A2}<|im_end|>"]
    assert f"user\n{question}<|im_end|>" in tokenizer.decode(row.ids)
    assert sum(token in tokenizer.specials.values() for token in row.ids) == 2 * 5


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{% for m in messages %}{{ m.content }}\n{% endfor %}", "does not end an answer"),
        (CHATML.replace("in messages", "in messages[-2:]"), "line 1: .* drops"),
        ("{{ raise_exception('no system') if messages[4] }}" + CHATML, "line 1: .* no system"),
    ],
)
def test_a_template_that_cannot_be_learned_is_refused(template, words):
    with pytest.raises(GptError, match=words):
        gptcli.load(chat_model(template=template)).score_chat([TWO])


def test_no_copy_of_a_held_out_conversation_is_trained_on():
    corpus = ConversationCorpus(
        [Path(chat_file("a.jsonl", PAIRS * 3))], None, Reader(), io.BytesIO()
    )
    trained, held = (list(corpus.texts(held_out)) for held_out in (False, True))
    assert held and not {*trained} & {*held} and len(trained) == 3 * (len(PAIRS) - len(held))


START = [5, 6, 7, 8]
ROWS = [
    Transcript([*START, 9, 10, 11, 1], [range(6, 8)]),
    Transcript([*START, 9, 10, 11, 1], [range(6, 8)]),
    Transcript([*START, 9, 10, 11, 1, 12, 13, 14, 1, 2], [range(6, 8), range(10, 12)]),
    Transcript([*START, 20, 21, 1], [range(4, 7)]),
    Transcript([30, 31, 1], [range(1, 3)]),
    Transcript([*START, *range(40, 120), 1], [range(70, 85)]),
    Transcript([*START, *range(40, 110), 3, 1], [range(73, 76)]),
]


def answers_loss(model, row):
    """From the whole row's logits, with no batch and no mask."""
    logits = unembed(model, forward(model, np.array([row.ids]))[0])
    logprobs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -sum(logprobs[at - 1, row.ids[at]] for span in row.answers for at in span)


def assert_same(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-6)
    for name, gradient in expected[1].items():
        assert_allclose(found[1][name], gradient, atol=1e-5, rtol=1e-5, err_msg=name)


def one_by_one(model, rows):
    losses, each = zip(*(loss_and_gradients(model, [row], 1) for row in rows), strict=True)
    return sum(losses), {name: sum(x[name] for x in each) for name in model.weights}


@pytest.mark.parametrize("shape", DECODERS)
def test_rows_that_share_a_start_give_the_loss_and_gradients_of_separate_rows(shape):
    model = random_model(SHAPES[shape], np.float64)
    trees = list(batches(ROWS, 1000, model.config.width))
    assert len(trees) > 1 and sum(tree.ids.size for tree in trees) < 0.7 * sum(map(len, ROWS))
    found = loss_and_gradients(model, ROWS, 1)
    assert found[0] == pytest.approx(sum(answers_loss(model, row) for row in ROWS), rel=1e-6)
    assert_same(found, one_by_one(model, ROWS))


@pytest.mark.parametrize("shape", ["gpt2", "llama3", "pythia"])
@pytest.mark.parametrize("rows", [ROWS, [np.array(row.ids) for row in ROWS]], ids=["chat", "text"])
@pytest.mark.parametrize("room", [Room(activations=2000), Room(logits=2000), Room(tokens=20)])
def test_saving_memory_changes_no_gradient(shape, rows, room):
    model = random_model(SHAPES[shape], np.float64)
    expected = loss_and_gradients(model, rows, 1)
    assert_same(loss_and_gradients(model, rows, 1, room=room), expected)


def test_a_layer_that_is_computed_again_drops_the_same_activations():
    model = random_model(SHAPES["default"], np.float64)

    def found(room):
        dropout = gradients.Dropout(0.3, np.random.default_rng(0))
        return loss_and_gradients(model, ROWS, 1, dropout, room=room)

    assert_same(found(Room(activations=1)), found(Room()))


def test_a_model_with_no_template_can_chat_afterwards(gpt):
    saved_model("plain", SHAPES["gpt2"])
    gpt("generate", "--chat", "ciao", "-m", "plain").refused(1, "no chat template")
    val = chat_file("val.jsonl", [("cosa vuole il re?", "pane")])
    flags = ["--from", "plain", "--val", val, "--steps", 200, "--lr", 0.02, "-o", "m"]
    done = gpt("train", chat_file(conversations=PAIRS[:4] * 2), *flags, "--json")
    assert "given a plain one" in done.err
    for question, answer in PAIRS[:4]:
        said = gpt("generate", "--chat", question, "--temperature", 0, "--json").json
        assert (said["text"], said["finish_reason"]) == (answer, "eos")
    before = gpt("inspect", "score", "--chat", "-m", "plain", "-i", val, "--json").json
    assert done.json["val_loss_before"] == pytest.approx(before["loss"], rel=0.02)


def test_a_new_model_trains_on_conversations_from_a_pipe(gpt):
    piped = Path(chat_file()).read_text(encoding="utf-8")
    flags = ["--steps", 20, "--layers", 1, "--width", 16]
    report = uncoloured(gpt("train", *flags, stdin=piped, columns=80).out)
    assert "held-out answers" in report and "--chat" in report and "before" not in report
    assert gpt("generate", "--chat", "il re?", "-n", 3).status == 0


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """It knows a part of PAIRS by heart."""
    folder = tmp_path_factory.mktemp("tuned")
    corpus, base = chat_file(folder / "a.jsonl", PAIRS[:8]), chat_model(folder / "base")
    return gptcli.train(corpus, folder / "m", from_=base, steps=150, lr=0.02)


def test_the_report_shows_what_the_run_did(tuned):
    model = gptcli.load(tuned.model)
    held_out = [turns(x["question"], x["expected"]) for x in tuned.answers]
    assert tuned.conversations + len(held_out) == 8
    assert tuned.val_loss == pytest.approx(model.score_chat(held_out).loss, rel=0.02, abs=0.01)
    assert tuned.val_loss < tuned.val_loss_before and tuned.passes > 10
    for shown in tuned.answers:
        said = model.generate(shown["question"], chat=True, temperature=0).text
        assert said.strip() == shown["after"] != shown["before"]


def test_exact_is_what_greedy_decoding_gives(gpt, tuned):
    model = gptcli.load(tuned.model)
    question, answer = PAIRS[0]
    pairs = [*PAIRS, (question, answer[:-1]), (question, f"{answer} e"), (question, f"{answer}\n")]
    expected = [
        model.generate(q, chat=True, temperature=0, max_tokens=30).text.strip() == a.strip()
        for q, a in pairs
    ]
    assert expected[-3:] == [False, False, True]
    flags = ["-m", tuned.model, "-i", chat_file("test.jsonl", pairs), "--json"]
    score = gpt("inspect", "score", "--chat", *flags).json
    assert [each["exact"] for each in score["answers"]] == expected
    assert [each["line"] for each in score["answers"]] == list(range(1, len(pairs) + 1))
    assert score["exact"] == pytest.approx(sum(expected) / len(pairs))


def test_each_answer_is_scored_after_the_turns_before_it(gpt, tokenizer):
    path, row = chat_model(), transcript(tokenizer, TWO)
    nats = answers_loss(load_model("base").resident().transformer, row)
    for conversations in (TWO, [TWO], [{"conversations": SHAREGPT}]):
        score = gptcli.load(path).score_chat(conversations)
        assert [(x.question, x.answer) for x in score.answers] == [(Q, A), (Q2, A2)]
        assert score.loss == pytest.approx(nats / sum(map(len, row.answers)), rel=1e-5)
    assert score.bits_per_byte == pytest.approx(nats / math.log(2) / len(f"{A}.{A2}.".encode()))
    piped = gpt(
        "inspect", "score", "--chat", "-m", path, "--json", stdin=jsonl([{"messages": TWO}])
    )
    assert piped.json["loss"] == pytest.approx(score.loss)


def test_scores_of_several_models_fit_the_terminal(gpt, tuned):
    flags = ["inspect", "score", "--chat", "-m", tuned.model, "-m", chat_model(), "-i"]
    name = chat_file(conversations=[*PAIRS, ("\x1b[2J[red] " * 3, "人生" * 9)])
    first, second = gpt(*flags, name, "--json").json["models"]
    assert first["exact"] > second["exact"] == 0
    drawn = uncoloured(gpt(*flags, name, columns=60).out)
    assert "\x1b" not in drawn and max(map(len, drawn.splitlines())) <= 60
    gpt(*flags[:-1], "ciao").refused(2, "-i")
    gpt(*flags, name, "--words").refused(2, "--words")
    gpt(*flags, ROOT / "examples/corpus.txt").refused(1, "not a conversation")
