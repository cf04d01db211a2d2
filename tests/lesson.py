"""The second lesson, to be checked as the tour is."""

from docs import Tour

PAGE = "docs/experiments.md"


class Lesson(Tour):
    def _text(self, page):
        return super()._text(PAGE)
