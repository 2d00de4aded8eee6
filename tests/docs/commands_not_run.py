"""The one list of commands in the manual that no test of the manual runs, and what is checked."""

import os
import re
import shlex
import subprocess
import tomllib

from reference.pages import command
from tailrace_service.cli import COMMANDS
from testbed.tools import installed
from tests.docs.manual import ROOT


def tailrace_options(words):
    """The command and each of its options exist."""
    if words[1] != "--help":
        assert words[1] in COMMANDS
        known = {"--help"}.union(*(p.opts + p.secondary_opts for p in command(words[1]).params))
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= known


def make_target(words):
    subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)


def pip_extras(words):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"(?:\.|tailrace)\[(.*?)\]", " ".join(words)):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


def module_options(words):
    """The module exists, and its source names each option and study."""
    path = ROOT / words[2].replace(".", "/")
    files = [*path.glob("*.py")] if path.is_dir() else [path.with_suffix(".py")]
    files += ROOT.glob("testbed/simulators/*.py")  # The known truths are named there.
    source = "".join(file.read_text() for file in files)
    for word in words[3:]:
        assert word.lstrip("-") in source or not re.fullmatch("(--)?[a-z][a-z_-]*", word)


def compose_files(words):
    """Compose reads the files, and knows the services."""
    verb = next(at for at, word in enumerate(words) if word in ("up", "build", "config", "down"))
    if installed("docker-compose"):
        secrets = re.findall(r"\$\{(\w+):?\?", "".join(map(_read, _compose_files())))
        env = {"PATH": os.environ["PATH"]} | dict.fromkeys(secrets, "x" * 16)
        asking = ["docker-compose", *words[2:verb], "config", "--services"]
        services = subprocess.check_output(asking, cwd=ROOT, env=env, text=True).split()
        assert {word for word in words[verb + 1 :] if word[0] != "-"} <= {*services}


def kubectl_paths(words):
    subprocess.run(["bash", "-n"], input=shlex.join(words), text=True, check=True)
    for folder in (word for word in words if word.startswith("deploy/")):
        assert (ROOT / folder / "kustomization.yaml").is_file()


def _compose_files():
    return [*ROOT.glob("*compose.yml"), *ROOT.glob("deploy/**/*compose*.yml")]


def _read(path):
    return path.read_text()


NOT_RUN = {
    # CI itself runs `make test`, which installs the package. The other targets are long studies.
    r"make ": make_target,
    r"pip install ": pip_extras,
    # Benchmarks take minutes, and some need data or peers that are not in the repository.
    r"python -m ": module_options,
    # There is no Docker engine and no cluster.
    r"docker compose ": compose_files,
    r"kubectl ": kubectl_paths,
    # These never end. The examples ask a `tailrace serve` that the test has started, and
    # tests/service runs the worker, the demo, and `watch` on a real Prometheus.
    r"tailrace (serve|worker|demo|watch .*--prometheus)\b": tailrace_options,
}

SUBSTITUTES = {
    "tail -f ": "cat ",
    'Client("tcp://scheduler:8786")': "Client(processes=False, dashboard_address=None)",
}
"""Run, but with something at hand in place of a growing file or a Dask cluster."""


def checked_instead(line):
    """Check a command that is not to be run. False for any other."""
    for pattern, check in NOT_RUN.items():
        if re.match(pattern, line):
            check(shlex.split(line, comments=True))
            return True
    return False
