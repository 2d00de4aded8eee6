"""The Python reference, from the signatures and numpydoc docstrings of the public names."""

import inspect
import re
from functools import cached_property

import tailrace
from tailrace import report
from tailrace_service import client

_OWN = ("tailrace", "tailrace_service")
_MODULES = {
    "tailrace": {name: getattr(tailrace, name) for name in tailrace.__all__},
    "tailrace.report": {
        name: getattr(report, name) for name in ("report_html", "write_report", "model_card")
    },
    "tailrace_service.client": {name: getattr(client, name) for name in client.__all__},
}


def _call(name, function):
    """The call with its defaults. Types are left to the editor, and settings to their table."""
    shown = inspect.signature(function)
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in shown.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return f"`{name}{shown.replace(parameters=plain, return_annotation=shown.empty)}`"


def _markdown(docstring):
    lead, *sections = re.split(r"^(\w[\w ]+)\n-{3,}\n", docstring or "", flags=re.MULTILINE)
    parts = [lead.strip()]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{text.strip()}\n```")
        elif title in ("Notes", "References"):
            parts.append(text.strip())
        else:
            entries = (entry.partition("\n") for entry in re.split(r"\n(?=\S)", text.strip()))
            lines = [f"- `{head}` {' '.join(about.split())}".rstrip() for head, _, about in entries]
            parts.append("\n".join([f"{title}:", "", *lines]))
    return [part.replace("``", "`") if part[:3] != "```" else part for part in parts if part]


def _members(kind):
    """What the class and its bases in Tailrace define, unless a base is public itself."""
    public = set(_MODULES["tailrace"].values()) - {kind}
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith(_OWN) and base not in public:
            found |= {name: value for name, value in vars(base).items() if name[0] != "_"}
    for name, value in found.items():
        if isinstance(value, property | cached_property) and value.__doc__:
            yield f"`{name}`", value
        elif inspect.isroutine(value) and value.__doc__:
            yield _call(name, getattr(kind, name)), getattr(kind, name)


def sections():
    for module, names in _MODULES.items():
        for name, value in sorted(names.items(), key=lambda pair: inspect.isclass(pair[1])):
            yield f"## {module}.{name}"
            if inspect.isfunction(value):
                yield _call(name, value)
            yield from _markdown(inspect.getdoc(value))
            for call, member in _members(value) if inspect.isclass(value) else ():
                yield from (f"### {call}", *_markdown(inspect.getdoc(member)))
