#!/usr/bin/env python3
"""Plants the bugs of plants.toml in a scratch copy, and checks that each is caught.

Usage: run.py [--check | --compile | --models | part of a name ...]. It needs Python 3.11.
With --check it only lists the plants that no longer apply, or name a check that does not exist.
With --compile it also makes sure that they compile, which is much quicker than to build them.
With --models it leaves out the checks that are not loom's, which need a build of their own.

All the bugs are compiled into one build, each behind a switch that the environment sets.
"""

import functools
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = HERE.parent / "target"
COPY = TARGET / "plants"
BUILD = TARGET / "plants-build"
# How far after `near` a plant's `old` may be, in characters.
REACH = 2500
PATIENCE_SECONDS = 300

SWITCH = """
fn is_planted(name: &str) -> bool {
    static PLANT: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    PLANT.get_or_init(|| std::env::var("TOURBILLON_PLANT").unwrap_or_default()) == name
}
"""

# The flags of `.ci/sanitize address`.
SANITIZED = {
    "RUSTC_BOOTSTRAP": "1",
    "RUSTFLAGS": "-Zsanitizer=address --cfg=tourbillon_asan",
    "CARGO_PROFILE_TEST_DEBUG": "0",
}


@dataclass(frozen=True)
class Check:
    """A test in one of cargo's targets, or with no `target` a model."""

    name: str
    target: str | None = None
    # What the failure must say, if not any will do.
    report: str = ""

    def exists(self) -> bool:
        folders = ["src", "tests"] if self.target else ["loom-tests/models"]
        files = (file for folder in folders for file in (ROOT / folder).rglob("*.rs"))
        return any(f"fn {self.name.rpartition('::')[2]}()" in file.read_text() for file in files)


@dataclass(frozen=True)
class Plant:
    """Puts `new` for the first expression `old` after `near`, which occurs once in `file`."""

    name: str
    file: str
    near: str
    old: str
    new: str = "()"
    models: list[str] = field(default_factory=list)
    test: dict[str, str] | None = None

    def checks(self) -> list[Check]:
        return [*map(Check, self.models), *([Check(**self.test)] if self.test else [])]

    def search(self, source: str, start: int = 0) -> re.Match | None:
        """Finds `old`, however rustfmt has broken its lines."""
        tokens = map(re.escape, re.findall(r"\w+|\S", self.old))
        return re.compile(r"\s*".join(tokens)).search(source, start)

    def site(self, source: str) -> re.Match | None:
        start = source.find(self.near)
        found = self.search(source, start)
        return found if found and found.start() - start < REACH else None

    def faults(self) -> Iterator[str]:
        """Why it cannot be planted or checked, with the files that `old` may have moved to."""
        path = ROOT / self.file
        source = path.read_text() if path.exists() else ""
        if (count := source.count(self.near)) != 1:
            yield f"`{self.near}` occurs {count} times in {self.file}{self.whereabouts()}"
        elif not self.site(source):
            yield f"`{self.old}` does not follow `{self.near}` in {self.file}{self.whereabouts()}"
        if not self.checks():
            yield "it names no check"
        yield from (f"{check.name} does not exist" for check in self.checks() if not check.exists())

    def whereabouts(self) -> str:
        files = [file for file in sorted(ROOT.glob("src/**/*.rs")) if self.search(file.read_text())]
        return "".join(f"\n        `old` is in {file.relative_to(ROOT)}" for file in files[:3])

    def switched(self) -> str:
        return f'(if crate::is_planted("{self.name}") {{ {self.new} }} else {{ {self.old} }})'


def with_plants(file: str, plants: list[Plant]) -> str:
    source = (ROOT / file).read_text()
    sites = [(plant.site(source).span(), plant) for plant in plants if plant.file == file]
    planted, done = "", 0
    for (offset, end), plant in sorted(sites, key=lambda site: site[0]):
        if offset < done:
            sys.exit(f"'{plant.name}' overlaps another plant")
        planted += source[done:offset] + plant.switched()
        done = end
    return planted + source[done:]


