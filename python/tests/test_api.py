"""api.txt keeps the package's names and parameters for good, as it keeps Go's."""

import inspect
import os
from pathlib import Path

import gdsembed
from gdsembed import _base, _engine

API = Path(__file__).parents[2] / "api.txt"


def describe(name, value):
    yield name
    if inspect.isfunction(value):
        for position, p in enumerate(inspect.signature(value).parameters.values()):
            place = f" at {position}" if p.kind == p.POSITIONAL_OR_KEYWORD else ""
            default = "" if p.default is p.empty else f" = {p.default!r}"
            yield f"{name} {p.name}{default}{place}"
    elif inspect.isclass(value) and not issubclass(value, Exception):
        for member in [*dir(value), *inspect.get_annotations(value)]:
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(value, member, None))


def test_released_api_is_kept():
    now = {
        line
        for name in gdsembed.__all__
        for line in describe(f"python {name}", getattr(gdsembed, name))
    }
    for options in (_base.SearchOptions, _base.RerankOptions, _engine.OpenOptions):
        now |= {f"python {options.__name__} {key}" for key in options.__annotations__}
    lines = set(API.read_text().splitlines())
    if os.environ.get("GDSEMBED_EXTEND_API"):
        lines |= now
        API.write_text("".join(f"{line}\n" for line in sorted(lines)))
    assert {line for line in lines if line.startswith("python ")} == now
