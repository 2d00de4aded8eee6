"""What commands share: options made from schemas, reading, and printing."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

import tailrace
from tailrace.errors import InputError
from tailrace.schema import describe_problems
from tailrace_service.api.texts import field_kinds, parse_texts
from tailrace_service.settings import Settings

if TYPE_CHECKING:
    from rich.progress import Progress

    from tailrace.data.options import ReadOptions

# The other settings are limits, which only the help of a server or a worker lists.
_STORE_SETTINGS = ("home", "redis_url", "files_url", "device")

AsJson = Annotated[bool, typer.Option("--json", help="Print what the REST route returns.")]
File = Annotated[str, typer.Argument(help="A file, or - for standard input.")]


def expand_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter whose type is a pydantic model into one option for each of its fields.

    The command receives the validated model. A field that shares its name with a parameter of
    the command is left to that parameter.
    """
    parameters = inspect.signature(command).parameters
    schemas = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, BaseModel)
    }
    plain = {name: parameter for name, parameter in parameters.items() if name not in schemas}
    options = {
        name: _option(name, field, schema is Settings and name not in _STORE_SETTINGS)
        for schema in schemas.values()
        for name, field in schema.model_fields.items()
        if name not in plain
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        typed = {name: given.pop(name) for name in options}
        command(**given, **{name: _validated(schema, typed) for name, schema in schemas.items()})

    expanded = [*plain.values(), *options.values()]
    run.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    return run


def _validated(schema: type[BaseModel], typed: Mapping[str, Any]) -> BaseModel:
    given = {name: typed[name] for name in schema.model_fields if typed.get(name) is not None}
    try:
        return schema(**parse_texts(schema, given))
    except ValidationError as error:
        raise InputError(describe_problems(error.errors())) from None


def _option(name: str, field: FieldInfo, hidden: bool) -> inspect.Parameter:
    kinds = field_kinds(field.annotation)
    words = sorted(kind for kind in kinds if isinstance(kind, str))
    flag = bool in kinds and kinds <= {bool, "auto"}
    shown = {list: "A,B", tuple: "A,B", dict: "NAME=VALUE,...", int: "N", float: "NUMBER"}
    forms = sorted({shown.get(kind, "TEXT") for kind in kinds - {*words}})
    default = None if field.is_required() or field.default_factory else field.default
    if isinstance(default, list | tuple):
        default = ",".join(item if isinstance(item, str) else f"{item:g}" for item in default)
    described = " ".join((field.description or "").split())
    option = typer.Option(
        _flag_names(name) if flag else "--" + name.replace("_", "-"),
        *([f"-{name}"] if len(name) == 1 else []),
        help=f"{described} [required]" if field.is_required() else described,
        metavar=None if flag else "|".join(words + forms),
        hidden=hidden,
        show_default=str(default) if default else False,
    )
    kind = bool | None if flag else str | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def _flag_names(name: str) -> str:
    dashed = name.replace("_", "-")
    return f"--{dashed}/--no-{dashed}"


def read_file(file: str, reading: "ReadOptions") -> Any:
    return tailrace.read(file, **reading.model_dump(exclude_unset=True))


def print_json(answer: Any) -> None:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    sys.stdout.buffer.write(orjson.dumps(answer, option=options))
    sys.stdout.flush()


def print_warnings(warnings: Iterable[Mapping[str, Any]]) -> None:
    for warning in warnings:
        print(f"warning: {warning['message']}", file=sys.stderr)


def warner() -> Callable[[Iterable[Mapping[str, Any]]], None]:
    """`print_warnings` for input that comes in chunks, each of which may repeat a warning."""
    told = set[str]()

    def warn(warnings: Iterable[Mapping[str, Any]]) -> None:
        new = [warning for warning in warnings if warning["code"] not in told]
        print_warnings(new)
        told.update(warning["code"] for warning in new)

    return warn


@contextmanager
def training_progress() -> Iterator[Callable[[float, str], None]]:
    with progress_bars() as bars:
        bar = bars.add_task("starting", total=1)
        yield lambda done, stage: bars.update(bar, completed=done, description=stage)


def progress_bars(quiet: bool = False) -> "Progress":
    """Progress on standard error, drawn only on a terminal. Descriptions stay plain text."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        disable=quiet or not console.is_terminal,
        redirect_stdout=False,
    )
