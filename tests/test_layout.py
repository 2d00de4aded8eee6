"""The rules that keep the source tree easy to find one's way in."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from testbed.tools import installed

ROOT = Path(__file__).parents[1]
MOST_FILES = 20


def sources(*folders):
    """Python files by their path from the root, less the generated gRPC stubs."""
    files = (file for folder in folders for file in (ROOT / folder).rglob("*.py"))
    return {
        file.relative_to(ROOT): file.read_text(encoding="utf-8")
        for file in sorted(files)
        if not file.stem.endswith(("_pb2", "_pb2_grpc"))
    }


def test_no_folder_holds_over_twenty_python_files():
    files = sources("benchmarks", "models", "reference", "services", "testbed", "tests")
    counts = Counter(str(path.parent) for path in files)
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path, source in sources("models", "services").items():
        for node in ast.parse(source).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_tests_share_helpers_only_within_their_folder():
    """No test module is imported, and what several folders need belongs in testbed/."""
    misplaced = []
    for path, source in sources("tests").items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("tests."):
                for alias in node.names:
                    module = Path(*node.module.split("."))
                    module = module / alias.name if (ROOT / module).is_dir() else module
                    if module.parent != path.parent or module.name.startswith(
                        ("test_", "conftest")
                    ):
                        misplaced.append(f"{path} imports {module}")
    assert misplaced == []


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("tests", {"benchmarks"}),
        ("benchmarks", {"tests"}),
        ("testbed", {"benchmarks", "tests"}),
        ("reference", {"benchmarks", "testbed", "tests"}),
        ("models", {"benchmarks", "reference", "testbed", "tests"}),
        ("services", {"benchmarks", "reference", "testbed", "tests"}),
    ],
)
def test_imports_lead_from_tests_and_benchmarks_to_the_testbed_and_the_product(folder, forbidden):
    """Import statements count, also inside scripts held as text, and so does `python -m`."""
    pattern = re.compile(
        r'^\s*from (\w+)[\w.]* import |^\s*import (\w+)|"-m", "(\w+)', re.MULTILINE
    )
    found = [
        f"{path} imports {package}"
        for path, source in sources(folder).items()
        for package in map("".join, pattern.findall(source))
        if package in forbidden
    ]
    assert found == []


def test_every_tool_that_a_test_needs_is_installed_by_the_script():
    marks = re.findall(r"mark\.needs\((.*)\)", "".join(sources("tests").values()))
    needed = set(re.findall(r'"(.+?)"', " ".join(marks)))
    script = (ROOT / "tests/install-tools.sh").read_text()
    assert "weed" in needed
    assert needed <= set(re.findall(r"^(\S+) .* (?:required|optional)$", script, re.MULTILINE))


@pytest.mark.parametrize("name", ["no-such-program", "libnone.so.1", "/no/such/file"])
def test_a_missing_tool_is_an_error_only_in_ci(name, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    assert not installed(name)
    monkeypatch.setenv("CI", "true")
    with pytest.raises(FileNotFoundError, match=name):
        installed(name)
    assert installed("sh")
