#!/usr/bin/env python3
"""Weakens each ordering and fence of the library in turn, and checks that a loom model fails.

An ordering becomes `Relaxed`, and a fence is left out. A site that no model catches fails the
command, unless uncaught.toml says why. So does an entry there for a site that a model catches, or
that is gone. caught.toml remembers which model caught each site, and that one is tried first.

After code has moved, `run.py --new --shallow --patience 10` is the quick way to bring caught.toml up
to date. It tries each new site first with the models of the sites that are gone.

It needs Python 3.11.
"""

import argparse
import difflib
import sys
import time
import tomllib
from collections.abc import Iterator
from functools import cache

sys.dont_write_bytecode = True

from models import HERE, ROOT, Models, Trial
from sites import Site, find

CAUGHT = HERE / "caught.toml"
HEADER = """\
# Written by run.py: for each site, a model that fails when that site alone is weakened, and the
# preemptions that it takes if those are fewer than the model's own bound.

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

    def inherit(self, sites: list[Site], gone: dict[str, Trial]) -> None:
        """Tries the models of the sites that are `gone`: for each of `sites`, the most alike."""
        for site in self.survivors(sites):
            for name in difflib.get_close_matches(site.name, gone, n=2):
                if site.name not in self.caught:
                    self.replay([site], {site.name: gone[name]})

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


def read_uncaught() -> set[str]:
    """The sites that are listed."""
    entries = tomllib.loads((HERE / "uncaught.toml").read_text())["unseen"]
    for entry in entries:
        if not entry.get("why"):
            sys.exit(f"uncaught.toml: {entry} needs a `why`")
    return {site for entry in entries for site in entry["sites"]}


def faults(sites: list[Site], caught: dict[str, Trial], listed: set[str]) -> Iterator[str]:
    for site in sites:
        place = f"src/{site.file}:{site.line}: '{site.name}'"
        if site.name not in caught and site.name not in listed:
            yield f"{place} is neither caught by a model nor listed in uncaught.toml"
        elif site.name in caught and site.name in listed:
            yield f"{place} is listed in uncaught.toml, but {caught[site.name]} catches it"
    for name in sorted({*caught, *listed} - {site.name for site in sites}):
        file = "uncaught.toml" if name in listed else CAUGHT.name
        yield f"'{name}' is in {file}, but no longer in the source"


def require_no_faults(sites: list[Site], caught: dict[str, Trial], listed: set[str]) -> None:
    if found := list(faults(sites, caught, listed)):
        sys.exit("\n".join(found))


def arguments() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--check", action="store_true", help="repeat the catches of caught.toml, and write nothing")
    mode("--lists", action="store_true", help="only compare the two lists with the source")
    mode("--new", action="store_true", help="search only for the sites that are in neither list")
    parser.add_argument("--site", default="", help="weaken only the sites with this in their names")
    parser.add_argument("--model", default="", help="search only the models with this in theirs")
    parser.add_argument("--shallow", action="store_true", help="search with one preemption only")
    parser.add_argument("--patience", type=float, default=600, help="the seconds that one run may take")
    return parser.parse_args()


def main() -> None:
    options, sites, listed = arguments(), find(ROOT / "src"), read_uncaught()
    caught = {name: Trial.parse(text) for name, text in tomllib.loads(CAUGHT.read_text()).items()}
    if options.check or options.lists:
        require_no_faults(sites, caught, listed)
    if options.lists:
        return

    chosen = [site for site in sites if options.site in site.name]
    if options.new:
        chosen = [site for site in chosen if site.name not in {*caught, *listed}]
    search = Search(Models(sites, options.patience))
    search.replay(chosen, caught)
    gone = {name: by for name, by in caught.items() if name not in {site.name for site in sites}}
    caught = {s.name: caught[s.name] for s in sites if s.name in caught and s not in chosen}
    if not options.check:
        names = [name for name in search.models.names if options.model in name]
        try:
            search.inherit(chosen, gone)
            search.explore(chosen, names, deep=not options.shallow)
        finally:
            entries = sorted((caught | search.caught).items())
            CAUGHT.write_text(HEADER + "".join(f'"{name}" = "{by}"\n' for name, by in entries))
    caught |= search.caught

    print(f"{len(sites)} orderings and fences: {len(caught)} caught, {len(listed)} unseen")
    for trial in sorted(map(str, search.models.cut_short)):
        print(f"{trial} was cut short, and may catch more")
    require_no_faults(sites, caught, listed)
    sys.exit(bool(search.broken))


if __name__ == "__main__":
    main()
