"""Generated text, and the tables that its tokens were drawn from."""

from dataclasses import asdict, replace

from gptcli.generation.sampling import Sampling
from gptcli.result import Origin
from gptcli.views.escaping import token_text
from gptcli.views.figures.captions import joint_origin, some_of
from gptcli.views.generation import SampleView, SideBySideView
from gptcli.views.style import counted, percent
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.table import Prose

_STEPS, _OPTIONS = 12, 20
_ENDINGS = {"length": "the limit", "eos": "an end-of-text token", "stop": "a stop text"}


def sample(view: SampleView) -> Figure:
    written = view.sample
    ending = f"{counted(len(written.ids), 'token')}, ended by {_ENDINGS[written.finish_reason]}."
    sections = [Section(Prose(written.text.strip("\n").expandtabs(4), size=18), note=ending)]
    for step, every in enumerate(written.steps[:_STEPS]):
        options = [each for row, each in enumerate(every) if row < _OPTIONS or each.chosen]
        bars = Bars(
            [token_text(option.token) for option in options],
            {"": [option.probability for option in options]},
            "probability, after the filters",
            percent,
            percent=True,
            reach=1,
            marked={row: "drawn" for row, option in enumerate(options) if option.chosen},
        )
        sections.append(Section(bars, f"Step {step}", half=True))
    return Figure(
        "What the model wrote",
        _with_defaults(written.origin),
        sections,
        some_of(_STEPS, len(written.steps), "steps"),
        inputs={"Prompt": written.prompt},
    )


def side_by_side(view: SideBySideView) -> Figure:
    samples = view.samples
    return Figure(
        f"What {len(samples)} models wrote",
        _with_defaults(joint_origin(samples.values())),
        [
            Section(Prose(each.text.strip("\n").expandtabs(4), size=16), name, half=True)
            for name, each in samples.items()
        ],
        inputs={"Prompt": next(iter(samples.values())).prompt},
    )


def _with_defaults(origin: Origin) -> Origin:
    """Sampling has a temperature and a top-k even when the call names neither."""
    return replace(origin, options={**asdict(Sampling()), **origin.options})
