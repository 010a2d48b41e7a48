//! Holds the crates to the dependency rules of `docs/architecture.md`.

use std::process::Command;

use serde_json::Value;

const RULES: [(&str, &[&str]); 15] = [
    ("core-types", &[]),
    ("layout", &["core-types"]),
    ("scratch", &["core-types"]),
    ("kgraph", &["core-types"]),
    ("predicate-lib", &["core-types"]),
    ("ccl-topo", &["core-types"]),
    ("kgraph-sim", &["kgraph"]),
    ("kgraph-ptx", &["kgraph"]),
    ("kgraph-amdgpu", &["kgraph"]),
    ("kgraph-cuda", &["kgraph", "kgraph-ptx"]),
    ("kgraph-hip", &["kgraph", "kgraph-amdgpu"]),
    ("ktile", &["kgraph", "kgraph-cuda", "kgraph-ptx", "kgraph-sim", "layout"]),
    ("kernkit-attention", &["kgraph", "kgraph-ptx", "ktile"]),
    ("kernkit-c", &["kernkit-gemm"]),
    ("kernkit-py", &["kernkit-attention", "kernkit-gemm"]),
];

#[test]
fn crates_depend_only_on_what_they_may_and_only_by_path() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let is_ours = |name: &Value| packages.iter().any(|package| package["name"] == *name);
    for (name, _) in RULES {
        assert!(is_ours(&name.into()), "{name} is missing");
    }
    for package in packages {
        let name = &package["name"];
        let allowed = RULES.iter().find(|(ruled, _)| name == ruled).map(|(_, allowed)| allowed);
        let dependencies = package["dependencies"].as_array().unwrap();
        for dependency in dependencies.iter().filter(|dependency| is_ours(&dependency["name"])) {
            let used = dependency["name"].as_str().unwrap();
            assert!(dependency["path"].is_string(), "{name} takes {used} from a registry");
            assert!(allowed.is_none_or(|allowed| allowed.contains(&used)), "{name} uses {used}");
        }
    }
}
