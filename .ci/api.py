#!/usr/bin/env python3
"""Fails if the public API has lost something that api.txt records of the last release.

    .ci/api.py            check
    .ci/api.py --record   write api.txt, when making a release

The API is a set of facts, one to a line. They use public names only, so moving an item between
private modules changes none. Adding an item only adds facts.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASED = HERE / "api.txt"
# The one kind of fact that a released trait may lose and must not gain.
REQUIRES = " requires "
# Traits that no user can rely on: all but `Drop` are unstable.
IGNORED_TRAITS = {"Drop", "Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}


def tagged(value):
    """The variant and the content of one of rustdoc's enums."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts):
    return f"<{', '.join(parts)}>" if parts else ""


class Api:
    def __init__(self, rustdoc):
        self.items = {int(id): item for id, item in rustdoc["index"].items()}
        self.origins = {int(id): summary for id, summary in rustdoc["paths"].items()}
        root = self.items[rustdoc["root"]]
        self.exports = list(self.exports_of(root, root["name"]))
        self.names = {id: path.rsplit("::", 1)[1] for path, id in self.exports}
        # What `Self` stands for in the item that is being described.
        self.owner = "Self"

    def exports_of(self, module, prefix):
        """Each public path under a module, with its item's id."""
        for id in module["inner"]["module"]["items"]:
            name = self.items[id]["name"]
            if use := self.items[id]["inner"].get("use"):
                id, name = use["id"], use["name"]
                if use["is_glob"]:
                    yield from self.exports_of(self.items[id], prefix)
                    continue
            yield f"{prefix}::{name}", id
            if id in self.items and "module" in self.items[id]["inner"]:
                yield from self.exports_of(self.items[id], f"{prefix}::{name}")

    def facts(self):
        for path, id in self.exports:
            if id in self.items:
                self.owner = "Self"
                yield from self.describe(path, self.items[id])
            else:
                yield f"{path} is re-exported"

    def describe(self, path, item):
        kind, inner = tagged(item["inner"])
        match kind:
            case "module":
                yield f"{path} is a module"
            case "function":
                yield f"{path}: {self.signature(inner)}"
                if inner["header"]["is_const"]:
                    yield f"{path} is const"
            case "constant" | "assoc_const" | "static":
                yield f"{path}: {kind} {self.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                yield f"{path} = {self.type(inner['type'])}"
            case "struct" | "enum":
                yield f"{path}: {kind}{self.generics(inner['generics'])}"
                yield from self.fields(path, item, inner["kind"]) if kind == "struct" else self.variants(path, item)
                yield from self.impls(path, inner["impls"])
            case "trait":
                yield from self.trait(path, inner)
            case _:
                sys.exit(f"api.py cannot describe {path}, which is a {kind}")

    def variants(self, path, item):
        variants = [self.items[id] for id in item["inner"]["enum"]["variants"]]
        if "non_exhaustive" not in item["attrs"]:
            yield f"{path} has only the variants {', '.join(variant['name'] for variant in variants)}"
        for variant in variants:
            shape = variant["inner"]["variant"]["kind"]
            yield f"{path}::{variant['name']}: {tagged(shape)[0]} variant"
            yield from self.fields(f"{path}::{variant['name']}", variant, shape)

    def fields(self, path, item, shape):
        kind, inner = tagged(shape)
        if kind == "tuple":
            ids, has_private = inner, None in inner
        elif inner:
            ids, has_private = inner["fields"], inner["has_stripped_fields"]
        else:
            ids, has_private = [], False
        fields = [self.items[id] for id in ids if id is not None]
        for field in fields:
            yield f"{path}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        if not has_private and "non_exhaustive" not in item["attrs"]:
            yield f"{path} can be built from ({', '.join(sorted(field['name'] for field in fields))})"

    def trait(self, path, trait):
        yield f"{path}: trait{self.generics(trait['generics'])}: {self.bounds(trait['bounds'])}"
        if trait["is_dyn_compatible"]:
            yield f"{path} is dyn compatible"
        for member in (self.items[id] for id in trait["items"]):
            yield from self.describe(f"{path}::{member['name']}", member)
            inner = tagged(member["inner"])[1]
            default = {"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[tagged(member["inner"])[0]]
            if not inner[default]:
                yield f"{path}{REQUIRES}{member['name']}"
        yield from self.impls(path, trait["implementations"])

    def impls(self, path, ids):
        for impl in (self.items[id]["inner"]["impl"] for id in ids if id in self.items):
            trait = impl["trait"]
            if impl["blanket_impl"] or impl["is_negative"] or (trait and self.name(trait) in IGNORED_TRAITS):
                continue
            self.owner = self.type(impl["for"])
            if trait:
                yield f"impl{self.generics(impl['generics'])} {self.path(trait)} for {self.owner}"
            for member in (self.items[id] for id in impl["items"]):
                if not trait:
                    yield from self.describe(f"{path}::{member['name']}", member)
                elif "assoc_type" in member["inner"]:
                    yield from self.describe(f"<{self.owner} as {self.path(trait)}>::{member['name']}", member)

    def signature(self, function):
        qualifiers = "".join(f"{word} " for word in ["async", "unsafe"] if function["header"][f"is_{word}"])
        inputs = [("self: " if name == "self" else "") + self.type(type) for name, type in function["sig"]["inputs"]]
        output = self.type(function["sig"]["output"])
        return f"{qualifiers}fn{self.generics(function['generics'])}({', '.join(inputs)}) -> {output}"

    def generics(self, generics):
        """The parameters, and their bounds alike whether they are written inline or after `where`."""
        names, bounds = [], []
        for parameter in generics["params"]:
            kind, inner = tagged(parameter["kind"])
            if kind == "type" and inner["is_synthetic"]:
                continue
            names.append(parameter["name"])
            if kind == "type" and inner["bounds"]:
                bounds.append(f"{parameter['name']}: {self.bounds(inner['bounds'])}")
        for kind, inner in map(tagged, generics["where_predicates"]):
            if kind == "bound_predicate":
                bounds.append(f"{self.type(inner['type'])}: {self.bounds(inner['bounds'])}")
            else:
                bounds.append(f"{inner['lifetime']}: {' + '.join(inner['outlives'])}")
        return angled(names + sorted(bounds))

    def bounds(self, bounds):
        def bound(kind, inner):
            if kind == "trait_bound":
                return ("?" if inner["modifier"] == "maybe" else "") + self.path(inner["trait"])
            return inner if kind == "outlives" else f"use{angled([tagged(name)[1] for name in inner])}"

        return " + ".join(sorted(bound(*tagged(each)) for each in bounds))

    def type(self, type):
        if type is None:
            return "()"
        kind, inner = tagged(type)
        match kind:
            case "resolved_path":
                return self.path(inner)
            case "generic" | "primitive" | "lifetime":
                return self.owner if inner == "Self" else inner
            case "type":
                return self.type(inner)
            case "borrowed_ref":
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' if inner['is_mutable'] else ''}{self.type(inner['type'])}"
            case "tuple":
                return f"({', '.join(map(self.type, inner))})"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                traits = sorted(self.path(each["trait"]) for each in inner["traits"])
                return "dyn " + " + ".join(traits + ([inner["lifetime"]] if inner["lifetime"] else []))
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
        sys.exit(f"api.py cannot describe a type that is a {kind}")

    def path(self, path):
        alias = self.items.get(path["id"], {"inner": {}})["inner"].get("type_alias")
        if alias and not alias["generics"]["params"]:
            return self.type(alias["type"])
        if not path["args"]:
            return self.name(path)
        kind, inner = tagged(path["args"])
        if kind == "parenthesized":
            return f"{self.name(path)}({', '.join(map(self.type, inner['inputs']))}) -> {self.type(inner['output'])}"
        arguments = [self.type(argument) for argument in inner["args"] if argument != {"lifetime": "'_"}]
        for constraint in inner["constraints"]:
            kind, value = tagged(constraint["binding"])
            value = f" = {self.type(value)}" if kind == "equality" else f": {self.bounds(value)}"
            arguments.append(constraint["name"] + value)
        return self.name(path) + angled(arguments)

    def name(self, path):
        """A type's or a trait's name without its module, which may be private."""
        origin = self.origins.get(path["id"])
        if not origin or origin["crate_id"] == 0:
            return self.names.get(path["id"], "{private}")
        crate, name = origin["path"][0], origin["path"][-1]
        return name if crate in ["std", "core", "alloc"] else f"{crate}::{name}"


def cargo(*arguments):
    environment = {**os.environ, "RUSTDOC": str(HERE / "unstable-rustdoc")}
    return subprocess.check_output(["cargo", *arguments], cwd=HERE.parent, env=environment)


def current():
    """The facts of the working tree, with the default features, which are all of them."""
    metadata = json.loads(cargo("metadata", "--no-deps", "--format-version=1"))
    cargo("rustdoc", "--locked", "--lib", "--", "-Zunstable-options", "--output-format=json")
    rustdoc = json.loads(Path(metadata["target_directory"], "doc/foldlog.json").read_text())
    features = {f"feature {name}" for name in metadata["packages"][0]["features"]}
    return features | set(Api(rustdoc).facts())


def breaks(released, now):
    lost = [f"lost: {fact}" for fact in released - now if REQUIRES not in fact]
    traits = {fact.split(": trait")[0] for fact in released if ": trait" in fact}
    demanded = [f"new: {fact}" for fact in now - released if fact.split(REQUIRES)[0] in traits]
    return sorted(lost + demanded)


def main():
    if sys.argv[1:] == ["--record"]:
        RELEASED.write_text("".join(f"{fact}\n" for fact in sorted(current())))
    elif sys.argv[1:]:
        sys.exit(__doc__)
    elif found := breaks(set(RELEASED.read_text().splitlines()), current()):
        sys.exit("\n".join(["The released API is broken. Deprecate and add instead.", *found]))
    else:
        print("The released API is whole.")


if __name__ == "__main__":
    main()
