//! Matrix products on the tensor cores: `wgmma` by warpgroups, and `mma.sync` or MFMAs by waves.

mod fma;
mod mfma;
mod raw;
mod transposed;

use std::ops::Range;

use kgraph::{
    DataType, Feature, MatrixInstruction, MatrixShape, Op, Operand, Storage, Type, Value,
    expr::{Unary, Vars},
    op::{Address, Fence, MatrixOperand, Queue},
};

pub use self::raw::RawProduct;
use crate::{Distribution, IntoTile, Kernel, MatrixScope, Registers, Shared, element};

/// The rows and bytes of the matrices that `ldmatrix` moves.
const OCTET: u32 = 8;
const OCTET_BYTES: u32 = 16;

/// A tile in registers, as the left operand of a product.
#[derive(Clone)]
pub struct Fragments<'k> {
    distribution: Distribution<'k>,
    element: DataType,
    /// In the order of the instructions' operands. For 16-bit elements that is the sums' own, in pairs.
    vars: Vars,
}

/// The left operand of a product: `m x k`.
#[derive(Clone, Copy)]
pub enum Left<'a, 'k> {
    /// All waves' rows.
    Shared(Shared<'k>),
    /// Each wave's own rows.
    Registers(&'a Fragments<'k>),
}

/// `sums += a * b`. `b` is `k x n`, so a K-major one is given as [`t()`](Shared::t).
#[derive(Clone, Copy)]
pub struct Product<'a, 'k> {
    /// Registers that are spread as an accumulator, or one of their blocks.
    pub sums: &'a Registers<'k>,
    /// The left operand.
    pub a: Left<'a, 'k>,
    /// The right operand.
    pub b: Shared<'k>,
}

impl<'k> From<Shared<'k>> for Left<'_, 'k> {
    fn from(tile: Shared<'k>) -> Self {
        Self::Shared(tile)
    }
}

impl<'a, 'k> From<&'a Fragments<'k>> for Left<'a, 'k> {
    fn from(fragments: &'a Fragments<'k>) -> Self {
        Self::Registers(fragments)
    }
}

impl<'k> Distribution<'k> {
    /// Registers in which one product's sums become the next one's left operand.
    #[track_caller]
    pub fn fragments(&self, name: &str, element: DataType) -> Fragments<'k> {
        let k = self.0.k;
        k.require(self.0.blocks.is_some() && element.bits() == 16, || {
            "only a product's sums become an operand, of 16-bit elements".into()
        });
        Fragments {
            distribution: self.clone(),
            element,
            vars: k.vars(name, Type::I32, self.0.order.len() as u32 / 2),
        }
    }
}

impl<'k> Fragments<'k> {
    #[track_caller]
    fn holds_pairs(&self) -> bool {
        let cause = || format!("fragments of {} are only loaded", self.element);
        self.distribution.0.k.require(self.element.bits() == 16, cause)
    }

    /// Rounds a tile into them.
    #[track_caller]
    pub fn set(&self, value: impl IntoTile<'k>) {
        if !self.holds_pairs() {
            return;
        }
        let value = self.distribution.in_register_order(value);
        for (var, word) in self.vars.iter().zip(element::pack(self.element, &value)) {
            self.distribution.0.k.set(var, word);
        }
    }

