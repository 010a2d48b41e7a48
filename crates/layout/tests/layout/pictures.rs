use layout::{SwizzledLayout, picture::Picture};

fn parse(text: &str) -> SwizzledLayout {
    text.parse().unwrap()
}

#[test]
fn owners_show_copies_and_holes() {
    let picture = Picture::thread_values(&parse("((2,2),2):((1,0),4)"), [2, 3]).unwrap();
    insta::assert_snapshot!(picture.plain_text(80));
    assert!(Picture::thread_values(&parse("(4,4):(1,4)"), [2, 3]).is_err());
    assert!(Picture::thread_values(&parse("(4,4):(1,4)"), [1 << 20, 1 << 20]).is_err());
}

#[test]
fn a_small_svg() {
    insta::assert_snapshot!(Picture::offsets(&parse("Sw<1,0,3> o (2,2):(8,1)")).svg());
}

#[test]
fn a_huge_tile_is_drawn_in_part() {
    let picture = Picture::offsets(&parse("(1000000,1000000):(1000000,1)"));
    let svg = picture.svg();
    assert!(svg.contains("rows 0..512 of 1000000") && svg.len() < 1 << 22);
    assert!(picture.coloured_text(40).contains('▀'));
    insta::assert_snapshot!(
        picture.clone().window(5..7, 999_998..i64::MAX).unwrap().plain_text(40)
    );
    assert!(picture.plain_text(40).lines().skip(1).take(100).all(|line| line.len() <= 40));
    assert!(picture.window(0..1, 1_000_000..1_000_001).is_err());
}

#[test]
fn a_title_stays_text() {
    let picture = Picture::offsets(&parse("2:1")).titled("</text><script>&\x1b[2J");
    assert!(picture.svg().contains("&lt;/text&gt;&lt;script&gt;&amp; [2J"));
    assert!(!picture.plain_text(80).contains('\x1b'));
}
