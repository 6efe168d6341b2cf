//! Switches the library's facade to loom. The name is private, so that an application which builds
//! with `--cfg loom` for its own models still gets the real library.

fn main() {
    println!("cargo::rustc-cfg=tourbillon_loom");
}
