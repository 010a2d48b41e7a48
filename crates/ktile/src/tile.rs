//! Tiles in registers, and arithmetic on them.

use std::ops;

use kgraph::{
    Type, Value,
    expr::{Unary, Vars},
};

use crate::{Distribution, element};

/// A value for each element of a tile, or for each of its rows or columns, which broadcast.
///
/// Floats are `F32` and integers `I32`, whatever their tensor's type. Mixed operands become floats.
/// Integers wrap, `>>` fills with zeros, and `/` and `%` take no negative operand.
///
/// Like a [`Value`] it is a formula: it reads [`Registers`] as they are where it is used.
/// [`keep`](Self::keep) evaluates it now.
#[derive(Clone)]
pub struct Tile<'k> {
    pub(crate) distribution: Distribution<'k>,
    /// Whether it varies down the rows, and along the columns.
    pub(crate) varies: [bool; 2],
    /// The thread's own, row by row.
    pub(crate) values: Vec<Value<'k>>,
}

/// A tile that can be set, as the sums of a product are.
#[derive(Clone)]
pub struct Registers<'k> {
    pub(crate) tile: Tile<'k>,
    pub(crate) vars: Vars,
}

/// What can stand in arithmetic on tiles: a tile, registers, a value or a literal.
pub trait IntoTile<'k> {
    /// It as a tile. One value is spread like `like`.
    fn into_tile(self, like: &Distribution<'k>) -> Tile<'k>;
}

impl<'k> IntoTile<'k> for Tile<'k> {
    fn into_tile(self, _: &Distribution<'k>) -> Self {
        self
    }
}

impl<'k> IntoTile<'k> for &Tile<'k> {
    fn into_tile(self, _: &Distribution<'k>) -> Tile<'k> {
        self.clone()
    }
}

impl<'k> IntoTile<'k> for &Registers<'k> {
    fn into_tile(self, _: &Distribution<'k>) -> Tile<'k> {
        self.tile.clone()
    }
}

