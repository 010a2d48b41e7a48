use scratch::{Buffer, Gap, MAX_BYTES, picture};

#[test]
fn each_piece_is_a_rectangle_with_an_escaped_name() {
    let buffers = [Buffer::new(0..4, 2).with_gap(Gap::new(1..3)), Buffer::new(1..3, 1)];
    let svg = picture(&buffers, &[0, 1], |index| ["a", "</svg>&\u{1}"][index]);
    let drawn = svg.lines().filter(|line| line.starts_with("<rect") || line.starts_with("<title"));
    insta::assert_snapshot!(drawn.collect::<Vec<_>>().join("\n"), @r##"
    <rect fill="white" height="630" width="1120"/>
    <rect fill="#a6cee3" height="540" stroke="#555" stroke-width="0.5" width="250" x="0" y="0">
    <title>a: 2 bytes at 0, live 0..4</title>
    <rect fill="#a6cee3" height="540" stroke="#555" stroke-width="0.5" width="250" x="750" y="0">
    <title>a: 2 bytes at 0, live 0..4</title>
    <rect fill="#b2df8a" height="270" stroke="#555" stroke-width="0.5" width="500" x="250" y="0">
    <title>&lt;/svg&gt;&amp;�: 1 bytes at 1, live 1..3</title>
    "##);
}

#[test]
fn a_huge_plan_makes_a_picture_of_bounded_size() {
    let buffers: Vec<_> = (0..100_000).map(|at| Buffer::new(at..at + 1, 1)).collect();
    let svg = picture(&buffers, &vec![0; buffers.len()], |_| "x");
    assert!(svg.len() < 2_000_000 && svg.contains("<path"), "{}", svg.len());
}

#[test]
fn extreme_plans_have_finite_coordinates() {
    let extreme = [Buffer::new(i64::MIN..i64::MAX, MAX_BYTES)];
    for svg in [picture(&[], &[], |_| ""), picture(&extreme, &[u64::MAX], |_| "")] {
        assert!(svg.ends_with("</svg>") && !svg.contains("NaN") && !svg.contains("inf"), "{svg}");
    }
}
