//! The rules of `docs/code.md`, checked against the source.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use regex::Regex;

/// Each module may name only those before it.
const CORE: &[&str] = &[
    "lock", "net", "limits", "model", "wire", "settings", "log", "meter", "render", "summary", "tools", "policy",
    "engine", "cost", "provider", "store",
];
/// What is built on the core and the actors, in the same order.
const OUTER: &[&str] = &["actors", "replay", "report", "proxy"];
const BINARY: &[&str] = &[
    "terminal",
    "token",
    "args",
    "settings_file",
    "stores",
    "page_file",
    "launch",
    "transcript",
    "launchers",
    "server",
    "commands",
];
const ACTORS: &[&str] = &[
    "lifecycle",
    "worker",
    "session",
    "summarizer",
    "pruner",
    "compaction",
    "pressure",
    "host",
    "supervisor",
    "tenant",
    "runtime",
];

/// The code of each file at `path`, without its comments and its tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") || path.ends_with("tests.rs") {
        return Vec::new();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    vec![(path.into(), code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))]
}

fn module(folder: &str, name: &str) -> Vec<(PathBuf, String)> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join(name);
    sources(&if path.is_dir() { path } else { path.with_extension("rs") })
}

/// The first name of each path that follows `prefix`, also inside a `use` tree.
fn named_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let token = Regex::new(r"\w+|[{},]").unwrap();
    let mut names = Vec::new();
    for (start, _) in code.match_indices(prefix) {
        let mut depth = 0;
        let mut starts_path = true;
        for token in token.find_iter(&code[start + prefix.len()..]).map(|token| token.as_str()) {
            match token {
                "{" => depth += 1,
                "}" => depth -= 1,
                "," => starts_path = depth == 1,
                name if std::mem::take(&mut starts_path) => names.push(name),
                _ => {}
            }
            if depth == 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn the_core_imports_by_module_path_and_one_way() {
    for (position, layer) in CORE.iter().enumerate() {
        for (path, code) in module("src", layer) {
            for name in named_after("crate::", &code) {
                assert!(CORE[..=position].contains(&name), "{} names crate::{name}", path.display());
            }
        }
    }
}

#[test]
fn the_outer_modules_and_the_binary_import_one_way() {
    let library = [CORE, OUTER].concat();
    for (folder, layers, first) in [("src", &*library, CORE.len() + 1), ("src/bin/foldlog", BINARY, 0)] {
        for (position, layer) in layers.iter().enumerate().skip(first) {
            for (path, code) in module(folder, layer) {
                for name in named_after("crate::", &code) {
                    assert!(layers[..=position].contains(&name), "{} names crate::{name}", path.display());
                }
            }
        }
    }
}

#[test]
fn the_files_of_these_folders_import_each_other_in_no_circle() {
    for folder in ["proxy", "cost", "report", "render", "policy/standard", "replay/transcript", "bin/foldlog/launch"] {
        let files = module("src", folder);
        let in_folder = files.iter().filter(|(path, _)| path.parent().unwrap().ends_with(folder));
        let mut imports: BTreeMap<_, _> = in_folder
            .map(|(path, code)| (path.file_stem().unwrap().to_str().unwrap(), named_after("super::", code)))
            .collect();
        let imports_none =
            |all: &BTreeMap<&str, Vec<&str>>, names: &[&str]| names.iter().all(|name| !all.contains_key(name));
        while let Some((&leaf, _)) = imports.iter().find(|(_, names)| imports_none(&imports, names)) {
            imports.remove(leaf);
        }
        assert!(imports.is_empty(), "in {folder}, a circle is among {:?}", imports.keys());
    }
}

#[test]
fn the_actors_have_no_cycle() {
    for (position, layer) in ACTORS.iter().enumerate() {
        for (path, code) in module("actors", layer) {
            let mut names = named_after("actors::", &code);
            if path.parent().unwrap().ends_with("actors") {
                names.extend(named_after("super::", &code));
            }
            for name in names {
                assert!(ACTORS[..=position].contains(&name), "{} names actors::{name}", path.display());
            }
        }
    }
}

#[test]
fn what_decides_does_not_wait() {
    let waiting = Regex::new(r"\btokio|\.await\b|::now\(\)").unwrap();
    let edges = CORE.iter().position(|layer| *layer == "provider").unwrap();
    for (path, code) in CORE[..edges].iter().flat_map(|layer| module("src", layer)) {
        assert!(!waiting.is_match(&code), "{}", path.display());
    }
}

#[test]
fn the_fold_uses_no_tuning_number() {
    for (path, code) in module("src", "log") {
        assert!(!code.contains("tuning"), "{}", path.display());
    }
}

#[test]
fn only_policy_and_settings_name_a_preset() {
    let others =
        CORE.iter().filter(|layer| !["policy", "settings"].contains(layer)).flat_map(|layer| module("src", layer));
    for (path, code) in others.chain(ACTORS.iter().flat_map(|layer| module("actors", layer))) {
        assert!(!code.contains("Preset::"), "{}", path.display());
    }
}

#[test]
fn only_wire_names_a_form() {
    let others = CORE.iter().chain(&["proxy"]).filter(|layer| **layer != "wire").flat_map(|layer| module("src", layer));
    let form = Regex::new(r"\bApi::[A-Z]").unwrap();
    let naming =
        others.chain(ACTORS.iter().flat_map(|layer| module("actors", layer))).filter(|(_, code)| form.is_match(code));
    // A reader of an agent's log has to say which form that agent writes.
    let paths: Vec<_> =
        naming.map(|(path, _)| path).filter(|path| !path.iter().any(|name| name == "transcript")).collect();
    assert_eq!(paths, [""; 0].map(PathBuf::from));
}