    /// Sets 16 columns of one of the wave's [blocks](Distribution::blocks), from a multiple of 16 on, to
    /// packed pairs. The lane's rows take turns: its first pair of each, and then its second.
    #[track_caller]
    pub fn set_pairs(&self, block: u32, first_column: u32, pairs: [Value<'k>; 4]) {
        let (k, spread) = (self.distribution.0.k, &self.distribution);
        let exists = (block as usize) < spread.block_rows().count()
            && first_column.is_multiple_of(16)
            && first_column.saturating_add(16) <= spread.shape()[1];
        let cause = || format!("block {block} has no 16 columns from {first_column}");
        if self.holds_pairs() && k.require(exists, cause) {
            for (var, pair) in self.operand(block, [first_column, 16]).iter().zip(pairs) {
                k.set(var, pair);
            }
        }
    }
}

impl<'k> Registers<'k> {
    /// Starts `self += a * b`, or `self = a * b` where `accumulate` is false. `b` is `k x n`, so a
    /// tile with k along its rows is given as [`t()`](Shared::t). Neither these registers nor the
    /// operands may be touched before [`Kernel::wait_products`] covers the product.
    #[track_caller]
    #[doc(alias = "wgmma")]
    pub fn mma<'a>(&self, a: impl Into<Left<'a, 'k>>, b: Shared<'k>, accumulate: impl Operand<'k>)
    where
        'k: 'a,
    {
        let (k, product) = (self.distribution.0.k, Product { sums: self, a: a.into(), b });
        // As `product_group`, whose closure would hide the caller's line from the checks.
        if product.is_async() {
            k.push(Op::Fence(Fence::Matrix));
        }
        k.multiply(&[product], accumulate);
        if product.is_async() {
            k.push(Op::Commit(Queue::Matrix));
        }
    }
}

impl Left<'_, '_> {
    fn element(self) -> DataType {
        match self {
            Self::Shared(tile) => tile.layout.element,
            Self::Registers(fragments) => fragments.element,
        }
    }
}

impl<'k> Product<'_, 'k> {
    /// `None` unless its sums are spread as an accumulator.
    fn scope(&self) -> Option<MatrixScope> {
        self.sums.distribution.0.blocks.map(|blocks| blocks.scope)
    }

    fn is_async(&self) -> bool {
        self.scope() == Some(MatrixScope::Warpgroup)
    }

    /// The target's instruction for it. Without one, `Tf32` takes that of `F32`, and `F32` multiply-adds.
    fn instruction(&self) -> Option<&'static MatrixInstruction> {
        let storage = if self.is_async() { Storage::Shared } else { Storage::Registers };
        let (target, element) = (self.b.k.target(), self.b.layout.element);
        let wider = if element == DataType::Tf32 { DataType::F32 } else { element };
        target.matrix_instruction(element, storage).or(target.matrix_instruction(wider, storage))
    }

    /// The k of one instruction.
    fn step(&self) -> u32 {
        self.instruction().map_or(fma::RUN, |instruction| instruction.shape.k)
    }

    /// Whether its parts fit each other, and it can run beside `first`.
    #[track_caller]
    fn fits(&self, first: &Self) -> bool {
        let (Self { sums, a, b }, spread) = (*self, &self.sums.distribution.0);
        let (k, [m, n], [depth, columns], element) =
            (spread.k, spread.shape, b.shape(), b.layout.element);
        let (left, is_spread_alike) = match a {
            Left::Shared(a) => (a.shape(), a.tiles == 1),
            Left::Registers(a) => (
                a.distribution.shape(),
                a.distribution.agrees(&sums.distribution, 0) && spread.waves[1] == 1,
            ),
        };
        let (is_async, step, instruction) = (self.is_async(), self.step(), self.instruction());
        let (left_element, sum_type) = (a.element(), element::register_type(element));
        let types_agree = left_element == element
            || instruction.is_some_and(|it| it.elements.contains(&left_element));
        let fits = left == [m, depth]
            && columns == n
            && depth.is_multiple_of(step)
            && types_agree
            && is_spread_alike;
        let is_k_major = b.is_transposed && !matches!(a, Left::Shared(a) if a.is_transposed);
        let is_alike = self.scope() == first.scope()
            && (depth, element.bytes()) == (first.b.shape()[0], first.b.layout.element.bytes())
            && sums.distribution.block_rows().count()
                == first.sums.distribution.block_rows().count();
        k.require(instruction.is_some() || element == DataType::F32, || format!("{} has no product of {element}", k.target().name))
            && k.require(self.scope().is_some() && sums.varies == [true; 2], || "a product needs an accumulator's registers".into())
            && k.require(sums.ty() == sum_type, || format!("a product of {element} needs {sum_type:?} registers"))
            && k.require(fits, || format!("{left:?} of {left_element} times {:?} of {element} does not make {:?}, in steps of {step}", b.shape(), [m, n]))
            && k.require(is_alike, || "products that run together need the same k, rows and width of type".into())
            && k.require(if is_async { element != DataType::F32 } else { b.tiles == 1 }, || "f32 is multiplied by waves, and joined tiles by warpgroups".into())
            && k.require(is_k_major || element.bytes() == 2 || element == DataType::F32, || format!("a product of {element} needs k along its operands' stored rows"))
    }

    /// The sums of one block.
    fn block(&self, block: u32) -> Vars {
        let each = self.sums.vars.len / self.sums.distribution.block_rows().count() as u32;
        self.sums.vars.slice(block * each, each)
    }
}

