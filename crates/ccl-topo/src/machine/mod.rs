//! Machines as NCCL and RCCL describe them in topology XML.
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

mod paths;
mod read;
mod speeds;

use std::fmt;

pub use paths::{Path, PathKind};

use crate::{
    Error, Rank,
    network::{Link, Network, Node, Speed},
};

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

/// Whose rules apply, where the two libraries differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Library {
    Nccl,
    Rccl,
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

    /// The machine as a network. GPUs become ranks 0 to n - 1 in the order of their own ranks.
    ///
    /// The files give no latencies, so links have none. Ports of different hosts meet in one switch.
    pub fn network(&self) -> Result<Network, Error> {
        let (mut network, nodes) = self.unrouted_network()?;
        for path in self.paths_within_hosts() {
            let nodes: Vec<_> = path.devices.iter().filter_map(|&device| nodes[device]).collect();
            if let [src, .., dst] = nodes[..] {
                network.fix_route(Rank(src.0), Rank(dst.0), &nodes[1..]);
            }
        }
        Ok(network)
    }

    /// The network, and each device's node unless it leads nowhere.
    fn unrouted_network(&self) -> Result<(Network, Vec<Option<Node>>), Error> {
        let gpus = self.gpus();
        if gpus.is_empty() {
            return Err(Error::Template {
                cpus: self.of_kind(DeviceKind::Cpu).count(),
                devices: self.pci_tags,
            });
        }
        let has_hosts = self.devices.iter().any(|device| device.host > 0);
        let is_switch = |&at: &usize| match self.devices[at].kind {
            DeviceKind::Gpu => false,
            DeviceKind::Nic | DeviceKind::Net => has_hosts,
            _ => true,
        };
        let switches: Vec<_> = (0..self.devices.len()).filter(is_switch).collect();
        let mut nodes = vec![None; self.devices.len()];
        for (node, &device) in (0..).zip(gpus.iter().chain(&switches)) {
            nodes[device] = Some(Node(node));
        }
        let mut names: Vec<_> = switches.iter().map(|&at| self.devices[at].to_string()).collect();
        let fabric = Node((gpus.len() + names.len()) as u32);
        names.extend(has_hosts.then(|| "fabric".to_owned()));

        let mut links = Vec::new();
        for (device, &src) in self.devices.iter().zip(&nodes) {
            for wire in &device.wires {
                let (Some(src), Some(dst)) = (src, nodes[wire.to]) else { continue };
                let speed = Speed { gbytes_per_s: wire.gbytes_per_s, latency_us: 0.0 };
                links.push(Link { src, dst, speed });
                if device.kind == DeviceKind::Net {
                    links.extend([
                        Link { src, dst: fabric, speed },
                        Link { src: fabric, dst: src, speed },
                    ]);
                }
            }
        }
        Ok((Network::new(gpus.len() as u32, names, links)?, nodes))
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