macro_rules! scalars {
    ($($type:ty),*) => {$(
        impl<'k> IntoTile<'k> for $type {
            fn into_tile(self, like: &Distribution<'k>) -> Tile<'k> {
                like.tile([false; 2], |_| like.0.k.value(self))
            }
        }
    )*};
}
scalars!(Value<'k>, f32, i32, u32);

impl<'k> Distribution<'k> {
    /// From the value at each of the thread's rows and columns, by their indices.
    pub(crate) fn tile(
        &self,
        varies: [bool; 2],
        value: impl FnMut([usize; 2]) -> Value<'k>,
    ) -> Tile<'k> {
        let [rows, columns] =
            [0, 1].map(|axis| if varies[axis] { self.0.offsets[axis].len() } else { 1 });
        let indices = (0..rows).flat_map(|row| (0..columns).map(move |column| [row, column]));
        Tile { distribution: self.clone(), varies, values: indices.map(value).collect() }
    }

    /// A tile's values in the order of this distribution's registers.
    #[track_caller]
    pub(crate) fn in_register_order(&self, tile: impl IntoTile<'k>) -> Vec<Value<'k>> {
        let (tile, columns) = (tile.into_tile(self), self.0.offsets[1].len());
        tile.require_spread_like(self);
        self.0.order.iter().map(|index| tile.at([index / columns, index % columns])).collect()
    }

    /// The tile whose registers have these values, one for each.
    pub(crate) fn of_registers(&self, registers: &[Value<'k>]) -> Tile<'k> {
        let mut values = registers.to_vec();
        self.0.order.iter().zip(registers).for_each(|(&index, &value)| values[index] = value);
        Tile { distribution: self.clone(), varies: [true; 2], values }
    }

    /// Any function of what these tiles have at each element.
    #[track_caller]
    pub fn combine(
        &self,
        tiles: &[Tile<'k>],
        function: impl Fn(&[Value<'k>]) -> Value<'k>,
    ) -> Tile<'k> {
        for tile in tiles {
            tile.require_spread_like(self);
        }
        self.tile([true; 2], |at| {
            function(&tiles.iter().map(|tile| tile.at(at)).collect::<Vec<_>>())
        })
    }

    /// The tile that has these in its [runs of columns](Self::column_runs).
    #[track_caller]
    pub fn joined(&self, runs: &[Tile<'k>]) -> Tile<'k> {
        let columns =
            |run| Tile::distribution(run).0.offsets[1].iter().enumerate().map(move |it| (run, it));
        let columns: Vec<_> = runs.iter().flat_map(columns).collect();
        let suits = columns.iter().map(|(_, (_, offset))| *offset).eq(&self.0.offsets[1])
            && runs.iter().all(|run| run.distribution.agrees(self, 0));
        if !self.0.k.require(suits, || "the runs do not make up the tile".into()) {
            return self.row_indices();
        }
        self.tile([true; 2], |[row, column]| columns[column].0.at([row, columns[column].1.0]))
    }

    /// Each row's index in the tile.
    pub fn row_indices(&self) -> Tile<'k> {
        self.tile([true, false], |[row, _]| self.origin()[0] + self.0.offsets[0][row])
    }

    /// Each column's index in the tile.
    pub fn column_indices(&self) -> Tile<'k> {
        self.tile([false, true], |[_, column]| self.origin()[1] + self.0.offsets[1][column])
    }

    /// Whether each column's index is below a limit, which may differ from row to row. This costs one
    /// comparison with a literal for each element.
    #[track_caller]
    pub fn columns_below(&self, limit: impl IntoTile<'k>) -> Tile<'k> {
        let offsets =
            self.tile([false, true], |[_, column]| self.0.k.value(self.0.offsets[1][column]));
        offsets.lt(limit.into_tile(self) - self.origin()[1])
    }

    /// `F32` registers for each element, undefined at first.
    pub fn registers(&self, name: &str) -> Registers<'k> {
        self.declare(name, Type::F32, [true; 2])
    }

    /// `I32` registers for each element, undefined at first: the sums of a product of integers.
    pub fn integer_registers(&self, name: &str) -> Registers<'k> {
        self.declare(name, Type::I32, [true; 2])
    }

    /// `F32` registers for each row, undefined at first.
    pub fn row_registers(&self, name: &str) -> Registers<'k> {
        self.declare(name, Type::F32, [true, false])
    }

    fn declare(&self, name: &str, ty: Type, varies: [bool; 2]) -> Registers<'k> {
        let (k, mut tile) = (self.0.k, self.tile(varies, |_| self.0.k.value(0)));
        let vars = k.vars(name, ty, tile.values.len() as u32);
        for (index, var) in vars.iter().enumerate() {
            tile.values[if varies == [true; 2] { self.0.order[index] } else { index }] =
                k.value(var);
        }
        Registers { tile, vars }
    }
}

macro_rules! elementwise {
    ($($(#[$doc:meta])* $method:ident),*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self, other: impl IntoTile<'k>) -> Self {
            self.zip(other, Value::$method)
        }
    )*};
}

impl<'k> Tile<'k> {
    pub(crate) fn at(&self, [row, column]: [usize; 2]) -> Value<'k> {
        let columns = if self.varies[1] { self.distribution.0.offsets[1].len() } else { 1 };
        self.values
            [(row * usize::from(self.varies[0]) * columns + column % columns) % self.values.len()]
    }

    /// How it is spread over the threads.
    pub fn distribution(&self) -> &Distribution<'k> {
        &self.distribution
    }

    /// This thread's own values, row by row.
    pub fn values(&self) -> &[Value<'k>] {
        &self.values
    }

    /// The type of its values.
    pub fn ty(&self) -> Type {
        self.values[0].ty()
    }

    /// Any function of each element.
    pub fn map(&self, function: impl FnMut(Value<'k>) -> Value<'k>) -> Self {
        Self { values: self.values.iter().copied().map(function).collect(), ..self.clone() }
    }

    /// Any function of each pair of elements.
    #[track_caller]
    pub fn zip(
        &self,
        other: impl IntoTile<'k>,
        function: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> Self {
        Self::combine([self.clone(), other.into_tile(&self.distribution)], |[a, b]| function(a, b))
    }

    #[track_caller]
    fn combine<const N: usize>(
        tiles: [Self; N],
        function: impl Fn([Value<'k>; N]) -> Value<'k>,
    ) -> Self {
        let varies = [0, 1].map(|axis| tiles.iter().any(|tile| tile.varies[axis]));
        let widest = tiles
            .iter()
            .rev()
            .max_by_key(|tile| (tile.varies[1], tile.varies[0]))
            .unwrap_or(&tiles[0]);
        for tile in &tiles {
            tile.require_spread_like(&widest.distribution);
        }
        widest.distribution.tile(varies, |at| function(tiles.each_ref().map(|tile| tile.at(at))))
    }

    #[track_caller]
    fn require_spread_like(&self, other: &Distribution<'k>) -> bool {
        let agrees = (0..2).all(|axis| !self.varies[axis] || self.distribution.agrees(other, axis));
        other.0.k.require(agrees, || {
            format!(
                "tiles of {:?} and {:?} are not spread over the threads alike",
                self.distribution.shape(),
                other.shape()
            )
        })
    }

    elementwise! {
        /// The smaller of each pair.
        min,
        /// The larger of each pair.
        max,
        /// Where this is less.
        lt,
        /// Where this is no greater.
        le,
        /// Where they are equal.
        equals
    }

    /// `then` where this is true, else `otherwise`.
    #[track_caller]
    pub fn select(&self, then: impl IntoTile<'k>, otherwise: impl IntoTile<'k>) -> Self {
        let tiles = [
            self.clone(),
            then.into_tile(&self.distribution),
            otherwise.into_tile(&self.distribution),
        ];
        Self::combine(tiles, |[holds, then, otherwise]| holds.select(then, otherwise))
    }

    /// `self * times + plus`, rounded once.
    #[track_caller]
    pub fn fma(&self, times: impl IntoTile<'k>, plus: impl IntoTile<'k>) -> Self {
        let tiles =
            [self.clone(), times.into_tile(&self.distribution), plus.into_tile(&self.distribution)];
        Self::combine(tiles, |[a, b, c]| a.fma(b, c))
    }

    /// The same numbers in another type. Floats become integers by rounding towards zero and
    /// saturating; [`round`](Self::round) them first for the nearest.
    pub fn cast(&self, ty: Type) -> Self {
        self.map(|value| value.cast(ty))
    }

    /// The same 32 bits as the other of `I32` and `F32`.
    pub fn bitcast(&self) -> Self {
        self.map(|value| value.unary(Unary::Bitcast))
    }

    /// The whole float that is nearest to each element, with ties to even.
    pub fn round(&self) -> Self {
        self.map(|value| if value.ty() == Type::F32 { value.unary(Unary::Round) } else { value })
    }

    /// The magnitude of each element.
    pub fn abs(&self) -> Self {
        self.map(|value| value.unary(Unary::Abs))
    }

    /// These bits of each integer, as an unsigned number: `0..4` is the low one of two packed in a byte.
    #[track_caller]
    pub fn bits(&self, range: ops::Range<u32>) -> Self {
        self.bit_field(range, false)
    }

    /// These bits of each integer, as a number in two's complement.
    #[track_caller]
    pub fn signed_bits(&self, range: ops::Range<u32>) -> Self {
        self.bit_field(range, true)
    }

    #[track_caller]
    fn bit_field(&self, range: ops::Range<u32>, is_signed: bool) -> Self {
        let exists = self.ty() == Type::I32 && !range.is_empty() && range.end <= 32;
        let cause = || format!("a tile of {:?} has no bits {range:?}", self.ty());
        if !self.distribution.0.k.require(exists, cause) {
            return self.clone();
        }
        self.map(|value| element::bit_field(value, range.start, range.end - range.start, is_signed))
    }

    /// 2 to the power of each element.
    pub fn exp2(&self) -> Self {
        self.map(|value| value.unary(Unary::Exp2))
    }

    /// The logarithm to base 2 of each element.
    pub fn log2(&self) -> Self {
        self.map(|value| value.unary(Unary::Log2))
    }

    /// One over each element.
    pub fn recip(&self) -> Self {
        self.map(|value| value.unary(Unary::Recip))
    }

    /// One over the square root of each element.
    pub fn rsqrt(&self) -> Self {
        self.map(|value| value.unary(Unary::Rsqrt))
    }

    /// Evaluates it here, so that later changes to its registers do not change it.
    #[track_caller]
    pub fn keep(&self, name: &str) -> Self {
        let kept = self.distribution.declare(name, self.ty(), self.varies);
        kept.set(self);
        kept.tile
    }

    /// Its elements in a part of its distribution.
    #[track_caller]
    pub fn part(&self, part: &Distribution<'k>) -> Self {
        self.columns_from(0, part)
    }

    /// Its elements from column `first` on, as a narrower tile that is spread like `like`.
    #[track_caller]
    pub fn columns_from(&self, first: u32, like: &Distribution<'k>) -> Self {
        let (own, mut is_held) = (&self.distribution, true);
        let tile = like.tile(self.varies, |at| {
            self.at([0, 1].map(|axis| {
                let wanted = like.0.offsets[axis][at[axis]].saturating_add(first * axis as u32);
                let found = own.0.offsets[axis].binary_search(&wanted);
                is_held &= found.is_ok() || !self.varies[axis];
                found.unwrap_or(0)
            }))
        });
        is_held &= (0..2)
            .all(|axis| !self.varies[axis] || own.origin()[axis].id() == like.origin()[axis].id());
        own.0.k.require(is_held, || "the threads do not hold that part of the tile".into());
        tile
    }
}

impl<'k> Registers<'k> {
    /// The same registers as the elements of another tile, or part, of as many.
    #[track_caller]
    pub fn spread_as(&self, other: &Distribution<'k>) -> Self {
        let (k, vars) = (other.0.k, self.vars);
        match k.require(other.0.order.len() == vars.len as usize, || {
            "the tiles have other counts of registers".into()
        }) {
            true => Self { tile: other.of_registers(&k.values(vars)), vars },
            false => other.registers("misfit"),
        }
    }

    /// The registers of each of its distribution's [blocks](Distribution::blocks).
    pub fn blocks(&self) -> Vec<Self> {
        let blocks = self.distribution.blocks();
        let each = self.vars.len / blocks.len().max(1) as u32;
        let block = |(index, block)| Self {
            tile: self.part(block),
            vars: self.vars.slice(index * each, each),
        };
        (0..).zip(&blocks).map(block).collect()
    }

    /// The registers of the first columns of one [block](Self::blocks), as the sums of a narrower product.
    #[track_caller]
    pub fn narrowed(&self, columns: u32) -> Self {
        let spread = &self.distribution;
        let fits = spread.block_rows().count() == 1
            && spread.0.waves[1] == 1
            && (1..=spread.columns()).contains(&columns)
            && columns.is_multiple_of(spread.0.k.target().wave_tile()[1]);
        if !spread.0.k.require(fits, || format!("these sums have no product of {columns} columns"))
        {
            return self.clone();
        }
        let narrow = spread.narrowed(columns);
        Self { tile: self.part(&narrow), vars: self.vars.slice(0, narrow.0.order.len() as u32) }
    }

    /// Sets each element. It may depend on its own old value, but on no other of these registers'.
    #[track_caller]
    pub fn set(&self, value: impl IntoTile<'k>) {
        let Tile { distribution, varies, .. } = &self.tile;
        let (k, value) = (distribution.0.k, value.into_tile(distribution));
        let fits = (0..2).all(|axis| varies[axis] || !value.varies[axis]);
        value.require_spread_like(distribution);
        k.require(fits, || "registers for each row cannot take a value for each element".into());
        k.require(self.ty() == Type::F32 || value.ty() != Type::F32, || {
            "integer registers take floats only after a `cast`".into()
        });
        let values = distribution.tile(*varies, |at| value.at(at)).values;
        for (index, var) in self.vars.iter().enumerate() {
            k.set(
                var,
                values[if *varies == [true; 2] { distribution.0.order[index] } else { index }],
            );
        }
    }
}

impl<'k> ops::Deref for Registers<'k> {
    type Target = Tile<'k>;
    fn deref(&self) -> &Tile<'k> {
        &self.tile
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        operators!(@each $op $method: Tile<'k>, &Tile<'k>, &Registers<'k>);
    )*};
    (@each $op:ident $method:ident: $($type:ty),*) => {$(
        impl<'k, R: IntoTile<'k>> ops::$op<R> for $type {
            type Output = Tile<'k>;
            #[track_caller]
            fn $method(self, other: R) -> Tile<'k> {
                self.zip(other, ops::$op::$method)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div, Rem rem);
operators!(BitAnd bitand, BitOr bitor, BitXor bitxor, Shl shl, Shr shr);

impl ops::Neg for Tile<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(ops::Neg::neg)
    }
}

impl ops::Not for Tile<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.map(ops::Not::not)
    }
}
