"""Renders chat templates, in a process of its own: a template is a stranger's program.

Jinja's sandbox keeps it from files and from Python. This process's limits keep it from taking
all the time or memory. Each request and each answer is one line of JSON.
"""

import faulthandler
import json
import signal
import sys
from datetime import datetime
from functools import cache
from typing import NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

SECONDS, MEMORY = 1.0, 2**28


class Generation(Extension):
    """`{% generation %}` marks the assistant's part, and changes nothing in the text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


@cache
def compiled(source: str) -> Template:
    """With the helpers that templates expect from transformers."""

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", Generation]
    )
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
    helpers = {
        "raise_exception": raise_exception,
        "strftime_now": lambda layout: datetime.now().strftime(layout),
    }
    return environment.from_string(source, helpers)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C stops a reply, not the conversation
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    for line in sys.stdin:
        source, variables = json.loads(line)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            answer = json.dumps({"text": compiled(source).render(variables)})
        except Exception as error:
            answer = json.dumps({"error": str(error) or type(error).__name__})
        faulthandler.cancel_dump_traceback_later()
        print(answer, flush=True)


if __name__ == "__main__":
    serve()
