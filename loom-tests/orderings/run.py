#!/usr/bin/env python3
"""Weakens each ordering and fence of the library in turn, and checks that a loom model fails.

An ordering becomes `Relaxed`, and a fence is left out. A site that no model catches fails the
command, unless uncaught.toml says why. So does an entry there for a site that a model catches, or
that is gone. caught.toml remembers which model caught each site, and that one is tried first.

After code has moved, `--defer` brings the lists up to date with no build: it puts each new site in
untried.toml, which claims nothing, with the model of the most alike site that is gone. `--new` then
searches for those sites alone, and `--shallow --patience 10` makes that quick.

It needs Python 3.11.
"""

import argparse
import difflib
import sys
import time
import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

sys.dont_write_bytecode = True

from models import HERE, ROOT, Models, Trial
from sites import Site, find

CAUGHT = HERE / "caught.toml"
HEADER = """\
# Written by run.py: for each site, a model that fails when that site alone is weakened, and the
# preemptions that it takes if those are fewer than the model's own bound.

"""
UNTRIED = HERE / "untried.toml"
UNTRIED_HEADER = """\
# Written by run.py: the sites that no model is known to catch, since no whole search has been made for
# them. A model here is only the first to try. `run.py --new` searches, and empties this list.

"""


class Search:
    def __init__(self, models: Models):
        self.models = models
        self.caught: dict[str, Trial] = {}
        # The trials that fail with nothing weakened, and so prove nothing.
        self.broken: dict[Trial, str] = {}

    @cache
    def seconds(self, trial: Trial) -> float:
        """How long the model takes with nothing weakened. It has to pass."""
        start = time.monotonic()
        if failure := self.models.run(trial, []).failure:
            self.broken[trial] = failure
            print(f"BROKEN  {trial} fails with nothing weakened: {failure}", flush=True)
        return time.monotonic() - start

    def attempt(self, trial: Trial, group: list[Site]) -> None:
        """Weakens all of `group` at once, and halves it for as long as the model fails."""
        outcome = self.models.run(trial, group)
        if outcome.failure is None:
            return
        self.seconds(trial)
        if trial in self.broken or trial in self.models.cut_short:
            return
        if len(group) == 1:
            self.caught[group[0].name] = trial
            print(f"caught  {group[0].name}\n        {trial}: {outcome.failure[:70]}", flush=True)
            return
        suspects = outcome.reached
        half = len(suspects) // 2
        others = [site for site in group if site not in suspects]
        for part in filter(None, [suspects[:half], suspects[half:], others]):
            self.attempt(trial, part)

    def replay(self, sites: list[Site], recorded: dict[str, Trial]) -> None:
        for site in sites:
            if site.name in recorded and recorded[site.name].model in self.models.names:
                self.attempt(recorded[site.name], [site])

    def trials(self, names: list[str], deep: bool) -> Iterator[Trial]:
        """Every model with one preemption, and then with its own bound, the cheapest first."""
        shallow = sorted((Trial(name, 1) for name in names), key=self.seconds)
        yield from shallow
        if deep:
            yield from (Trial(trial.model) for trial in shallow)

    def explore(self, sites: list[Site], names: list[str], deep: bool) -> None:
        trials = self.trials(names, deep)
        while (group := self.survivors(sites)) and (trial := next(trials, None)):
            self.attempt(trial, group)

    def survivors(self, sites: list[Site]) -> list[Site]:
        return [site for site in sites if site.name not in self.caught]


def read_trials(path: Path) -> dict[str, Trial]:
    return {name: Trial.parse(text) for name, text in tomllib.loads(path.read_text()).items()}


def write_trials(path: Path, header: str, trials: dict[str, Trial]) -> None:
    path.write_text(header + "".join(f'"{name}" = "{trials[name]}"\n' for name in sorted(trials)))


