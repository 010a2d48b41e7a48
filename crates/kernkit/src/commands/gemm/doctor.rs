//! `kernkit doctor`.

use anyhow::Result;
use kernkit_gemm::{
    Target,
    cuda::{Device, Error},
};

use crate::{
    Verdict,
    report::{Format, Report, row},
};

/// With less free memory than this, hardly any problem fits.
const LEAST_FREE_BYTES: u64 = 256 << 20;

pub(crate) fn run(format: Format) -> Result<Verdict> {
    let mut report = Report::new(&["item", "value", "why"]);
    match Device::open(0).and_then(|device| Ok((device.memory()?, device))) {
        Ok((memory, device)) => describe(&device, memory, &mut report),
        Err(error) => {
            report.push(row!["device", "sim", error.to_string()]);
            report.push(row![
                "target",
                Target::SM_90A.name,
                "the simulator's default; --target picks another"
            ]);
        }
    }
    report.print(format)?;
    Ok(Verdict::Passed)
}

fn describe(device: &Device, (free, total): (u64, u64), report: &mut Report) {
    let (properties, target) = (device.properties(), device.target());
    let ((major, minor), driver) = (properties.capability, properties.driver);
    report.push(row![
        "device",
        "cuda",
        format!("{} has {} multiprocessors", properties.name, properties.multiprocessors)
    ]);
    let shared = format!(
        "compute capability {major}.{minor}, with {} KiB of shared memory",
        target.shared_bytes >> 10
    );
    report.push(row!["target", target.name, shared]);
    report.push(row![
        "driver",
        format!("CUDA {}.{}", driver / 1000, driver % 1000 / 10),
        "12.1 or later is needed"
    ]);
    let memory = if free < LEAST_FREE_BYTES {
        Error::OutOfMemory.to_string()
    } else {
        format!("of {} MiB", total >> 20)
    };
    report.push(row!["memory", format!("{} MiB free", free >> 20), memory]);
    let peer = if kernkit_gemm::bench::has_cublas() { "found" } else { "not found" };
    report.push(row!["cuBLASLt", peer, "only `gemm bench` loads it, from the library path"]);
}
