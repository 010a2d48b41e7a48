//! Problems from CSV.

use core_types::{
    DataType,
    table::{Column, Row, Table, TableError},
};
use layout::Layout;

use super::{ListError, Listed, name_from_sizes};
use crate::Problem;

struct Columns {
    size: [Column; 3],
    name: Option<Column>,
    group: Option<Column>,
    batch: Option<Column>,
    layouts: [Option<Column>; 3],
    transposes: [Option<Column>; 2],
    leading: [Option<Column>; 3],
    dtype: Option<Column>,
    out_dtype: Option<Column>,
    expr: Option<Column>,
}

pub(super) fn read(text: &str) -> Result<Vec<Listed>, ListError> {
    let mut table = Table::open(text, &[&["m"], &["n"], &["k"]])?;
    let optional = |name: &str| table.optional(&[name]);
    let columns = Columns {
        size: [table.required(&["m"])?, table.required(&["n"])?, table.required(&["k"])?],
        name: optional("name")?,
        group: optional("group")?,
        batch: table.optional(&["batch", "batch_count"])?,
        layouts: [optional("a_layout")?, optional("b_layout")?, optional("d_layout")?],
        transposes: [
            table.optional(&["transA", "transposeA"])?,
            table.optional(&["transB", "transposeB"])?,
        ],
        leading: [optional("lda")?, optional("ldb")?, optional("ldd")?],
        dtype: optional("dtype")?,
        out_dtype: optional("out_dtype")?,
        expr: table.optional(&["expr", "expression"])?,
    };
    let mut list = Vec::new();
    while let Some(row) = table.next_row()? {
        list.push(columns.listed(row)?);
    }
    Ok(list)
}

impl Columns {
    fn listed(&self, row: Row<'_>) -> Result<Listed, ListError> {
        let number =
            |column| row.filled(column).map(|column| row.integer::<u64>(column)).transpose();
        let element =
            |column| row.filled(column).map(|column| row.parse::<DataType>(column)).transpose();
        let text = |column| row.filled(column).map(|column| row.text(column).to_owned());
        let [m, n, k] = self.size.map(|column| row.integer(column));
        let [lda, ldb, ldd] = self.leading.map(number);
        let mut builder =
            Problem::builder([m?, n?, k?], element(self.dtype)?.unwrap_or(DataType::Bf16))
                .batch(number(self.batch)?.unwrap_or(1))
                .layouts(self.layouts(row)?)
                .leading_dimensions([lda?, ldb?, ldd?]);
        if let Some(output) = element(self.out_dtype)? {
            builder = builder.output(output);
        }
        if let Some(column) = row.filled(self.expr) {
            builder = builder.expression(row.parse(column)?);
        }
        let problem = builder.build().map_err(|error| ListError::Problem(row.line(), error))?;
        Ok(Listed {
            name: text(self.name).unwrap_or_else(|| name_from_sizes(&problem)),
            group: text(self.group),
            line: row.line(),
            problem,
        })
    }

    /// With a transpose given, all is column-major as in BLAS, unless a layout says otherwise.
    fn layouts(&self, row: Row<'_>) -> Result<[Layout; 3], TableError> {
        let transposes = self.transposes.map(|column| row.filled(column));
        let mut layouts = [if transposes == [None; 2] { Layout::Auto } else { Layout::Col }; 3];
        for (index, layout) in layouts.iter_mut().enumerate() {
            let given = row
                .filled(self.layouts[index])
                .map(|column| row.parse::<Layout>(column))
                .transpose()?;
            let given = given.filter(|&given| given != Layout::Auto);
            let Some(column) = transposes.get(index).copied().flatten() else {
                *layout = given.unwrap_or(*layout);
                continue;
            };
            *layout = match row.text(column).to_ascii_lowercase().as_str() {
                "n" | "false" | "0" => Layout::Col,
                "t" | "c" | "true" | "1" => Layout::Row,
                other => {
                    return Err(row.error(column, format_args!("`{other}` is neither N nor T")));
                }
            };
            if let Some(given) = given.filter(|given| given != layout) {
                return Err(row.error(
                    column,
                    format_args!("it means {layout}, but the layout column says {given}"),
                ));
            }
        }
        Ok(layouts)
    }
}
