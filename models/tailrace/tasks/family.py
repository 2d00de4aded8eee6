"""What the folder of a family of models provides. Importing this loads no other library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from tailrace.bundle.manifest import Details, Manifest
    from tailrace.bundle.model import Model
    from tailrace.bundle.question import Question
    from tailrace.bundle.runtime import Runtime
    from tailrace.evaluate.validation import Validation
    from tailrace.report.wording import Panel, Table
    from tailrace.training.options import Method
    from tailrace.training.run import Run, Trained


class Skeleton(Protocol):
    """The module `train/skeleton.py`: the steps of training that all the family's methods share."""

    def prepare(self, data: Any, options: Any, run: "Run", /) -> Any:
        """Check and encode the user's data, as a `TrainingTable` or a subclass of it."""

    def train(self, prepared: Any, fit: Any, options: Any, run: "Run", /) -> "Trained":
        """Fit and validate a model, calling the method's `fit` for the part that varies."""


class ModelClass(Protocol):
    """The class in `model.py`: a `Model` that can answer the family's questions."""

    def __call__(
        self, manifest: "Manifest", graph: bytes, device: "str | Runtime", /
    ) -> "Model": ...


class Card(Protocol):
    """The module `card.py`: what the family adds to a model card."""

    def tables(self, manifest: "Manifest", validation: "Validation") -> "list[Table]": ...

    def facts(self, manifest: "Manifest", validation: "Validation") -> list[tuple[str, str]]: ...

    def panels(self, manifest: "Manifest", validation: "Validation") -> "list[Panel]": ...


class Schema(NamedTuple):
    """What `schema.py` and `options.py` declare."""

    details: "type[Details]"
    methods: "tuple[Method, ...]"
    """The default comes first."""
    questions: "tuple[Question, ...]"
    """The default of the inference protocol comes first."""


@dataclass(frozen=True, eq=False)
class Family:
    """Models that are trained, stored and served alike. A task has one family or several.

    Each part is imported when it is first needed, so that `tailrace --help` loads none, a client
    no ONNX Runtime, and a server no torch.
    """

    name: str
    task: str
    load_schema: Callable[[], Schema]
    skeleton: Callable[[], Skeleton]
    model: Callable[[], ModelClass]
    card: Callable[[], Card]
    commands: dict[str, str] = field(default_factory=dict)
    """The line in `tailrace --help` for each question that the family introduces."""
    takes_fields: bool = False
    """Whether `auto` means this family for fields, a reference law or unlabelled inputs."""

    @cached_property
    def schema(self) -> Schema:
        return self.load_schema()

    @property
    def methods(self) -> "tuple[Method, ...]":
        return self.schema.methods
