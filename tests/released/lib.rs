//! What commit b70b47e6 promised: its manual's examples, and the files that it saved.
//!
//! The Rust blocks of `manual.md` are doctests, and `cargo xtask examples` runs its `sh` blocks. The other
//! files in this folder are opened by `crates/kernkit/tests/released.rs`. Never write them again.

#[cfg(doctest)]
#[doc = include_str!("manual.md")]
struct Manual;

#[test]
fn the_changelog_has_each_step_that_an_example_needed() {
    let changelog = Vec::from_iter(include_str!("../../CHANGELOG.md").split_whitespace()).join(" ");
    let steps = include_str!("manual.md").lines().filter_map(|line| line.split_once(" Upgrade: "));
    for (_, step) in steps {
        assert!(changelog.contains(step), "CHANGELOG.md does not say: {step}");
    }
}