def update_copy(changed: dict[str, str]) -> None:
    """Writes only what differs, so that cargo can keep its last build."""
    wanted = {}
    for folder, folders, files in os.walk(ROOT):
        # Cargo finds the original's settings above the copy, and would add a second set to them.
        folders[:] = [name for name in folders if name not in ("target", ".git", ".cargo")]
        for path in (Path(folder) / name for name in files if name != ".git"):
            file = path.relative_to(ROOT).as_posix()
            wanted[COPY / file] = changed[file].encode() if file in changed else path.read_bytes()
    for path in COPY.rglob("*"):
        if path.is_file() and path not in wanted:
            path.unlink()
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


@functools.cache
def program(target: str | None) -> Path:
    """Builds a test program of the copy."""
    if target:
        command = ["test", "--package=tourbillon", "--target=x86_64-unknown-linux-gnu", target]
    else:
        command = ["loom"]
    build = subprocess.run(
        ["cargo", *command, "--no-run", f"--target-dir={BUILD}"],
        cwd=COPY,
        env=os.environ | (SANITIZED if target else {}),
        capture_output=True,
        text=True,
    )
    if build.returncode != 0:
        sys.exit(f"the plants do not compile:\n{build.stderr}")
    return COPY / build.stderr.rpartition("(")[2].rstrip(")\n")


def run(check: Check, plant: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [program(check.target), "--exact", "--nocapture", check.name],
        env=os.environ | {"TOURBILLON_PLANT": plant, "RUST_BACKTRACE": "0"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


@functools.cache
def require_pass(check: Check) -> None:
    clean = run(check, "")
    if "ok. 1 passed" not in clean.stdout:
        sys.exit(f"{check.name} is missing, or fails with no bug planted:\n{clean.stderr}")


def failure(check: Check, plant: Plant) -> str | None:
    """What `check` fails with, if it does."""
    require_pass(check)
    planted = run(check, plant.name)
    if planted.returncode == 0 or check.report not in planted.stderr:
        return None
    panic = planted.stderr.partition("panicked at")[2].splitlines()
    return check.report or (panic[1] if len(panic) > 1 else "it crashed")


def main() -> None:
    plants = [Plant(**entry) for entry in tomllib.loads((HERE / "plants.toml").read_text())["plant"]]
    if faults := [f"{plant.name}\n    {fault}" for plant in plants for fault in plant.faults()]:
        sys.exit("\n".join(faults))
    changed = {plant.file: with_plants(plant.file, plants) for plant in plants}
    # The switches bring needless brackets, which would bury an error in warnings.
    changed["src/lib.rs"] = "#![allow(warnings)]\n" + with_plants("src/lib.rs", plants) + SWITCH
    if sys.argv[1:] == ["--check"]:
        return
    if sys.argv[1:] == ["--compile"]:
        update_copy(changed)
        command = ["cargo", "check", "--package=tourbillon", f"--target-dir={BUILD}"]
        checked = subprocess.run(command, cwd=COPY, capture_output=True, text=True)
        sys.exit(checked.stderr if checked.returncode else 0)

    parts = [part for part in sys.argv[1:] if part != "--models"] or [""]
    trials = [
        (plant, check)
        for plant in plants
        for check in plant.checks()
        if any(part in plant.name for part in parts)
        if not (check.target and "--models" in sys.argv)
    ]
    if not trials:
        sys.exit("no plant has such a name")

    update_copy(changed)
    missed = set()
    for plant, check in trials:
        cause = failure(check, plant)
        if cause is None:
            missed.add(plant.name)
        verdict = "MISSED" if cause is None else "caught"
        print(f"{verdict}  {plant.name}\n        {check.name}: {(cause or 'passes')[:70]}", flush=True)
    tried = {plant.name for plant, _ in trials}
    print(f"{len(tried - missed)} of {len(tried)} caught")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
