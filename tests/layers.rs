//! Each module of `src/` uses only the layers below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 16] = [
    "util",
    "clock",
    "error",
    "repeat",
    "task",
    "wheel",
    "queue",
    "scope",
    "observe",
    "engine",
    "pool",
    "handle",
    "host",
    "time",
    "future",
    "delay_queue",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => Vec::from_iter(entries.flat_map(|entry| sources(&entry.unwrap().path()))),
        Err(_) => vec![path.to_owned()],
    }
}

/// The names that `source` takes from the crate's root, given how many modules below that it is.
/// Comments may point upwards, and so may unit tests, which come last in a file.
fn root_names(source: &str, depth: usize) -> Vec<String> {
    let product = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = product.lines().map(|line| line.split("//").next().unwrap());
    let code = Vec::from_iter(code).join(" ");
    let climb = "super::".repeat(depth);
    let paths = ["crate::", &climb].map(|root| Vec::from_iter(code.split(root).skip(1)));
    // A `use crate::{..}` gives an empty name, which is no layer and so is refused.
    let name = |path: &str| {
        String::from_iter(
            path.chars()
                .take_while(|&c| c == '_' || c.is_alphanumeric()),
        )
    };
    paths.concat().into_iter().map(name).collect()
}

fn upward_imports(layer: &str, source: &str, depth: usize) -> Vec<String> {
    let rank = |name: &str| LAYERS.iter().position(|&known| known == name);
    let own = rank(layer).unwrap_or_else(|| panic!("`{layer}` has no place among the layers"));
    let mut names = root_names(source, depth);
    names.retain(|name| rank(name).is_none_or(|other| other > own));
    names
}

/// Each source file but `lib.rs`: its path within `src/`, and its text.
fn modules() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |path: PathBuf| {
        let source = fs::read_to_string(&path).unwrap().replace('\r', "");
        (path.strip_prefix(&root).unwrap().to_owned(), source)
    };
    let files = sources(&root)
        .into_iter()
        .filter(|path| *path != root.join("lib.rs"));
    files.map(read).collect()
}

#[test]
fn no_module_uses_a_layer_above_it() {
    let modules = modules();
    assert!(modules.len() > LAYERS.len());
    for (path, source) in modules {
        let module = path.with_extension("");
        let layer = module.iter().next().unwrap().to_str().unwrap();
        let depth = module.iter().count() - usize::from(module.ends_with("mod"));
        let upward = upward_imports(layer, &source, depth);
        assert!(upward.is_empty(), "{path:?} uses {upward:?}");
    }
}

#[test]
fn every_way_to_name_a_higher_layer_is_noticed() {
    for source in [
        "use crate::pool::Pool;",
        "use crate::{pool::Pool, util};",
        "use super::super::pool::Pool;",
        "fn f(_: crate::Handle) {}",
    ] {
        assert_eq!(upward_imports("engine", source, 2).len(), 1, "{source}");
    }
    let downward = "use super::Engine; use crate::wheel::Wheel; // crate::pool";
    assert!(upward_imports("engine", downward, 2).is_empty());
}
