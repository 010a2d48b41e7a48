use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::ops::Range;

use svg::{
    Document, Node,
    node::element::{Group, Path, Rectangle, Text},
};

use super::{PALETTE, Picture};

const MAX_SIDE: i64 = 512;
const MAX_LABELS: i64 = 1 << 14;
/// The width of a character of the 11-pixel font, rounded up.
const CHARACTER: i64 = 7;
const LINE: i64 = 18;

impl Picture {
    /// An SVG document of up to 512 rows and columns. Past 16,384 cells it has colours only.
    pub fn svg(&self) -> String {
        let shown @ [rows, cols] = &self.clipped([MAX_SIDE; 2]);
        let counts = [rows.end - rows.start, cols.end - cols.start];
        let cells = || rows.clone().flat_map(|row| cols.clone().map(move |col| (row, col)));
        let labelled = counts[0] * counts[1] <= MAX_LABELS;
        let labels: Vec<String> =
            cells().take_while(|_| labelled).map(|(row, col)| self.label(row, col)).collect();
        let cell = match labels.iter().map(String::len).max() {
            Some(longest) => [(longest as i64 * CHARACTER + 4).max(LINE), LINE],
            None => [2 * MAX_SIDE / counts[0].max(counts[1]); 2],
        };
        let origin = [text_width(&rows.end.to_string()) + 10, 2 * LINE + 6];
        let grid = Grid { rows: rows.clone(), cols: cols.clone(), origin, cell };

        let heading = match self.caption(shown) {
            Some(caption) => format!("{} ({caption})", self.title),
            None => self.title.clone(),
        };
        let width = grid.x(cols.end).max(text_width(&heading)) + 10;
        let height = grid.y(rows.end) + 10;
        let mut document = Document::new()
            .set("viewBox", (0, 0, width, height))
            .set("width", width)
            .set("height", height)
            .set("font-family", "monospace")
            .set("font-size", 11)
            .add(Rectangle::new().set("width", width).set("height", height).set("fill", "white"))
            .add(text(heading, 4, LINE - 4).set("font-weight", "bold"))
            .add(self.fills(&grid))
            .add(grid.axes());
        if labelled {
            let mut group = Group::new().set("text-anchor", "middle");
            for ((row, col), label) in cells().zip(labels) {
                group.append(text(label, grid.x(col) + cell[0] / 2, grid.y(row) + LINE - 5));
            }
            document = document.add(grid.lines()).add(group);
        }
        document.to_string() + "\n"
    }

    /// One path for each colour, with a rectangle for each run of cells in a row.
    fn fills(&self, grid: &Grid) -> Group {
        let mut outlines = [const { String::new() }; PALETTE.len()];
        for row in grid.rows.clone() {
            let colours: Vec<_> = grid.cols.clone().map(|col| self.colour(row, col)).collect();
            let (mut x, y, height) = (grid.origin[0], grid.y(row), grid.cell[1]);
            for run in colours.chunk_by(Option::eq) {
                let width = run.len() as i64 * grid.cell[0];
                if let Some(colour) = run[0] {
                    outlines[colour] += &format!("M{x} {y}h{width}v{height}H{x}z");
                }
                x += width;
            }
        }
        let used = outlines.into_iter().zip(PALETTE).filter(|(outline, _)| !outline.is_empty());
        used.fold(Group::new().set("shape-rendering", "crispEdges"), |group, (outline, colour)| {
            let [red, green, blue] = colour.map(|level| 55 + 40 * level);
            group.add(
                Path::new().set("d", outline).set("fill", format!("#{red:x}{green:x}{blue:x}")),
            )
        })
    }
}

/// Where the cells are, in pixels.
struct Grid {
    rows: Range<i64>,
    cols: Range<i64>,
    origin: [i64; 2],
    cell: [i64; 2],
}

impl Grid {
    fn x(&self, col: i64) -> i64 {
        self.origin[0] + (col - self.cols.start) * self.cell[0]
    }

    fn y(&self, row: i64) -> i64 {
        self.origin[1] + (row - self.rows.start) * self.cell[1]
    }

    /// Row and column numbers, as many as have room.
    fn axes(&self) -> Group {
        let every =
            |room: i64, cell: i64| (((room + cell - 1) / cell) as usize).next_power_of_two();
        let mut group = Group::new().set("fill", "#666").set("text-anchor", "middle");
        let number_width = text_width(&(self.cols.end - 1).to_string()) + 4;
        for col in self.cols.clone().step_by(every(number_width, self.cell[0])) {
            group.append(text(col.to_string(), self.x(col) + self.cell[0] / 2, self.origin[1] - 5));
        }
        for row in self.rows.clone().step_by(every(LINE, self.cell[1])) {
            group.append(text(
                row.to_string(),
                self.origin[0] / 2,
                self.y(row) + self.cell[1] / 2 + 4,
            ));
        }
        group
    }

    fn lines(&self) -> Path {
        let ([left, top], right, bottom) =
            (self.origin, self.x(self.cols.end), self.y(self.rows.end));
        let across =
            (self.rows.start..=self.rows.end).map(|row| format!("M{left} {}H{right}", self.y(row)));
        let down =
            (self.cols.start..=self.cols.end).map(|col| format!("M{} {top}V{bottom}", self.x(col)));
        Path::new().set("d", across.chain(down).collect::<String>()).set("stroke", "white")
    }
}

fn text(content: String, x: i64, y: i64) -> Text {
    Text::new(content).set("x", x).set("y", y)
}

fn text_width(text: &str) -> i64 {
    text.chars().count() as i64 * CHARACTER
}
