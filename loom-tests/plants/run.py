#!/usr/bin/env python3
"""Plants the bugs of plants.toml in a scratch copy, one at a time, and checks that each is caught.

Usage: run.py [--check | part of a name ...]. It needs Python 3.11.
With --check it only makes sure that every plant still applies, and that every fence is listed.
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FENCE = "fence(SeqCst);"
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Site:
    """The first `old` that follows `near`, which occurs once in `file`."""

    name: str
    file: str
    near: str
    old: str = FENCE

    def offset(self) -> int:
        source = (ROOT / self.file).read_text()
        start = source.find(self.near)
        offset = source.find(self.old, start)
        if source.count(self.near) != 1 or not 0 <= offset - start < 1000:
            sys.exit(f"'{self.name}' no longer applies to {self.file}")
        return offset


@dataclass(frozen=True, kw_only=True)
class Plant(Site):
    """Its `check` is a model, or else a test in the `program` that these cargo arguments name."""

    check: str
    program: str | None = None
    new: str = ""

    def planted(self) -> str:
        source, offset = (ROOT / self.file).read_text(), self.offset()
        return source[:offset] + self.new + source[offset + len(self.old) :]


def require_every_fence(sites: list[Site]) -> None:
    listed = {(site.file, site.offset()) for site in sites}
    for path in (ROOT / "src").rglob("*.rs"):
        file, source = path.relative_to(ROOT).as_posix(), path.read_text()
        for offset in range(len(source)):
            is_fence = source.startswith(FENCE, offset) and not file.startswith("src/sync/model/")
            if is_fence and (file, offset) not in listed:
                line = source.count("\n", 0, offset) + 1
                sys.exit(f"the fence at {file}:{line} is not in plants.toml")


def cargo(copy: Path, program: str | None, *arguments: str) -> subprocess.CompletedProcess[str]:
    target = ["--target-dir", str(HERE.parent / "target" / "plants")]
    command = ["cargo", *(["test", program] if program else ["loom"]), *target, *arguments]
    return subprocess.run(command, cwd=copy, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def require_checks_pass(copy: Path, plants: list[Plant]) -> None:
    for program in {plant.program for plant in plants}:
        checks = {plant.check for plant in plants if plant.program == program}
        run = cargo(copy, program, "--", "--exact", *checks)
        if f"ok. {len(checks)} passed" not in run.stdout:
            sys.exit(f"a check is missing, or fails with no bug planted:\n{run.stdout}{run.stderr}")


def failure(copy: Path, plant: Plant) -> str | None:
    """What the plant's check panics with, if it does."""
    build = cargo(copy, plant.program, "--no-run")
    if build.returncode != 0:
        sys.exit(f"'{plant.name}' does not compile:\n{build.stderr}")
    run = cargo(copy, plant.program, "--", "--exact", "--nocapture", plant.check)
    if run.returncode == 0:
        return None
    panic = run.stderr.partition("panicked at")[2].splitlines()
    return panic[1] if len(panic) > 1 else "it crashed"


def main() -> None:
    listing = tomllib.loads((HERE / "plants.toml").read_text())
    plants = [Plant(**entry) for entry in listing["plant"]]
    require_every_fence([*plants, *(Site(**entry) for entry in listing["unseen"])])
    if sys.argv[1:] == ["--check"]:
        return
    plants = [plant for plant in plants if any(part in plant.name for part in sys.argv[1:] or [""])]
    if not plants:
        sys.exit("no plant has such a name")

    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "tourbillon"
        # Fresh times, or cargo would keep the last run's build, with its last bug.
        ignore = shutil.ignore_patterns("target", ".git")
        shutil.copytree(ROOT, copy, ignore=ignore, copy_function=shutil.copy)
        require_checks_pass(copy, plants)
        for plant in plants:
            (copy / plant.file).write_text(plant.planted())
            cause = failure(copy, plant)
            shutil.copy(ROOT / plant.file, copy / plant.file)
            missed += cause is None
            verdict = "MISSED" if cause is None else "caught"
            print(f"{verdict}  {plant.name}\n        {plant.check}: {(cause or 'passes')[:70]}", flush=True)
    print(f"{len(plants) - missed} of {len(plants)} caught")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