impl Fragments<'_> {
    /// The operand of one block's instruction, from `first` along k.
    fn operand(&self, block: u32, [first, step]: [u32; 2]) -> Vars {
        let (k, depth) = (self.distribution.0.k, self.distribution.shape()[1]);
        let len = k.target().wave_tile()[0] * step * self.element.bytes() / 4 / k.target().lanes;
        self.vars.slice((block * depth + first) / step * len, len)
    }
}

impl Kernel {
    /// Runs `body`, whose warpgroup products count as one for [`wait_products`](Self::wait_products).
    #[track_caller]
    pub fn product_group(&self, body: impl FnOnce()) {
        self.push(Op::Fence(Fence::Matrix));
        body();
        self.push(Op::Commit(Queue::Matrix));
    }

    /// Starts several products of one k, which load each operand once. Warpgroups do so inside a
    /// [`product_group`](Self::product_group). `F32` operands take MFMAs or plain fused multiply-adds,
    /// and 8-bit integers, signed or not, are summed in [`integer_registers`](Distribution::integer_registers).
    #[track_caller]
    pub fn multiply<'k>(&'k self, products: &[Product<'_, 'k>], accumulate: impl Operand<'k>) {
        let depth = products.first().map_or(0, |first| first.b.shape()[0]);
        self.multiply_along(products, 0..depth, accumulate);
    }

    /// As [`multiply`](Self::multiply), over a part of k. The rest of a left operand's registers may
    /// be set meanwhile.
    #[track_caller]
    pub fn multiply_along<'k>(
        &'k self,
        products: &[Product<'_, 'k>],
        along: Range<u32>,
        accumulate: impl Operand<'k>,
    ) {
        let (Some(first), accumulate) = (products.first(), self.value(accumulate)) else { return };
        for product in products {
            if !product.fits(first) {
                return;
            }
        }
        let (element, depth) = (first.b.layout.element, first.b.shape()[0]);
        let (step, is_async) = (first.step(), first.is_async());
        let is_part = along.start < along.end
            && along.end <= depth
            && [along.start, along.end].iter().all(|end| end.is_multiple_of(step))
            && (element != DataType::F32 || along == (0..depth));
        if !self.require(is_part, || format!("a product of {element} has no part {along:?} of k")) {
            return;
        }
        self.has_lane_reads.set(self.has_lane_reads.get() || !is_async);
        if !is_async && accumulate.as_int() != Some(1) {
            for Product { sums, .. } in products {
                sums.set(accumulate.into_tile(&sums.distribution).select(*sums, 0));
            }
        }
        if let Some(instruction) = first.instruction()
            && first.sums.distribution.0.blocks.is_some_and(|blocks| blocks.is_mfma)
        {
            return mfma::multiply(self, products, instruction, along);
        }
        if element == DataType::F32 {
            return fma::multiply(self, products);
        }
        for from in along.clone().step_by(step as usize) {
            match is_async {
                true => {
                    self.by_warpgroups(products, [from, step], accumulate | (from > along.start))
                }
                false => self.by_waves(products, [from, step]),
            }
        }
    }

    /// One `wgmma` for each block of each product.
    #[track_caller]
    fn by_warpgroups<'k>(
        &'k self,
        products: &[Product<'_, 'k>],
        [from, step]: [u32; 2],
        accumulate: Value<'k>,
    ) {
        for block in 0..products[0].sums.distribution.block_rows().count() {
            for product @ &Product { sums, a, b } in products {
                let (Some(blocks), Some(row)) =
                    (sums.distribution.0.blocks, sums.distribution.block_rows().nth(block))
                else {
                    continue;
                };
                let shape = MatrixShape { m: blocks.pitch, n: b.shape()[1], k: step };
                let a: MatrixOperand = match a {
                    Left::Shared(a) => {
                        a.matrix(!a.is_transposed, blocks.first_row + row, from).into()
                    }
                    Left::Registers(a) => (a.operand(block as u32, [from, step]), a.element).into(),
                };
                let b = b.matrix(b.is_transposed, self.value(0), from);
                self.mma(shape, product.block(block as u32), a, b, accumulate);
            }
        }
    }

    /// All `ldmatrix` for one instruction's k, and then one `mma.sync` for each fragment.
    #[track_caller]
    fn by_waves<'k>(&'k self, products: &[Product<'_, 'k>], [from, step]: [u32; 2]) {
        let (target, mut loaded) = (self.target(), Vec::new());
        let shape = MatrixShape { m: target.wave_tile()[0], n: target.wave_tile()[1], k: step };
        let mut operands = vec![[Vec::new(), Vec::new()]; products.len()];
        for (&Product { sums, a, .. }, [lefts, _]) in products.iter().zip(&mut operands) {
            for (block, row) in (0..).zip(sums.distribution.block_rows()) {
                let (row, matrices) =
                    (sums.distribution.0.wave[0] + row, &[[0, 0], [1, 0], [0, 1], [1, 1]]);
                lefts.push(match a {
                    Left::Shared(a) => a.load_matrices(
                        !a.is_transposed,
                        [row, self.value(from)],
                        matrices,
                        &mut loaded,
                    ),
                    Left::Registers(a) => a.operand(block, [from, step]),
                });
            }
        }
        for (&Product { sums, b, .. }, [_, rights]) in products.iter().zip(&mut operands) {
            let columns = sums.distribution.wave_columns();
            for column in (0..columns).step_by(2 * shape.n as usize) {
                let matrices = &[[0, 0], [0, 1], [1, 0], [1, 1]]
                    [..if column + shape.n < columns { 4 } else { 2 }];
                let at = [sums.distribution.0.wave[1] + column, self.value(from)];
                let both = b.load_matrices(b.is_transposed, at, matrices, &mut loaded);
                rights.extend((0..both.len / 2).map(|half| both.slice(2 * half, 2)));
            }
        }
        for (product, [lefts, rights]) in products.iter().zip(operands) {
            for (block, a) in (0..).zip(lefts) {
                let (sums, element) = (product.block(block), product.b.layout.element);
                let len = sums.len / rights.len() as u32;
                for (index, &b) in (0..).zip(&rights) {
                    self.mma(
                        shape,
                        sums.slice(index * len, len),
                        (a, product.a.element()),
                        (b, element),
                        true,
                    );
                }
            }
        }
    }

    /// Waits until at most `pending` of this wave's products are unfinished.
    #[track_caller]
    pub fn wait_products(&self, pending: u32) {
        if self.target().has(Feature::AsyncMatrix) {
            self.push(Op::Wait { queue: Queue::Matrix, pending });
        }
    }
}

