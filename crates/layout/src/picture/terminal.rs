use alloc::{format, string::String, vec::Vec};

use anstyle::{Ansi256Color, Color, Style};

use super::{PALETTE, Picture};

const MAX_ROWS: i64 = 128;

impl Picture {
    /// The labels that fit in lines of `width` characters, up to 128 rows of them.
    pub fn plain_text(&self, width: usize) -> String {
        self.title.clone() + "\n" + &self.labels(width, |_| Style::new()).0
    }

    /// As [`plain_text`](Self::plain_text) in colour. If not every label fits, an overview with
    /// half a character for each cell follows.
    pub fn coloured_text(&self, width: usize) -> String {
        let on_colour = |colour: Option<usize>| {
            let black = colour.map(|_| Ansi256Color(16).into());
            Style::new().fg_color(black).bg_color(colour.map(terminal_colour))
        };
        let (labels, complete) = self.labels(width, on_colour);
        self.title.clone()
            + "\n"
            + &labels
            + &if complete { String::new() } else { self.overview(width) }
    }

    /// The grid of labels, and whether it holds the whole window.
    fn labels(&self, width: usize, style: impl Fn(Option<usize>) -> Style) -> (String, bool) {
        let [rows, cols] = self.clipped([MAX_ROWS, width.clamp(2, 1 << 12) as i64 / 2]);
        let margin = format!("{}", rows.end - 1).len();
        // All columns are as wide as the widest label, so take them while they still fit.
        let (mut columns, mut pitch) = (Vec::new(), 3);
        for col in cols.clone() {
            let mut column = Vec::from([format!("{col}")]);
            column.extend(rows.clone().map(|row| self.label(row, col)));
            let wider = column.iter().map(|label| label.len() + 1).fold(pitch, usize::max);
            if !columns.is_empty() && margin + wider * (columns.len() + 1) > width {
                break;
            }
            pitch = wider;
            columns.push(column);
        }
        let shown = [rows.clone(), cols.start..cols.start + columns.len() as i64];
        let mut text = " ".repeat(margin);
        text.extend(columns.iter().map(|column| format!("{:>pitch$}", column[0])));
        for (line, row) in rows.enumerate() {
            text += &format!("\n{row:>margin$}");
            for (col, column) in cols.clone().zip(&columns) {
                let style = style(self.colour(row, col));
                text += &format!("{style}{:>pitch$}{style:#}", column[line + 1]);
            }
        }
        text.extend(self.caption(&shown).map(|caption| format!("\n{caption}")));
        (text + "\n", shown == self.window)
    }

    fn overview(&self, width: usize) -> String {
        let shown @ [rows, cols] = &self.clipped([2 * MAX_ROWS, width.clamp(1, 1 << 12) as i64]);
        let mut text = String::new();
        for row in rows.clone().step_by(2) {
            text.push('\n');
            for col in cols.clone() {
                let [upper, lower] = [row, row + 1].map(|row| {
                    rows.contains(&row)
                        .then(|| self.colour(row, col))
                        .flatten()
                        .map(terminal_colour)
                });
                let (style, block) = match upper {
                    Some(_) => (Style::new().fg_color(upper).bg_color(lower), '▀'),
                    None => (Style::new().fg_color(lower), if lower.is_some() { '▄' } else { ' ' }),
                };
                text += &format!("{style}{block}{style:#}");
            }
        }
        text.extend(self.caption(shown).map(|caption| format!("\n{caption}")));
        text + "\n"
    }
}

fn terminal_colour(colour: usize) -> Color {
    let [red, green, blue] = PALETTE[colour];
    Ansi256Color(16 + 36 * red + 6 * green + blue).into()
}
