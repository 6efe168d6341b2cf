"""Builds the models once, against a copy of the library that has a switch at every site."""

import json
import os
import re
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from sites import Site, rewrite

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = HERE.parent / "target"
# Inside the repository, where cargo finds the alias `loom`.
COPY = TARGET / "orderings"


@dataclass(frozen=True)
class Trial:
    """A model, and a bound on its preemptions if that is not its own."""

    model: str
    preemptions: int | None = None

    def __str__(self) -> str:
        return self.model + ("" if self.preemptions is None else f" {self.preemptions}")

    @staticmethod
    def parse(text: str) -> "Trial":
        model, _, preemptions = text.partition(" ")
        return Trial(model, int(preemptions) if preemptions else None)


@dataclass(frozen=True)
class Outcome:
    # What the model panicked with, if it did.
    failure: str | None
    # Those of the weakened sites that it came to.
    reached: list[Site]


def copy_with_switches(sites: list[Site]) -> None:
    tests = ROOT / "loom-tests"
    paths = [ROOT / "README.md", *tests.glob("Cargo.*"), tests / "build.rs"]
    paths += [*(ROOT / "src").rglob("*.rs"), *(tests / "models").rglob("*.rs")]
    files = {path.relative_to(ROOT).as_posix(): path.read_text() for path in paths}
    for file in {site.file for site in sites}:
        files[f"src/{file}"] = rewrite(file, files[f"src/{file}"], sites)
    files["src/switch.rs"] = (HERE / "switch.rs").read_text()
    files["src/lib.rs"] += "mod switch;\n"
    # Under a name of its own it can share the dependencies that `cargo loom` has built.
    for file in ["loom-tests/Cargo.toml", "loom-tests/Cargo.lock"]:
        files[file] = files[file].replace('"tourbillon-loom-tests"', '"tourbillon-orderings"')

    for path in COPY.rglob("*.rs"):
        if path.relative_to(COPY).as_posix() not in files:
            path.unlink()
    for file, text in files.items():
        path = COPY / file
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


class Models:
    def __init__(self, sites: list[Site], patience: float):
        self.sites, self.patience = sites, patience
        # The trials with a run that took more than `patience` seconds.
        self.cut_short: set[Trial] = set()
        copy_with_switches(sites)
        command = ["cargo", "loom", "--no-run", "--test=models", f"--target-dir={TARGET}"]
        command += ["--features=unfenced-pin", "--message-format=json-render-diagnostics"]
        build = subprocess.run(command, cwd=COPY, capture_output=True, text=True)
        if build.returncode != 0:
            sys.exit(build.stderr)
        messages = map(json.loads, build.stdout.splitlines())
        self.program = next(filter(None, (message.get("executable") for message in messages)))
        ignored = self.list("--ignored")
        self.names = [name for name in self.list() if name not in ignored]
        # A model that fails often aborts.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def list(self, *options: str):
        listing = subprocess.check_output([self.program, "--list", *options], text=True)
        return re.findall(r"^(\S+): test$", listing, re.MULTILINE)

    def run(self, trial: Trial, weakened) -> Outcome:
        environment = {name: value for name, value in os.environ.items() if "LOOM_" not in name}
        environment["RUST_BACKTRACE"] = "0"
        environment["TOURBILLON_WEAKEN"] = " ".join(str(self.sites.index(s)) for s in weakened)
        if trial.preemptions is not None:
            environment["LOOM_MAX_PREEMPTIONS"] = str(trial.preemptions)
        command = [self.program, "--exact", "--nocapture", trial.model]
        try:
            run = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=self.patience
            )
        except subprocess.TimeoutExpired:
            self.cut_short.add(trial)
            return Outcome(None, [])
        numbers = sorted(map(int, re.findall(r"reached site (\d+)", run.stderr)))
        panic = re.search(r"panicked at .*\n(.*)", run.stderr)
        failure = None if run.returncode == 0 else panic[1] if panic else "it crashed"
        return Outcome(failure, [self.sites[number] for number in numbers])
