"""Usage: python -m devcluster.imports

Fails if files under src/ import each other in a circle. A name that a mod.rs passes on counts as
an import of the file that defines it. Tests are left out. So is a circle that goes both down
from a mod.rs to a file below it and up from a file to a mod.rs above it.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from .paths import REPO

# The words of a path, from the crate's root or from the file that it is written in.
Name = tuple[str, ...]

_NOT_CODE = re.compile(
    r"""//[^\n]*|\bb?r(#*)".*?"\1|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'""", re.DOTALL
)
_INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\n(?:pub\S* )?mod \w+ \{$.*?^\}", re.M | re.DOTALL)
_USE = re.compile(r"\buse\s+([^;]+);")
_DEFINITION = re.compile(
    r"^(?:pub\S* )?(?:async |const )?(?:fn|struct|enum|trait|type|const|static) (\w+)", re.M
)


@dataclass
class Module:
    file: Path
    defined: set[str]
    paths: list[Name] = field(default_factory=list)
    imported: dict[str, Name] = field(default_factory=dict)
    globs: list[Name] = field(default_factory=list)


def _leaves(tree: str) -> Iterator[tuple[Name, str]]:
    """Each path of a `use`, with the name that it goes by."""
    prefixes: list[Name] = [()]
    for words, mark in re.findall(r"([^{},]*)([{},]|$)", tree):
        written, _, alias = words.partition(" as ")
        path = prefixes[-1] + tuple(re.findall(r"\w+|\*", written))
        if mark == "{":
            prefixes.append(path)
        elif written.strip():
            path = path[:-1] if path[-1] == "self" else path
            yield path, alias.strip() or path[-1]
        if mark == "}":
            prefixes.pop()


def _read(file: Path) -> Module:
    code = _INLINE_TESTS.sub("", _NOT_CODE.sub("", file.read_text()))
    module = Module(file, set(_DEFINITION.findall(code)))
    for tree in _USE.findall(code):
        for path, name in _leaves(tree):
            if name == "*":
                module.globs.append(path[:-1])
            else:
                module.imported[name] = path
                module.paths.append(path)
    written_out = re.findall(r"\b\w+(?:::\w+)+", _USE.sub("", code))
    module.paths += [tuple(path.split("::")) for path in written_out]
    if module.globs:
        module.paths += [(word,) for word in set(re.findall(r"(?<![.:\w])[A-Z]\w*", code))]
    return module


class Crate:
    def __init__(self, root: Path) -> None:
        self.modules: dict[Name, Module] = {}
        for file in sorted(root.rglob("*.rs")):
            name = file.relative_to(root).with_suffix("").parts
            if "tests" not in name and name != ("main",):
                self.modules[name[:-1] if name[-1] in ("mod", "lib") else name] = _read(file)

    def home(self, at: Name, path: Name, seen: frozenset[object] = frozenset()) -> Name | None:
        """The module that defines what `path` means in `at`, or None if it is not ours."""
        if not path:
            return at
        if (at, path) in seen:
            return None
        module, first, rest, seen = self.modules[at], path[0], path[1:], seen | {(at, path)}
        steps = {"crate": (), "self": at, "super": at[:-1]}
        if (step := steps.get(first, (*at, first))) in self.modules and (
            rest or first not in {*module.imported, *module.defined}
        ):
            return self.home(step, rest, seen)
        if first in module.defined:
            return at
        if first in module.imported:
            return self.home(at, module.imported[first] + rest, seen)
        sources = (self.home(at, glob, seen) for glob in module.globs if glob[0] != first)
        homes = (self.home(source, path, seen) for source in sources if source is not None)
        return next((home for home in homes if home is not None), None)

    def imports(self, at: Name) -> dict[Name, str]:
        """The modules that `at` imports, each with one name that it takes from there."""
        found = ((self.home(at, path), path[-1]) for path in sorted(self.modules[at].paths))
        return {home: name for home, name in found if home is not None and home != at}


def _shortest_circle(imports: dict[Name, list[Name]], start: Name) -> list[Name]:
    ways, reached = [[start]], set()
    for way in ways:
        for following in imports[way[-1]]:
            if following == start:
                return way
            if following not in reached:
                reached.add(following)
                ways.append([*way, following])
    return []


def circles(root: Path = REPO / "src") -> list[str]:
    """The shortest circle through each file that is on one."""
    crate = Crate(root)
    imports = {name: crate.imports(name) for name in crate.modules}
    never_down = {a: [b for b in imports[a] if b[: len(a)] != a] for a in imports}
    never_up = {a: [b for b in imports[a] if a[: len(b)] != b] for a in imports}
    ways = (_shortest_circle(graph, name) for graph in (never_down, never_up) for name in graph)
    found = {frozenset(way): way for way in ways if way}

    def describe(way: list[Name]) -> str:
        files = [crate.modules[name].file.relative_to(root) for name in way]
        taken = (imports[name][following] for name, following in zip(way, [*way[1:], way[0]]))
        return "".join(f"{file} -({name})-> " for file, name in zip(files, taken)) + str(files[0])

    return list(map(describe, found.values()))


def main() -> int:
    found = circles()
    for circle in found:
        print(circle)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
