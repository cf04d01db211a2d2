"""The wording that `why`, `patch` and `circuit` share."""

from gptcli.views.style import counted, quoted
lazy from gptcli.analysis.attribution import Attribution
lazy from gptcli.analysis.circuit import Circuit
lazy from gptcli.analysis.patching import Patching

type Experiment = Attribution | Patching | Circuit

SPREAD_NOTE = "± is the standard deviation over the pairs. "


def quantity(result: Experiment) -> str:
    if pairs := result.pairs:
        what = "logit difference" if pairs.has_versus else "logit of the target"
        return f"Mean {what} over {counted(pairs.count, 'pair')}"
    against = "" if result.versus is None else f" minus {quoted(result.versus)}"
    return f"Logit of {quoted(result.target or '')}{against}"


def with_spread(result: Experiment, value: float, spread: float, form: str) -> str:
    return f"{value:{form}}" + (f" ± {spread:{form.lstrip('+')}}" if result.pairs else "")