impl<'k> Shared<'k> {
    /// `ldmatrix` of an operand from `outer`, along m or n, and from `first` along k, unless it is
    /// `loaded`. Each matrix is so many eights of rows or columns on, and so many times 16 bytes along k.
    #[track_caller]
    fn load_matrices(
        self,
        is_k_major: bool,
        [outer, first]: [Value<'k>; 2],
        matrices: &[[u32; 2]],
        loaded: &mut Vec<((Address, bool), Vars)>,
    ) -> Vars {
        let k = self.k;
        let (matrix, row) = (k.lane() / OCTET % matrices.len() as u32, k.lane() % OCTET);
        // Each bit of a matrix's number moves along one axis.
        let moved = |axis: usize| {
            matrix % 2 * matrices[1][axis] + matrix / 2 * matrices.get(2).map_or(0, |at| at[axis])
        };
        let (outer, depth) =
            (outer + moved(0) * OCTET, moved(1) * (OCTET_BYTES / self.layout.element.bytes()));
        let from = match is_k_major {
            true => self.place_of([outer, first], [row, depth]),
            false => self.place_of([first + depth, outer], [row, k.value(0)]),
        };
        let key @ (from, transpose) = (from.address(), !is_k_major);
        if let Some(&(_, known)) = loaded.iter().find(|(other, _)| *other == key) {
            return known;
        }
        let dest = k.vars("fragment", Type::I32, matrices.len() as u32);
        k.push(Op::LoadMatrix { dest, from, transpose });
        if self.layout.element == DataType::Tf32 {
            dest.iter().for_each(|var| {
                k.set(var, k.value(var).unary(Unary::Bitcast).unary(Unary::RoundTf32))
            });
        }
        loaded.push((key, dest));
        dest
    }
}
