"""What the folder of a family of models provides. Importing this loads no heavy library."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tailrace.bundle.manifest import Details, Manifest
from tailrace.training.options import Method

if TYPE_CHECKING:
    from tailrace.bundle.model import Model
    from tailrace.bundle.runtime import Runtime
    from tailrace.evaluate.validation import Validation
    from tailrace.report.wording import Panel, Table
    from tailrace.training.run import Run, Trained


class Skeleton(Protocol):
    """The module `train/skeleton.py`: the steps of training that all the family's methods share."""

    def prepare(self, data: Any, options: Any, run: "Run", /) -> Any:
        """Check and encode the user's data, as a `TrainingTable` or a subclass of it."""

    def train(self, prepared: Any, fit: Any, options: Any, run: "Run", /) -> "Trained":
        """Fit and validate a model, calling the method's `fit` for the part that varies."""


class ModelClass(Protocol):
    """The class in `model.py`: a `Model` that can answer the family's questions."""

    def __call__(self, manifest: Manifest, graph: bytes, device: "str | Runtime", /) -> "Model": ...


class Card(Protocol):
    """The module `card.py`: what the family adds to a model card."""

    def tables(self, manifest: Manifest, validation: "Validation") -> "list[Table]": ...

    def facts(self, manifest: Manifest, validation: "Validation") -> list[tuple[str, str]]: ...

    def panels(self, manifest: Manifest, validation: "Validation") -> "list[Panel]": ...


class Family(NamedTuple):
    """Models that are trained, stored and served alike. A task has one family or several.

    `skeleton`, `model` and `card` import their module when they are called, so that a server
    never loads torch and a client never loads ONNX Runtime.
    """

    name: str
    task: str
    details: type[Details]
    methods: tuple[Method, ...]
    """The default comes first."""
    skeleton: Callable[[], Skeleton]
    model: Callable[[], ModelClass]
    card: Callable[[], Card]
    takes_fields: bool = False
    """Whether `auto` means this family for fields, a reference law or unlabelled inputs."""
