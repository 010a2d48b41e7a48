//! Tiles, pipelines and tile schedulers: how a person writes a kernel.
//!
//! A [`Kernel`] declares [`Global`] tensors, moves tiles of them into [`Shared`] memory and
//! registers, and computes on [`Tile`]s. [`Kernel::finish`] proves it free of races and hangs, and
//! gives a [`Program`] that runs on the simulator or on a GPU. The manual is `docs/ktile.md`.
//!
//! ```
//! use ktile::{DataType::F32, Distribution, Kernel, Target, View, sim::Global};
//!
//! let k = Kernel::new("double", Target::SM_80, 1);
//! let shape = [k.size("rows"), k.size("columns")];
//! let (x, y) = (k.input("x", F32, shape), k.output("y", F32, shape));
//! k.set_workgroups(shape[0]);
//! let (row, origin) = (Distribution::rows(&k, [1, 128], 4), [k.workgroup(), k.value(0)]);
//! (row.load(&x.at(origin)) * 2.0).store(&y.at(origin));
//! let program = k.finish()?;
//!
//! let (input, mut output) = ([1.5_f32; 8].map(f32::to_le_bytes), [0; 32]);
//! let memories = &mut [Global::ReadOnly(input.as_flattened()), Global::Writable(&mut output)];
//! program.simulate(&[View::dense([2, 4]), View::dense([2, 4])], &[], memories)?;
//! assert_eq!(output[28..], 3_f32.to_le_bytes());
//! # Ok::<(), ktile::Error>(())
//! ```

mod copy;
mod distribution;
mod element;
mod epilogue;
mod error;
mod fragment;
mod gather;
mod global;
mod groups;
mod kernel;
mod memory;
mod mma;
mod mx_scales;
mod pipeline;
mod prefetch;
mod program;
mod raw;
mod reduce;
mod roles;
mod scales;
mod schedule;
mod shared;
mod split_k;
mod stream_k;
mod tile;
mod tma;
mod transfer;
mod vectors;
mod words;
mod workgroup;

pub use distribution::{Distribution, MatrixScope};
pub use epilogue::{Epilogue, Partials, Staging, StoreMethod};
pub use error::{Error, TileError};
pub use gather::GatheredRows;
pub use global::{Alignment, Global, GlobalTile};
pub use groups::{GroupTile, Groups, TileTable};
pub use kernel::Kernel;
pub use kgraph::{DataType, Target, Type, Value, expr::Scalar};
#[cfg(feature = "cuda")]
pub use kgraph_cuda as cuda;
#[cfg(feature = "sim")]
pub use kgraph_sim as sim;
pub use memory::{Footprint, Lifetime};
pub use mma::{Fragments, Left, Product, RawProduct};
pub use mx_scales::MxScales;
pub use pipeline::{Pipeline, PipelineShape, Reader, Stage, Writer};
pub use prefetch::Prefetch;
#[cfg(feature = "cuda")]
pub use program::Loaded;
pub use program::{Program, View};
pub use raw::{RawBuffer, RawTile};
pub use roles::{PingPong, Turn};
pub use scales::{BlockScales, ScaleBlocks, ScaledOperand};
pub use schedule::{Schedule, Split, Work, rasterize};
pub use shared::{Shared, SharedLayout};
pub use split_k::SplitK;
pub use stream_k::StreamKScratch;
pub use tile::{IntoTile, Registers, Tile};
pub use tma::Multicast;
pub use vectors::{Axis, Fetched, SharedVectors};
pub use words::Words;
pub use workgroup::Workgroup;

#[cfg(all(doctest, feature = "cuda", feature = "sim"))]
#[doc = include_str!("../../../docs/ktile.md")]
struct Manual;
