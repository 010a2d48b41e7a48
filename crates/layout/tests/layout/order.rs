use layout::{
    Layout::{self, Auto, Col, Row},
    Operand, TileLayout, layout,
};

#[test]
fn names_print_and_parse() {
    const NAMES: [&str; 3] = [Row.name(), Col.name(), Auto.name()];
    assert_eq!(NAMES, ["Row", "Col", "Auto"]);
    for (text, order) in [
        (" ROW ", Row),
        ("row-major", Row),
        ("ColumnMajor", Col),
        ("col_major", Col),
        ("auto", Auto),
    ] {
        assert_eq!(text.parse(), Ok(order));
    }
    assert!("rows".parse::<Layout>().is_err() && "".parse::<Layout>().is_err());
}

#[test]
fn only_row_and_col_are_valid_and_only_for_matrices() {
    for rank in 0..8 {
        let valid = [Row, Col, Auto].map(|order| order.is_valid_for_rank(rank));
        assert_eq!(valid, [rank == 2, rank == 2, false]);
    }
}

#[test]
fn strides_and_leading_dimensions() {
    const STRIDES: [Option<[i64; 2]>; 3] =
        [Row.strides(3, 5), Col.strides(3, 5), Auto.strides(3, 5)];
    assert_eq!(STRIDES, [Some([5, 1]), Some([1, 3]), None]);
    const LEADING: [Option<i64>; 3] = [
        Row.leading_dim_stride([40, 1]),
        Col.leading_dim_stride([1, 24]),
        Auto.leading_dim_stride([1, 1]),
    ];
    assert_eq!(LEADING, [Some(40), Some(24), None]);
    assert_eq!([Row, Col, Auto].map(Layout::transposed), [Col, Row, Auto]);
}

#[test]
fn auto_resolves_by_role() {
    let roles = [Operand::A, Operand::B, Operand::C, Operand::D];
    assert_eq!(roles.map(|role| Auto.resolve(role)), [Row, Col, Row, Row]);
    assert_eq!(roles.map(|role| Col.resolve(role)), [Col; 4]);
}

#[test]
fn strides_give_the_order() {
    for (shape, strides, order) in [
        ([4, 6], [8, 1], Some(Row)),
        ([4, 6], [1, 4], Some(Col)),
        ([4, 1], [1, 4], Some(Col)),
        ([1, 6], [6, 1], Some(Row)),
        ([4, 1], [9, 77], Some(Row)),
        ([4, 6], [5, 1], None),
        ([4, 6], [12, 2], None),
        ([4, 6], [0, 1], None),
    ] {
        assert_eq!(Layout::from_strides(shape, strides), order, "{shape:?} {strides:?}");
    }
    assert_eq!(layout!("((2,2),6):((1,2),4)").order(), Some(Col));
    assert_eq!(layout!("(4,6,2):(1,4,24)").order(), None);
}

#[test]
fn tensors_have_any_rank() {
    assert_eq!(Col.packed(&[2, 3, 4, 5]), Ok(layout!("(2,3,4,5):(1,2,6,24)")));
    assert_eq!(Row.packed(&[]), Ok(layout!("1:0")));
    assert!(Auto.packed(&[2, 2]).is_err() && Row.packed(&[1; 33]).is_err());
    assert!(TileLayout::strided(&[2, 3], &[1]).is_err());
}
