//! Machines as NCCL and RCCL describe them in topology XML, or as `nvidia-smi topo -m` prints them.
//!
//! ```
//! use ccl_topo::machine::{Machine, PathKind};
//!
//! let gpu = |rank: u32| format!(
//!     r#"<pci busid="0000:0{rank}:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
//!          <gpu dev="{rank}" sm="80" rank="{rank}"><nvlink count="12" tclass="0x068000"/></gpu>
//!        </pci>"#
//! );
//! let text = format!(r#"<system><cpu numaid="0" arch="arm64">{}{}</cpu></system>"#, gpu(0), gpu(1));
//! let paths = Machine::from_xml(&text)?.paths()?;
//! assert_eq!((paths[0].kind, paths[0].gbytes_per_s), (PathKind::NvLink, 240.0));
//! # Ok::<(), ccl_topo::Error>(())
//! ```

mod matrix;
mod networks;
mod paths;
mod read;
mod speeds;

use std::fmt;

pub use matrix::MatrixSpeeds;
pub use networks::{Cluster, Fabric};
pub use paths::{Path, PathKind};

use self::speeds::Library;
use crate::Rank;

/// What a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    /// A GPU with a rank.
    Gpu,
    /// A PCIe switch or bridge.
    Pci,
    /// All NVSwitches together.
    NvSwitch,
    /// A NUMA node.
    Cpu,
    /// A network card.
    Nic,
    /// A port of a network card.
    Net,
}

/// What a wire is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireKind {
    /// Between the halves of one PCIe switch.
    Local,
    /// NVIDIA's link between GPUs.
    NvLink,
    /// AMD's.
    Xgmi,
    /// Between a GPU and its CPU in one package.
    C2c,
    /// PCI Express.
    Pci,
    /// Between CPUs.
    Sys,
    /// From a network card to its port.
    Net,
}

/// A node of the machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// What it is.
    pub kind: DeviceKind,
    /// Its bus id's digits, its NUMA id or its port's number.
    pub id: u64,
    /// Which host it is in, counted from 0.
    pub host: u32,
    /// A GPU's rank.
    pub rank: Option<Rank>,
    /// The wires that leave it.
    pub wires: Vec<Wire>,
}

/// One direction of a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire {
    /// The far end, as a position in [`Machine::devices`].
    pub to: usize,
    /// What it is.
    pub kind: WireKind,
    /// In 10^9 bytes a second.
    pub gbytes_per_s: f64,
}

/// The devices of one or more hosts, and the wires between them.
#[derive(Clone, Debug)]
pub struct Machine {
    devices: Vec<Device>,
    library: Library,
    cpu: speeds::Cpu,
    /// How many `pci` tags the file has.
    pci_tags: usize,
}

impl Machine {
    /// All devices, as the library's own graph builder makes them.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Adds a device that has no wires yet, and returns its position.
    fn push(&mut self, host: u32, kind: DeviceKind, id: u64) -> usize {
        self.devices.push(Device { kind, id, host, rank: None, wires: Vec::new() });
        self.devices.len() - 1
    }

    fn join(&mut self, a: usize, b: usize, kind: WireKind, gbytes_per_s: f64) {
        self.wire(a, b, kind, gbytes_per_s);
        self.wire(b, a, kind, gbytes_per_s);
    }

    /// Parallel wires add up.
    fn wire(&mut self, from: usize, to: usize, kind: WireKind, gbytes_per_s: f64) {
        let wires = &mut self.devices[from].wires;
        match wires.iter_mut().find(|wire| (wire.to, wire.kind) == (to, kind)) {
            Some(wire) => wire.gbytes_per_s += gbytes_per_s,
            None => wires.push(Wire { to, kind, gbytes_per_s }),
        }
    }

    /// The positions of the GPUs, in order of rank.
    fn gpus(&self) -> Vec<usize> {
        let mut gpus: Vec<_> = self.of_kind(DeviceKind::Gpu).collect();
        gpus.sort_by_key(|&at| self.devices[at].rank);
        gpus
    }

    fn of_kind(&self, kind: DeviceKind) -> impl Iterator<Item = usize> {
        (0..self.devices.len()).filter(move |&at| self.devices[at].kind == kind)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host {
            0 => write!(f, "{} {:x}", self.kind, self.id),
            host => write!(f, "{} {host:x}-{:x}", self.kind, self.id),
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["GPU", "PCI", "NVS", "CPU", "NIC", "NET"][*self as usize])
    }
}

impl fmt::Display for WireKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["LOC", "NVL", "XGMI", "C2C", "PCI", "SYS", "NET"][*self as usize])
    }
}
