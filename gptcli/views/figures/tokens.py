"""Tokens: with their ids, merge by merge, and across tokenizers."""

from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import some_of
from gptcli.views.style import counted, quoted
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.chips import Chips
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.table import Cell, Prose, Table
from gptcli.views.tokens import MERGE_ORDER, CuttingsView, MergesView, TokensView, ValueView

_TOKENS, _WORDS, _CHARACTERS = 600, 12, 6000
_SIGNS = "␣ is a space, ↵ a line end, and <0xC3> part of a character."


def tokens(view: TokensView) -> Figure:
    ids = view.ids[:_TOKENS]
    chips = Chips(view.labels[:_TOKENS], list(map(str, ids)), size=22 if len(ids) <= 40 else 15)
    return Figure(
        f"The text as {counted(len(view.ids), 'token')}",
        view.origin,
        [Section(chips)],
        f"{some_of(len(ids), len(view.ids), 'tokens')}Under each token is its id. {_SIGNS} "
        "The colours only tell neighbours apart.",
    )


def value(view: ValueView) -> Figure:
    if isinstance(view.value, int):
        count = Prose(counted(view.value, "token"), size=40)
        return Figure("The length of the text", view.origin, [Section(count)])
    text, note = view.value[:_CHARACTERS], some_of(_CHARACTERS, len(view.value), "characters")
    return Figure("The ids as text", view.origin, [Section(Prose(text, size=18))], note)


def merges(view: MergesView) -> Figure:
    words, sections = view.result.words, []
    for word in words[:_WORDS]:
        rows: list[list[Cell]] = [["", "start", Chips(word.start)]]
        rows += [
            [f"{m.rank:,}", f"{token_text(m.left)} + {token_text(m.right)}", Chips(m.pieces)]
            for m in word.merges
        ]
        ids = " ".join(map(str, word.ids))
        heading = f"{quoted(word.word)} becomes {counted(len(word.ids), 'token')}: {ids}"
        sections.append(Section(Table((">rank", "merge", "pieces"), rows), heading, half=True))
    note = f"{some_of(_WORDS, len(words), 'words')}{MERGE_ORDER} {_SIGNS}"
    return Figure("How BPE builds each word", view.result.origin, sections, note)


def cuttings(view: CuttingsView) -> Figure:
    models = view.result.models
    names = [each.model for each in models]
    counts = Bars(names, {"": [len(each.tokens) for each in models]}, "tokens", "{:,}".format)
    rates = [[x.model, f"{x.tokens_per_word:.2f}", f"{x.bytes_per_token:.2f}"] for x in models]
    sections = [
        Section(counts, half=True),
        Section(Table(("model", ">tokens a word", ">bytes a token"), rates), half=True),
    ]
    if not view.counts_only:
        words, chosen = models[0].words, view.shown_words()
        rows: list[list[Cell]] = [
            [token_text(words[i][0][:40]), *(Chips(each.words[i][1][:40]) for each in models)]
            for i in chosen
        ]
        note = some_of(len(chosen), len(words), "words", "most fragmented") + _SIGNS
        sections.append(Section(Table(("word", *names), rows), note=note))
    return Figure(f"One text, cut by {len(models)} tokenizers", view.result.origin, sections)
