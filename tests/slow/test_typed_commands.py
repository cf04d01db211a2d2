"""The commands of the help and the tour, typed into a shell."""

from docs import commands, help_examples, needs_download, type_in


def test_the_examples_in_the_help_run(monkeypatch):
    monkeypatch.setenv("GPT_MODEL", "demo")
    type_in(line for line in help_examples() if not needs_download(line) and "--time" not in line)


def test_the_tour_runs():
    type_in(line for line in commands("docs/tour.md") if not needs_download(line))
