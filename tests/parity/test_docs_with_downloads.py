from docs import commands, help_examples, needs_download, type_in


def test_the_tour_and_the_examples_on_pretrained_models():
    lines = [*commands("README.md"), *commands("docs/tour.md"), *help_examples()]
    type_in(dict.fromkeys(filter(needs_download, lines)))
