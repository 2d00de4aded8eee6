"""List the benchmarks. Each is imported, so this fails if one has fallen behind the library."""

from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parent
# Peers that are installed by hand, and only to run their comparison.
OPTIONAL = {"libspot"}


def summary(name: str) -> str:
    try:
        module = import_module(name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL:
            raise
        return f"Needs `pip install {error.name}`."
    return (module.__doc__ or import_module(module.__package__).__doc__).splitlines()[0]


for file in sorted(FOLDER.rglob("*.py")):
    runs = "\nif __name__ ==" in file.read_text(encoding="utf-8")
    if runs and file.parent.name != "peers":
        name = ".".join(file.relative_to(FOLDER.parent).with_suffix("").parts)
        print(f"python -m {name.removesuffix('.__main__')}\n    {summary(name)}")
