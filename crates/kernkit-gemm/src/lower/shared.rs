//! A workgroup's shared memory, planned by lifetimes.

use kgraph::{
    Builder, Place, Value,
    signature::{Memory, SHARED_ALIGN},
};
use scratch::{Buffer, Options, PlanError};

use super::Geometry;

pub(super) struct Shared<'b> {
    /// The pipeline's stages.
    pub(super) ring: Place<'b>,
    /// Where each wave arranges results for wide stores.
    pub(super) staging: Place<'b>,
    /// Where a split cluster's partial sums arrive.
    pub(super) exchange: Place<'b>,
    /// Vector addends, as `f32`.
    pub(super) vectors: Place<'b>,
    pub(super) barriers: Place<'b>,
}

impl<'b> Shared<'b> {
    pub(super) fn plan(k: &'b Builder, geometry: &Geometry) -> Result<Self, PlanError> {
        let (multiplying, storing, always) = (0..1, 1..2, 0..2);
        let staging_lifetime = if geometry.staging_overlaps { &storing } else { &always };
        let staging_bytes = geometry.wave_staging_bytes * geometry.consumers;
        let requests = [
            ("ring", &multiplying, geometry.stages * geometry.stage_bytes, SHARED_ALIGN),
            ("staging", staging_lifetime, staging_bytes, SHARED_ALIGN),
            ("exchange", &always, geometry.exchange_bytes, 16),
            (
                "vectors",
                &always,
                geometry.crew_vector_bytes * geometry.consumers / geometry.crew,
                16,
            ),
            ("barriers", &always, geometry.barrier_bytes, 16),
        ];
        let buffers = requests.map(|(_, lifetime, bytes, align)| {
            Buffer::new(lifetime.clone(), bytes.into()).aligned(align.into())
        });
        let offsets =
            scratch::plan(&buffers, &Options::within(geometry.shared_bytes.into()))?.offsets;
        let [ring, staging, exchange, vectors, barriers] = std::array::from_fn(|index| {
            let (name, _, bytes, _) = requests[index];
            k.buffer(name, Memory::Shared { offset: offsets[index] as u32, bytes })
        });
        Ok(Self { ring, staging, exchange, vectors, barriers })
    }
}

/// Where a byte of a tile whose lines have `width` bytes lies after the hardware's swizzle.
pub(super) fn swizzled<'b>(offset: Value<'b>, width: u32) -> Value<'b> {
    let swizzle = layout::Swizzle::spanning(width.into()).unwrap_or(layout::Swizzle::NONE);
    apply(offset, |offset| swizzle.apply_expr(offset))
}

/// An index expression from `layout`, of one value.
pub(super) fn apply<'b>(
    value: Value<'b>,
    index: impl FnOnce(core_types::Expr) -> core_types::Expr,
) -> Value<'b> {
    let index = index(core_types::Expr::symbol("x"));
    value.builder().import(&index, |_| Some(value)).expect("every symbol is bound")
}
