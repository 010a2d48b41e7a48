//! The bandwidths, in GB/s each way, that NCCL and RCCL assume.

/// Whose rules apply, where the two libraries differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Library {
    Nccl,
    Rccl,
    /// Neither: the paths are those that `nvidia-smi topo -m` lists.
    NvidiaSmi,
}

/// Stands for a connection that limits nothing.
pub(super) const LOCAL: f64 = 5000.0;

/// As much of a CPU as decides its speed and its peer-to-peer rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cpu {
    Amd,
    Intel { family: u32, model: u32 },
    Zhaoxin { family: u32, model: u32 },
    Power,
    Arm,
    Unknown,
}

pub(super) fn between_cpus(cpu: Cpu, library: Library) -> f64 {
    match (cpu, library) {
        (Cpu::Amd, _) => 16.0,
        (Cpu::Intel { family: 6, model: 0xcf.. }, Library::Nccl) => 40.0,
        (Cpu::Intel { family: 6, model: 0x8f.. }, Library::Nccl) => 22.0,
        (Cpu::Intel { family: 6, model: 0x55.. }, _) => 10.0,
        (Cpu::Zhaoxin { family: 7, model: 0x5b }, _) => 9.0,
        (Cpu::Intel { .. } | Cpu::Zhaoxin { .. } | Cpu::Arm, _) => 6.0,
        (Cpu::Power, _) => 32.0,
        (Cpu::Unknown, _) => LOCAL,
    }
}

/// A speed that the kernel did not report counts as generation 3, and a width of 0 as 16.
pub(super) fn pcie(link_speed: &str, link_width: u32) -> f64 {
    let transfers = link_speed.split_once(" GT/s").and_then(|(rate, _)| rate.parse().ok());
    let sixteen_lanes = match transfers {
        Some(2.5) => 3.0,
        Some(5.0) => 6.0,
        Some(16.0) => 24.0,
        Some(32.0) => 48.0,
        Some(64.0f64) => 96.0,
        _ => 12.0,
    };
    if link_width == 0 { sixteen_lanes } else { sixteen_lanes * f64::from(link_width) / 16.0 }
}

pub(super) fn nvlink(sm: u32) -> f64 {
    match sm {
        100.. => 40.1,
        90.. => 20.6,
        86 => 12.0,
        60..70 => 18.0,
        _ => 20.0,
    }
}

pub(super) fn xgmi(gcn: &str) -> f64 {
    match gcn.trim_start_matches("gfx") {
        name if name.starts_with("90a") || name == "910" => 36.0,
        name if name.starts_with("94") => 48.0,
        _ => 24.0,
    }
}

/// Some cards report no speed, or -1.
pub(super) fn port(megabits: Option<i64>) -> f64 {
    megabits.filter(|&speed| speed > 0).unwrap_or(10_000) as f64 / 8000.0
}
