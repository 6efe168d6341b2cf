"""Finds the library's orderings and fences, and rewrites each so that it can be weakened."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

NOT_CODE = re.compile(
    r"""//[^\n]* | /\*.*?\*/ | \br(\#*)".*?"\1 | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])'""",
    re.DOTALL | re.VERBOSE,
)
IMPORT = re.compile(r"\buse\s[^;]*;")
TEST_MODULE = re.compile(r"#\[cfg\((?:test|tourbillon_loom)\)\]\s*(?:pub\S* )?mod \w+ \{")
FUNCTION = re.compile(r"\bfn (\w+)")
STRONG = r"(?:Acquire|Release|AcqRel|SeqCst)\b"
ORDERING = rf"\b(?:\w+::)*{STRONG}"
SITE = re.compile(rf"\b(?P<fence>(?:\w+::)*fence)\(\s*(?P<of>{ORDERING})\s*\)|{ORDERING}")


@dataclass(frozen=True)
class Site:
    """An ordering other than `Relaxed`, or a fence."""

    # Such as "wheel/slots.rs announce SeqCst 2", for the second `SeqCst` in that function.
    name: str
    file: str
    line: int
    match: re.Match

    def switched(self, number: int) -> str:
        """The call into switch.rs that stands in its place."""
        if fence := self.match["fence"]:
            return f"crate::switch::fence({number}, {fence}, {self.match['of']})"
        return f"crate::switch::ordering({number}, {self.match[0]})"


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def code_of(source: str) -> str:
    """`source` with spaces in place of its comments, literals, imports and test modules."""
    code = NOT_CODE.sub(lambda match: blank(match[0]), source)
    while module := TEST_MODULE.search(code):
        depth, end = 1, module.end()
        while depth:
            depth += {"{": 1, "}": -1}.get(code[end], 0)
            end += 1
        code = code[: module.start()] + blank(code[module.start() : end]) + code[end:]
    # One that is imported under another name is left in, and so is reported.
    is_renamed = re.compile(rf"{STRONG}\s+as\b").search
    return IMPORT.sub(lambda match: match[0] if is_renamed(match[0]) else blank(match[0]), code)


def find(src: Path) -> list[Site]:
    """Every site outside the tests and loom's side of the facade."""
    sites, seen = [], Counter()
    for path in sorted(src.rglob("*.rs")):
        file = path.relative_to(src).as_posix()
        if file.startswith("util/sync/model/") or path.name in ("tests.rs", "model.rs"):
            continue
        code = code_of(path.read_text())
        for match in SITE.finditer(code):
            function = ["-", *FUNCTION.findall(code, 0, match.start())][-1]
            kind = "fence" if match["fence"] else match[0].rpartition("::")[2]
            name = f"{file} {function} {kind}"
            seen[name] += 1
            suffix = f" {seen[name]}" if seen[name] > 1 else ""
            sites.append(Site(name + suffix, file, code.count("\n", 0, match.start()) + 1, match))
    return sites


def rewrite(file: str, source: str, sites: list[Site]) -> str:
    """`source` with a switch at each of its sites, which are numbered by their place in `sites`."""
    for number, site in reversed(list(enumerate(sites))):
        if site.file == file:
            start, end = site.match.span()
            source = source[:start] + site.switched(number) + source[end:]
    return source
