//! Choosing where kernels run, and how they are selected.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kernkit_gemm::{
    Executor, Gpu, Hardware, Selector, Simulator, Target, TunedLibrary, cuda::Device, hip,
};

use crate::{
    files::{self, InFile},
    progress,
};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum DeviceChoice {
    /// An NVIDIA GPU if one can run the target, else the simulator
    #[default]
    Auto,
    /// The CPU simulator
    Sim,
    /// The first NVIDIA GPU
    Cuda,
    /// The first AMD GPU. Its kernels have never run on one, so every result is verified
    Hip,
}

#[derive(clap::Args)]
pub(super) struct Selection {
    /// The instruction set: sm_90a, sm_80, gfx942 or gfx950 [default: the GPU's, else sm_90a]
    #[arg(long, value_parser = parse_target)]
    target: Option<Target>,
    /// A library from `gemm tune`
    #[arg(long, value_name = "LIB")]
    library: Option<PathBuf>,
    /// The cost model's rates, from `gemm fit`
    #[arg(long, value_name = "RATES.json")]
    rates: Option<PathBuf>,
    /// Make each row's bits independent of m and of the batch count
    #[arg(long)]
    batch_invariant: bool,
}

impl Selection {
    /// The executor, and its name in reports. A note says what it is.
    pub(super) fn executor(
        &self,
        choice: DeviceChoice,
    ) -> Result<(Box<dyn Executor>, &'static str)> {
        let reason = match choice {
            DeviceChoice::Sim => String::new(),
            DeviceChoice::Cuda => return Ok((Box::new(self.gpu()?), "cuda")),
            DeviceChoice::Hip => return Ok((Box::new(self.hip_gpu()?), "hip")),
            DeviceChoice::Auto => match self.open() {
                Ok(opened) => return Ok((Box::new(self.gpu_on(opened)?), "cuda")),
                Err(reason) => format!(": {reason}"),
            },
        };
        let selector = self.selector(self.nominal())?;
        progress::note(format_args!(
            "running {} kernels on the CPU simulator{reason}",
            selector.hardware.target.name
        ));
        Ok((Box::new(Simulator::new(selector)), "sim"))
    }

    pub(super) fn gpu(&self) -> Result<Gpu> {
        self.gpu_on(self.open().context("this needs a GPU")?)
    }

    /// Takes an AMD card's target for the default, since that decides what a log's 8-bit floats are.
    pub(super) fn default_to_card(&mut self, choice: DeviceChoice) -> Result<()> {
        if choice == DeviceChoice::Hip && self.target.is_none() {
            self.target = Some(open_hip()?.target());
        }
        Ok(())
    }

    pub(super) fn hip_gpu(&self) -> Result<hip::Gpu> {
        let device = open_hip()?;
        device.check_target(&self.target.unwrap_or(device.target()))?;
        progress::note(format_args!(
            "running {} kernels on {}; they were tested only in an emulator, so each result is verified",
            device.target().name,
            device.properties().name
        ));
        Ok(hip::Gpu::with_selector(self.selector(Hardware::from(&device))?, device))
    }

    /// For the GPU if it runs the target, and otherwise for the target's usual card.
    pub(super) fn local_selector(&self) -> Result<Selector> {
        self.selector(self.open().map_or_else(|_| self.nominal(), |(_, hardware)| hardware))
    }

    /// For the target's usual card, so that the result is the same on every machine.
    pub(super) fn nominal_selector(&self) -> Result<Selector> {
        self.selector(self.nominal())
    }

    pub(super) fn nominal(&self) -> Hardware {
        Hardware::of(self.target.unwrap_or(Target::SM_90A))
    }

    fn gpu_on(&self, (device, hardware): (Device, Hardware)) -> Result<Gpu> {
        progress::note(format_args!(
            "running {} kernels on {}",
            hardware.target.name,
            device.properties().name
        ));
        Ok(Gpu::with_selector(self.selector(hardware)?, device))
    }

    fn open(&self) -> Result<(Device, Hardware)> {
        let device = Device::open(0)?;
        let own = Hardware::from(&device);
        let wanted = self.target.unwrap_or(own.target);
        let runs = wanted.lanes == own.target.lanes
            && wanted.features.iter().all(|&feature| own.target.has(feature));
        ensure!(runs, "{} cannot run {}", device.properties().name, wanted.name);
        Ok((
            device,
            Hardware { target: Target { shared_bytes: own.target.shared_bytes, ..wanted }, ..own },
        ))
    }

    fn selector(&self, mut hardware: Hardware) -> Result<Selector> {
        if let Some(path) = &self.rates {
            hardware.rates = files::read_text(path)?.parse().in_file(path)?;
        }
        let library = self.library.as_deref().map(read_library).transpose()?.unwrap_or_default();
        Ok(Selector { hardware, batch_invariant: self.batch_invariant, library })
    }
}

fn open_hip() -> Result<hip::Device> {
    hip::Device::open(0).context("this needs an AMD GPU")
}

pub(super) fn read_library(path: &Path) -> Result<TunedLibrary> {
    files::read_text(path)?.parse().in_file(path)
}

fn parse_target(name: &str) -> Result<Target, &'static str> {
    Target::named(name).ok_or("the targets are sm_90a, sm_80, gfx942 and gfx950")
}
