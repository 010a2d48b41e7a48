//! What is asked for.

use ktile::{DataType, Program, View};

use crate::plan::Plan;

/// The most rows of the result, so that tiles can be counted in 32 bits.
const MOST_ROWS: u64 = 1 << 30;

/// `softmax(scale * q @ k.T) @ v` for each head, as PyTorch's `scaled_dot_product_attention` with
/// `enable_gqa`. Each tensor's axes are batch, head, position and head size.
///
/// Any strides will do, 0 too for an input. A tensor that TMA cannot address costs a dense copy.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// `Bf16` or `F16`.
    pub element: DataType,
    /// The queries.
    pub q: View,
    /// The keys. Their heads divide those of the queries.
    pub k: View,
    /// The values, in the shape of the keys.
    pub v: View,
    /// The result, in the shape of the queries.
    pub out: View,
    /// If it is wanted, the logarithm of each row's sum of exponentials: `f32` by batch, head and query.
    pub log_sum_exp: Option<View>,
    /// Whether query `i` sees only the keys up to `i`.
    pub is_causal: bool,
    /// Any finite number. The default is one over the square root of the head size.
    pub scale: Option<f32>,
}

/// Why attention cannot be computed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The problem is not one that the kernel solves.
    #[error("{0}")]
    Problem(String),
    /// A tensor's memory ends before its last element.
    #[error("`{name}` needs {needed} bytes, but has {given}")]
    Memory {
        /// The tensor.
        name: &'static str,
        /// What its shape and strides span.
        needed: u64,
        /// What it has.
        given: u64,
    },
    /// A tensor must be copied, and is too large for that.
    #[error(
        "`{name}` needs a dense copy of {bytes} bytes, past the limit of 16 GiB: give it contiguous rows at multiples of 16 bytes, and use a positive scale"
    )]
    CopyTooLarge {
        /// The tensor.
        name: &'static str,
        /// The copy's size.
        bytes: u64,
    },
    /// The pointers are not those that the launch was prepared for.
    #[error(transparent)]
    Addresses(#[from] ktile::cuda::AddressError),
    /// The host lacks the memory to simulate a copy.
    #[error("{0} bytes of host memory cannot be had")]
    HostMemory(u64),
    /// A result's elements overlap, or the simulator or the driver failed.
    #[error(transparent)]
    Kernel(#[from] ktile::Error),
}

impl From<ktile::cuda::Error> for Error {
    fn from(error: ktile::cuda::Error) -> Self {
        Self::Kernel(error.into())
    }
}

impl Problem {
    /// Of the tensors, in their order.
    pub(crate) const NAMES: [&str; 5] = ["q", "k", "v", "out", "log_sum_exp"];

    /// Dense tensors of these shapes, with no mask and no log-sum-exp.
    pub fn new(element: DataType, queries: [u64; 4], keys: [u64; 4]) -> Self {
        let (q, k) = (View::dense(queries), View::dense(keys));
        Self {
            element,
            out: q.clone(),
            q,
            v: k.clone(),
            k,
            log_sum_exp: None,
            is_causal: false,
            scale: None,
        }
    }

    /// The kernels that solve it at aligned addresses, in the order of their launches.
    pub fn programs(&self) -> Result<Vec<Program>, Error> {
        Plan::new(self, &[])?.steps.iter().map(|step| Ok(step.kernel.build()?)).collect()
    }

    pub(crate) fn scale(&self) -> f32 {
        self.scale.unwrap_or_else(|| (self.q.shape[3] as f32).sqrt().recip())
    }

    /// q, k, v, the result and perhaps the log-sum-exp, each with its name and the bytes of an element.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (&'static str, &View, u32)> {
        let views = [&self.q, &self.k, &self.v, &self.out].map(|view| (view, self.element.bytes()));
        let views = views.into_iter().chain(self.log_sum_exp.iter().map(|view| (view, 4)));
        Self::NAMES.into_iter().zip(views).map(|(name, (view, bytes))| (name, view, bytes))
    }

    /// Checks that each tensor has an address, at a multiple of its element's size.
    pub(crate) fn check_addresses(&self, addresses: &[u64]) -> Result<(), Error> {
        let (expected, given) = (self.tensors().count(), addresses.len());
        if given != expected {
            return Err(ktile::Error::Count { what: "addresses", expected, given }.into());
        }
        self.tensors().zip(addresses).try_for_each(|((name, _, bytes), address)| {
            address.is_multiple_of(bytes.into()).then_some(()).ok_or_else(|| {
                Error::Problem(format!(
                    "the address of `{name}` is not a multiple of its element's size"
                ))
            })
        })
    }

    /// Checks the size of each tensor's memory, in their order.
    pub(crate) fn check_memories(&self, sizes: &[u64]) -> Result<(), Error> {
        if sizes.len() != self.tensors().count() {
            return Err(Error::Problem(
                "the log-sum-exp needs both a view and memory, or neither".into(),
            ));
        }
        self.tensors().zip(sizes).try_for_each(|((name, view, bytes), &given)| {
            let needed = view.span().map_or(u64::MAX, |span| span.saturating_mul(bytes.into()));
            if given < needed { Err(Error::Memory { name, needed, given }) } else { Ok(()) }
        })
    }

    /// Checks the shapes, the type and the scale.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let refuse = |cause: String| Err(Error::Problem(cause));
        let (Ok([batch, heads, queries, size]), Ok([_, kv_heads, keys, _])) =
            (<[u64; 4]>::try_from(&self.q.shape[..]), <[u64; 4]>::try_from(&self.k.shape[..]))
        else {
            return refuse(
                "`q` and `k` must have 4 axes: batch, head, position and head size".into(),
            );
        };
        let (of_keys, of_queries) = ([batch, kv_heads, keys, size], [batch, heads, queries, size]);
        let shapes = [&of_queries[..], &of_keys, &of_keys, &of_queries, &of_queries[..3]];
        if let Some(((name, view, _), wanted)) =
            self.tensors().zip(shapes).find(|((_, view, _), wanted)| {
                view.shape != *wanted || view.strides.len() != wanted.len()
            })
        {
            return refuse(format!(
                "`{name}` has the shape {:?}, but must have {wanted:?} and a stride for each axis",
                view.shape
            ));
        }
        let scale = self.scale();
        let rows = [batch, heads, queries].into_iter().fold(1, u64::saturating_mul);
        if !matches!(self.element, DataType::Bf16 | DataType::F16) {
            refuse(format!("attention takes bf16 or f16, not {}", self.element))
        } else if !matches!(size, 64 | 128) {
            refuse(format!("the head size must be 64 or 128, not {size}"))
        } else if !heads.is_multiple_of(kv_heads) {
            refuse(format!("{kv_heads} heads of keys do not divide {heads} heads of queries"))
        } else if !(2.0 * scale).is_finite() {
            refuse(format!("the scale must be between -1.7e38 and 1.7e38, not {scale:e}"))
        } else if rows > MOST_ROWS {
            refuse(format!("the result has {rows} rows, but may have {MOST_ROWS}"))
        } else {
            Ok(())
        }
    }
}
