//! The columns of a table that make a product quantised or grouped.

use predicate_lib::log::{Call, Quantisation};

use super::{Unusable, call::element};
use crate::{Axis, Code, DataType, Format, Problem, command::GROUPS, verify::LayerShape};

const INT4: Format = Format::Prepacked(Code::Int4);

/// What a word in the `kind` column stands for.
pub(super) struct Kind {
    pub(super) expression: String,
    /// The type of A and of B, unless the row gives one of 8 bits.
    bytes: [Option<DataType>; 2],
}

impl Kind {
    /// `None` if the row has no kind, or only a remark there.
    pub(super) fn of(call: &Call) -> Result<Option<Self>, Unusable> {
        let Some(word) = call.quantisation.as_ref().and_then(|it| it.kind.as_ref()) else {
            return Ok(None);
        };
        let lower = word.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let (is_grouped, name) =
            lower.strip_prefix("grouped").map_or((false, &*lower), |it| (true, it));
        let (int8, plain) = (Some(DataType::I8), [None; 2]);
        let (left, right, bytes) = match name {
            "" if is_grouped => ("a", "b", plain),
            "blockfp8" | "scaled" => ("scaled(a, sa)", "scaled(b, sb)", plain),
            "int8" | "w8a8" => ("a", "b * sa[m] * sb[n]", [int8; 2]),
            "w8a16" => ("a", "b * sb[n]", [None, int8]),
            "w4a16" => ("a", "prepacked_int4(q, s, h)", plain),
            "gptq" => ("a", "gptq(q, z, s)", plain),
            "awq" => ("a", "awq(q, z, s)", plain),
            "mxfp4" => ("a", "mxfp4(q, s).T", plain),
            "moe" if !is_grouped => {
                return Err(Unusable::Unsupported(
                    "outside `run`, `bench` and `tune`, a whole expert layer".into(),
                ));
            }
            _ if is_grouped || name == "attention" => {
                let word = word.escape_debug();
                return Err(Unusable::Unsupported(format!("in a list, the kind `{word}`")));
            }
            _ => {
                log::warn!("the kind `{}` is not known, and not used", word.escape_debug());
                return Ok(None);
            }
        };
        let left = if is_grouped { format!("grouped({left}, ends)") } else { left.into() };
        let expression = format!("{left} @ {right}");
        if let Some(given) = call.expression.as_deref().map(str::to_ascii_lowercase)
            && let Some(form) = forms(&expression).find(|form| forms(&given).all(|it| it != *form))
        {
            let cause = format!("it stands for `{expression}`, but `expr` has no `{form}`");
            return Err(Unusable::Field { field: "kind".into(), cause });
        }
        Ok(Some(Self { expression, bytes }))
    }

    /// The type of a side for which the row has this one.
    pub(super) fn element(&self, side: usize, listed: DataType) -> DataType {
        self.bytes[side].filter(|_| listed.bytes() > 1).unwrap_or(listed)
    }
}

/// The names that an expression calls.
fn forms(text: &str) -> impl Iterator<Item = &str> {
    let before_brackets = text.split_inclusive('(').filter_map(|it| it.strip_suffix('('));
    before_brackets
        .filter_map(|it| it.trim_end().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next())
}

