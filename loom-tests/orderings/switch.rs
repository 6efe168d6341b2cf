//! Lets one build weaken any set of sites. `run.py` adds this module to its copy of the library.
//!
//! `TOURBILLON_WEAKEN` holds their numbers. Each is reported on stderr when it is first reached.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{self, Relaxed};

/// For each site that is weakened, whether it has been reached.
static WEAKENED: LazyLock<Vec<Option<AtomicBool>>> = LazyLock::new(|| {
    let mut sites = Vec::new();
    let numbers = std::env::var("TOURBILLON_WEAKEN").unwrap_or_default();
    for site in numbers.split_whitespace() {
        let site: usize = site.parse().unwrap();
        sites.resize_with(sites.len().max(site + 1), || None);
        sites[site] = Some(AtomicBool::new(false));
    }
    sites
});

fn is_weakened(site: usize) -> bool {
    let Some(Some(reached)) = WEAKENED.get(site) else {
        return false;
    };
    if !reached.swap(true, Relaxed) {
        let line = format!("reached site {site}\n");
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    true
}

pub(crate) fn ordering(site: usize, written: Ordering) -> Ordering {
    if is_weakened(site) { Relaxed } else { written }
}

pub(crate) fn fence(site: usize, fence: fn(Ordering), written: Ordering) {
    if !is_weakened(site) {
        fence(written);
    }
}