def defer(sites: list[Site], caught: dict, untried: dict, listed: set[str]) -> None:
    """Forgets the sites that are gone, and makes each new one untried."""
    names, known = {site.name for site in sites}, untried | caught
    gone = {name: known[name] for name in known.keys() - names}
    for name in names - known.keys() - listed:
        alike = difflib.get_close_matches(name, gone, n=1)
        untried[name] = gone[alike[0]] if alike else Trial("")
    for name in gone.keys() | (listed & untried.keys()):
        untried.pop(name, None)
        caught.pop(name, None)


def read_uncaught() -> set[str]:
    """The sites that are listed."""
    entries = tomllib.loads((HERE / "uncaught.toml").read_text())["unseen"]
    for entry in entries:
        if not entry.get("why"):
            sys.exit(f"uncaught.toml: {entry} needs a `why`")
    return {site for entry in entries for site in entry["sites"]}


def faults(sites: list[Site], caught: dict, untried: dict, listed: set[str]) -> Iterator[str]:
    lists = {CAUGHT.name: caught, UNTRIED.name: untried, "uncaught.toml": listed}
    for site in sites:
        files = [file for file, names in lists.items() if site.name in names]
        if len(files) != 1:
            yield f"src/{site.file}:{site.line}: '{site.name}' is in {' and '.join(files) or 'no list'}"
    for file, names in lists.items():
        for name in sorted(set(names) - {site.name for site in sites}):
            yield f"'{name}' is in {file}, but no longer in the source"


def arguments() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--check", action="store_true", help="repeat the catches of caught.toml, and write nothing")
    mode("--lists", action="store_true", help="only compare the lists with the source")
    mode("--defer", action="store_true", help="list the new sites as untried, and build nothing")
    mode("--new", action="store_true", help="search only for the sites that are new or untried")
    parser.add_argument("--site", default="", help="weaken only the sites with this in their names")
    parser.add_argument("--model", default="", help="search only the models with this in theirs")
    parser.add_argument("--shallow", action="store_true", help="search with one preemption only")
    parser.add_argument("--patience", type=float, default=600, help="the seconds that one run may take")
    return parser.parse_args()


def search(options, sites: list[Site], caught: dict, untried: dict, listed: set[str]) -> bool:
    """Leaves in `caught` and `untried` what it finds. Returns whether every model was sound."""
    chosen = [site for site in sites if options.site in site.name]
    if options.new or options.check:
        chosen = [site for site in chosen if site.name in (untried if options.new else caught)]
    search, is_whole = Search(Models(sites, options.patience)), False
    try:
        search.replay(chosen, untried | caught)
        if not options.check:
            names = [name for name in search.models.names if options.model in name]
            search.explore(chosen, names, deep=not options.shallow)
        is_whole = not (options.shallow or options.model or search.models.cut_short)
    finally:
        # A site that a whole search has not caught is left in no list, for someone to explain.
        for name in (site.name for site in chosen):
            before = caught.pop(name, None) or untried.pop(name, Trial(""))
            if name in search.caught:
                caught[name] = search.caught[name]
            elif not (is_whole or options.check or name in listed):
                untried[name] = before
    for trial in sorted(map(str, search.models.cut_short)):
        print(f"{trial} was cut short, and may catch more")
    return not search.broken


def main() -> None:
    options, sites, listed = arguments(), find(ROOT / "src"), read_uncaught()
    caught, untried, is_sound = read_trials(CAUGHT), read_trials(UNTRIED), True
    writes = not (options.check or options.lists)
    if writes:
        defer(sites, caught, untried, listed)
    try:
        if not (options.lists or options.defer):
            is_sound = search(options, sites, caught, untried, listed)
    finally:
        if writes:
            write_trials(CAUGHT, HEADER, caught)
            write_trials(UNTRIED, UNTRIED_HEADER, untried)
    counts = f"{len(caught)} caught, {len(listed)} unseen, {len(untried)} untried"
    print(f"{len(sites)} orderings and fences: {counts}")
    sys.exit("\n".join(faults(sites, caught, untried, listed)) or int(not is_sound))


if __name__ == "__main__":
    main()