/// The expert layer of a row of the kind `moe`, whose m counts tokens.
pub(super) fn layer(call: &Call) -> Result<Option<LayerShape>, Unusable> {
    let is_layer =
        |it: &&Quantisation| it.kind.as_ref().is_some_and(|it| it.eq_ignore_ascii_case("moe"));
    let Some(columns) = call.quantisation.as_deref().filter(is_layer) else { return Ok(None) };
    let refusal =
        |field: &str, cause: &str| Unusable::Field { field: field.into(), cause: cause.into() };
    let (types, is_plain) =
        ([&call.b, &call.d].map(|it| it.element), call.alpha == 1.0 && call.beta == 0.0);
    let has_epilogue =
        call.expression.is_some() || call.bias.is_some() || call.activation.is_some();
    if !is_plain
        || has_epilogue
        || call.batch != 1
        || columns.rows.is_some()
        || columns.group_size.is_some()
        || columns.blocks != [None; 2]
        || types != [call.a.element; 2]
    {
        return Err(refusal(
            "kind",
            "is `moe`, which has one type, and no batch, `rows`, blocks, groups or epilogue",
        ));
    }
    let shape = LayerShape {
        size: [call.m, call.n, call.k],
        experts: columns.experts.ok_or_else(|| refusal("experts", "is missing"))?,
        topk: columns.topk.ok_or_else(|| refusal("topk", "is missing"))?,
        element: element(call.a.element)?,
    };
    Ok(Some(shape))
}

/// Gives a problem the blocks, groups and experts of its row.
pub(super) fn set_further_sizes(problem: &mut Problem, call: &Call) -> Result<(), Unusable> {
    let none = Quantisation::default();
    let Quantisation { blocks, group_size, experts, rows, topk, .. } =
        call.quantisation.as_deref().unwrap_or(&none);
    let group_size = group_size.map(|size| if size == 0 { call.k.max(1) } else { size });
    problem.set_blocks(|format, side| match format {
        Format::Scaled => blocks[side],
        // A longer group has its scale once for each 128 rows.
        INT4 => group_size.map(|size| {
            let shares = |&group: &u64| size >= call.k || size.is_multiple_of(group);
            [1, GROUPS.into_iter().find(shares).unwrap_or(size)]
        }),
        Format::Prepacked(_) => None,
        _ => group_size.map(|size| [1, size]),
    });

    let expression = &problem.expression;
    let has = |formats: &[Format], side: Option<usize>| {
        let sides = expression.products.iter().flat_map(|it| it.operands.into_iter().enumerate());
        sides.into_iter().any(|(own, at)| {
            side.is_none_or(|side| side == own) && formats.contains(&expression.format(at))
        })
    };
    let is_grouped = expression.ends.is_some();
    for (column, is_given, is_used) in [
        ("a_block", blocks[0].is_some(), has(&[Format::Scaled], Some(0))),
        ("b_block", blocks[1].is_some(), has(&[Format::Scaled], Some(1))),
        ("group_size", group_size.is_some(), has(&[Format::Gptq, Format::Awq, INT4], None)),
        ("experts", experts.is_some(), is_grouped),
        ("rows", rows.is_some(), is_grouped),
        ("topk", topk.is_some(), false),
    ] {
        if is_given && !is_used {
            log::warn!(
                "`{column}` is not used where neither `kind` nor `expr` has a form that takes it"
            );
        }
    }
    if !is_grouped {
        return Ok(());
    }

    let refusal = |field: &str, cause| Unusable::Field { field: field.into(), cause };
    let counted = rows.as_ref().map(|rows| rows.len() as u64);
    let experts = experts.or(counted).ok_or_else(|| refusal("experts", "is missing".into()))?;
    if let Some(counted) = counted.filter(|&counted| counted != experts) {
        return Err(refusal(
            "rows",
            format!("has {counted} counts, but there are {experts} experts"),
        ));
    }
    let total = rows.iter().flatten().fold(0, |sum: u64, &count| sum.saturating_add(count));
    if total > call.m {
        return Err(refusal("rows", format!("adds up to {total}, but m is {}", call.m)));
    }
    problem.set_extent(Axis::Experts, experts);
    Ok(())
}

/// Of the rows that a usable row of a table gives its experts.
pub(super) fn ends(call: &Call, problem: &Problem) -> Option<Vec<i32>> {
    let rows = problem.expression.ends.and(call.quantisation.as_ref())?.rows.as_ref()?;
    let ends = rows.iter().scan(0, |end, &count| {
        *end += count as i32;
        Some(*end)
    });
    Some(ends.collect())
}
