//! Messages over time, a row for each pair of ranks.

use std::collections::BTreeMap;

use svg::Node as _;

use super::{COLOURS, figure, label, page, rectangle, tooltip};
use crate::cost::Message;

const LEFT: f64 = 84.0;
const TOP: f64 = 54.0;
const WIDTH: f64 = 760.0;
const ROW: f64 = 14.0;
const MOST_ROWS: usize = 256;

/// A bar for each message, coloured by its label. Of a large world, the first receivers are shown.
pub fn messages(title: &str, messages: &[Message]) -> String {
    let mut rows = BTreeMap::<_, Vec<&Message>>::new();
    let mut is_partial = false;
    for message in messages {
        let pair = (message.dst, message.src);
        if rows.len() < MOST_ROWS || rows.last_key_value().is_some_and(|(last, _)| pair <= *last) {
            rows.entry(pair).or_default().push(message);
            is_partial |= rows.len() > MOST_ROWS && rows.pop_last().is_some();
        } else {
            is_partial = true;
        }
    }
    let finish_us = messages.iter().map(|message| message.end_us).fold(0.0, f64::max);
    let x_of = |time_us: f64| LEFT + time_us / finish_us.max(f64::MIN_POSITIVE) * WIDTH;
    let height = ROW * rows.len() as f64;

    let part = if is_partial { format!("; the first {MOST_ROWS} pairs") } else { String::new() };
    let title = format!("{title}: {} messages in {} µs{part}", messages.len(), figure(finish_us));
    let mut picture = page(LEFT + WIDTH + 40.0, TOP + height + 14.0);
    picture.append(label([LEFT, 20.0], "start", &title).set("font-size", 13));
    picture.append(label([LEFT - 20.0, TOP - 10.0], "end", "µs"));
    for time_us in ticks(finish_us) {
        picture
            .append(rectangle([x_of(time_us), TOP - 6.0], [0.5, height + 6.0]).set("fill", "#ccc"));
        picture.append(label([x_of(time_us), TOP - 10.0], "middle", &figure(time_us).to_string()));
    }
    for (row, ((dst, src), bars)) in (0u32..).zip(rows) {
        let y = TOP + ROW * f64::from(row);
        picture.append(label([LEFT - 8.0, y + 10.0], "end", &format!("{src} → {dst}")));
        let mut drawn_to = f64::MIN;
        for &Message { label: number, start_us, end_us, .. } in bars {
            // Bars too thin to see share a pixel.
            if (x_of(end_us) - drawn_to).abs() < 2.0 {
                continue;
            }
            let (x, width) = (x_of(start_us), (x_of(end_us) - x_of(start_us)).max(2.5));
            drawn_to = x_of(end_us);
            let bar = rectangle([x, y + 1.0], [width - 0.5, ROW - 2.0]);
            let about = format!("{number}: {} to {} µs", figure(start_us), figure(end_us));
            picture.append(
                bar.set("fill", COLOURS[number as usize % COLOURS.len()]).add(tooltip(&about)),
            );
            if width > 26.0 {
                picture.append(
                    label([x + width / 2.0, y + 10.5], "middle", &number.to_string())
                        .set("font-size", 9),
                );
            }
        }
    }
    picture.to_string()
}

/// Round times from 0 to `end`.
fn ticks(end: f64) -> impl Iterator<Item = f64> {
    let power = 10f64.powf((end / 10.0).log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0].map(|m| m * power).into_iter().find(|step| end / step <= 10.0);
    (0..=10)
        .filter_map(move |tick| step.map(|step| f64::from(tick) * step))
        .filter(move |&t| t <= end)
}
