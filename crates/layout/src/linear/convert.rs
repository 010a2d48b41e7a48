//! Between linear and hierarchical layouts. Adding and XORing agree when no two terms share a bit.

use arrayvec::ArrayVec;

use super::{Dims, LinearLayout, matrix::ones};
use crate::{
    Error, Leaf, ModePath, Swizzle, SwizzledLayout, TileLayout, algebra::Flat, error::require,
};

impl LinearLayout {
    /// The same map as `swizzled`, with its top-level modes named `inputs` and its offset `output`.
    ///
    /// Its extents must be powers of two, its steps must share no bit, and its base must be 0.
    ///
    /// ```
    /// use layout::{LinearLayout, SwizzledLayout};
    ///
    /// let tile: SwizzledLayout = "Sw<2,0,2> o 0 o (4,4):(4,1)".parse()?;
    /// let linear = LinearLayout::from_layout(&tile, &["row", "col"], "offset")?;
    /// assert_eq!(linear.to_string(), "row=[(5),(10)] col=[(1),(2)] -> offset=16");
    /// assert_eq!(linear.to_layout()?, tile);
    /// # Ok::<(), layout::Error>(())
    /// ```
    pub fn from_layout(
        swizzled: &SwizzledLayout,
        inputs: &[&str],
        output: &str,
    ) -> Result<Self, Error> {
        let SwizzledLayout { swizzle, base, layout } = swizzled;
        require(*base == 0, "the base of a linear layout", *base, "0")?;
        if inputs.len() != layout.rank() {
            return Err(Error::Rank { given: inputs.len(), rank: layout.rank() });
        }
        let (mut columns, mut taken) = (ArrayVec::new(), 0);
        for (at, &leaf) in layout.leaves().iter().enumerate() {
            let refuse = |reason| {
                Err(Error::NotLinear {
                    mode: layout.root().path_to(at, ModePath::ROOT),
                    leaf,
                    reason,
                })
            };
            if leaf.extent.count_ones() != 1 {
                return refuse("its extent is not a power of two");
            }
            for offset in (0..leaf.extent.ilog2()).map(|bit| leaf.stride << bit) {
                if offset < 0 || offset & taken != 0 {
                    return refuse("adding its steps carries from bit to bit");
                }
                taken |= offset;
                columns.push(swizzle.apply(offset) as u64);
            }
        }
        let mut linear = Self { inputs: Dims::default(), outputs: Dims::default(), columns };
        for (name, mode) in inputs.iter().zip(layout.modes()) {
            linear.inputs.push(name, mode.size().ilog2() as usize)?;
        }
        let reached = linear.columns.iter().fold(0, |all, column| all | column);
        linear.outputs.push(output, (u64::BITS - reached.leading_zeros()) as usize)?;
        Ok(linear)
    }

    /// The same map with one mode for each input, onto an index in which the first output is fastest.
    ///
    /// It has a swizzle only if it needs one. There is no such form when input bits that move the
    /// output cancel each other.
    pub fn to_layout(&self) -> Result<SwizzledLayout, Error> {
        let mut columns = self.columns.clone();
        let swizzle = separate(&mut columns)?;
        let layout = TileLayout::build(|out| {
            out.open(1);
            for dim in self.inputs() {
                let mut mode = Flat::new();
                for &column in &columns[dim.range()] {
                    mode.push(Leaf { extent: 2, stride: column as i64 });
                }
                mode.write(out);
            }
            if self.inputs().is_empty() {
                out.push_flat(&[]);
            }
            out.close(1);
            Ok(())
        })?;
        Ok(layout.swizzled(swizzle))
    }
}

/// XORs rows together until no two columns share a bit, and gives the swizzle that undoes it.
fn separate(columns: &mut [u64]) -> Result<Swizzle, Error> {
    const MOST_XORS: usize = 64 * 64;
    let mut xors = ArrayVec::<(u8, u8), MOST_XORS>::new();
    let moving = columns.iter().enumerate().filter(|&(_, &column)| column != 0);
    let (mut pending, mut pivots) = (moving.fold(0u64, |set, (at, _)| set | 1 << at), 0);
    let all = columns.iter().fold(0, |all, column| all | column);
    if all.count_ones() == columns.iter().map(|column| column.count_ones()).sum() {
        return Ok(Swizzle::NONE);
    }
    // Taking the simplest column first finds the swizzle that the layout was made with.
    while let Some(at) = ones(pending).min_by_key(|&at| (columns[at] & !pivots).count_ones()) {
        let cancels = Error::Unsupported("input bits cancel each other, which strides cannot do");
        let source = (columns[at] & !pivots).checked_ilog2().ok_or(cancels)?;
        let targets = columns[at] ^ 1 << source;
        xors.extend(ones(targets).map(|target| (target as u8, source as u8)));
        columns
            .iter_mut()
            .filter(|column| **column >> source & 1 == 1)
            .for_each(|column| *column ^= targets);
        (pending, pivots) = (pending ^ 1 << at, pivots | 1 << source);
    }
    xors.iter().rev().try_fold(Swizzle::NONE, |swizzle, &(target, source)| {
        swizzle.then_xor(target.into(), source.into())
    })
}
