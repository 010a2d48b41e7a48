//! The columns of a table for quantised and grouped operands.

use core_types::table;

use super::{
    fields::{Fault, Fields},
    keys::{Key::*, QUANTISATION},
};

/// What a row says of quantised and grouped operands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quantisation {
    /// Its `kind`, such as `blockfp8`, or a remark.
    pub kind: Option<String>,
    /// The rows of A, and the columns of B, that share a scale, each with the elements along K that do.
    pub blocks: [Option<[u64; 2]>; 2],
    /// The elements along K that share a scale and a zero point. 0 is all, which is written -1.
    pub group_size: Option<u64>,
    /// How many experts there are.
    pub experts: Option<u64>,
    /// How many of them each token of an expert layer chooses.
    pub topk: Option<u64>,
    /// The rows of each expert.
    pub rows: Option<Vec<u64>>,
}

impl Quantisation {
    pub(super) fn of(fields: &Fields) -> Result<Option<Box<Self>>, Fault> {
        if !QUANTISATION.into_iter().any(|key| fields.has(key)) {
            return Ok(None);
        }
        let block = |key| {
            let sides = |text: &str| integers(&text.replace(['x', 'X', '×'], " "))?.try_into().ok();
            fields.read(key, "two sides, such as 1x128", sides)
        };
        let group_size = |text| match table::integer::<i64>(text).ok()? {
            -1 => Some(0),
            size => size.try_into().ok().filter(|&size| size > 0),
        };
        Ok(Some(Box::new(Self {
            kind: fields.text(Kind).map(String::from),
            blocks: [block(ABlock)?, block(BBlock)?],
            group_size: fields.read(GroupSize, "a size, or -1 for all of k", group_size)?,
            experts: fields.integer(Experts)?,
            topk: fields.integer(TopK)?,
            rows: fields.read(Rows, "counts with spaces between them, and none within", counts)?,
        })))
    }
}

/// Unless they may have thousands separators, as `1,200` and `1 000` may.
fn counts(text: &str) -> Option<Vec<u64>> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let has_groups = !text.starts_with(['[', '('])
        && (text.split(',').skip(1).any(|it| digits(it) == 3)
            || text.split(' ').any(|it| it.starts_with('0') && digits(it) == 3));
    integers(text).filter(|_| !has_groups)
}

/// Also as Python prints a list or a tuple.
fn integers(text: &str) -> Option<Vec<u64>> {
    let words = text.split([' ', ',', ';', '[', ']', '(', ')']).filter(|word| !word.is_empty());
    words.map(|word| table::integer(word).ok()).collect()
}
