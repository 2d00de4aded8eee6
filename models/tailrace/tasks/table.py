"""The methods and questions of all families. It loads neither torch nor pandas."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from tailrace.bundle.manifest import Manifest
from tailrace.data.notes import shown
from tailrace.errors import InputError
from tailrace.tasks import FAMILIES
from tailrace.tasks.family import Family
from tailrace.training.options import DATA_OPTIONS, Method, TaskOptions

if TYPE_CHECKING:
    from tailrace.bundle.model import Model

METHODS = tuple(method for family in FAMILIES for method in family.methods)
TASKS = tuple(dict.fromkeys(family.task for family in FAMILIES))
QUESTIONS = tuple(dict.fromkeys(q for family in FAMILIES for q in family.schema.questions))
StoredManifest = Manifest.with_details_of(FAMILIES, __name__)


def family_of(method: Method) -> Family:
    return next(family for family in FAMILIES if method in family.methods)


def methods(task: str) -> list[str]:
    """List the methods that `train` offers for a task.

    Parameters
    ----------
    task : {"quantile", "anomaly", "scenario", "predict"}

    Returns
    -------
    list of str
        Their names, with the default first.

    Examples
    --------
    >>> methods("anomaly")[:3]
    ['auto', 'knn', 'gpd-classifier']
    """
    if task not in TASKS:
        raise InputError(f"unknown task {shown(task)}: choose from {', '.join(TASKS)}")
    return [method.name for method in METHODS if method.task == task]


def find_method(task: str, name: str | None = "auto") -> Method:
    """The table's line for a method; `auto` is the task's default."""
    names = methods(task)
    wanted = names[0] if name is None or name == "auto" else name
    if wanted not in names:
        choices = ", ".join(dict.fromkeys(["auto", *names]))
        raise InputError(f"unknown {task} method {shown(name)}: choose from {choices}")
    return next(method for method in METHODS if (method.task, method.name) == (task, wanted))


def check_options(
    task: str, method: str | None, options: Mapping[str, Any], *, fields: bool = False
) -> TaskOptions:
    """Validate the options of a training run, `target` and `seed` among them. None means unset.

    `fields` says that the data are fields, for which `auto` means another method.
    """
    given = {name: value for name, value in options.items() if value is not None}
    schema = _line_for(task, method, given, fields).options
    target = schema.model_fields.get("target")
    if target is not None and target.is_required() and "target" not in given:
        raise InputError(f"task {task!r} needs a target: the column to predict")
    if target is None and "target" in given:
        raise InputError(f"task {task!r} takes no target; `columns` chooses the columns it uses")
    return schema.checked(given)


def choose(
    data: Any, task: str, method: str | None, options: Mapping[str, Any]
) -> tuple[Method, TaskOptions]:
    """The method that a call of `train` means, and its checked options."""
    from tailrace.data.fields import holds_fields, is_yearly, variables

    given = {name: value for name, value in options.items() if value is not None}
    if named := [name for name in DATA_OPTIONS if isinstance(given.get(name), str | PathLike)]:
        raise InputError(f"{named[0]} should be the data itself, such as tailrace.read gives")
    line = _line_for(task, method, given, holds_fields(data))
    for other in family_of(line).methods if method in (None, "auto") else ():
        if other.for_yearly_maxima and given.keys() <= other.options.model_fields.keys():
            yearly = any(map(is_yearly, variables(data, given.get("coordinates")).values()))
            line = other if yearly else line
    return line, check_options(task, line.name, given)


def _line_for(task: str, method: str | None, given: Mapping[str, Any], fields: bool) -> Method:
    line = find_method(task, method)
    if method in (None, "auto") and (fields or given.keys() & DATA_OPTIONS):
        return next((f.methods[0] for f in FAMILIES if f.task == task and f.takes_fields), line)
    return line


def open_bundle(manifest_json: bytes, graph: bytes, device: str = "auto") -> "Model":
    """The model that the bytes of its two files hold."""
    manifest = StoredManifest.from_json(manifest_json)
    return manifest.family.model()(manifest, graph, device)
