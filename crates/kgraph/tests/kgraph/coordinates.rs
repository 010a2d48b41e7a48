//! Transforms, forward and reverse, against plain arithmetic.

use kgraph::{
    Builder, Target, Type, Value,
    coordinates::{
        Affine, Argument, Connection, CoordinateError, DimensionKind::*, Flow, Piecewise, Transform,
    },
    signature::Usage,
};

fn builder() -> Builder {
    Builder::new("test", Target::SM_80, 32)
}

fn literal(index: Result<Value<'_>, CoordinateError>) -> Result<i64, CoordinateError> {
    index.map(|value| value.as_int().unwrap())
}

#[test]
fn flatten_and_tile_are_inverses_and_the_first_index_is_not_wrapped() {
    for (x, expected) in [(0, [0, 0, 0]), (23, [1, 1, 3]), (104, [6, 2, 4])] {
        let b = builder();
        let [flat, again] = [(); 2].map(|()| b.dimension(Linear, 30));
        let parts = [2, 3, 5].map(|size| b.dimension(Adhoc, size));
        b.transform(&[flat], Transform::Tile, &parts).unwrap();
        b.transform(&parts, Transform::Flatten, &[again]).unwrap();
        b.set_coordinate(flat, x, || {
            assert_eq!(parts.map(|part| literal(b.forward(part)).unwrap()), expected);
            assert_eq!(literal(b.forward(again)), Ok(x.into()));
        });
        assert_eq!(literal(b.forward(again)), Err(CoordinateError::Unbound(flat)));
        b.bind(again, x);
        assert_eq!(parts.map(|part| literal(b.reverse(part)).unwrap()), expected);
        assert_eq!(literal(b.reverse(flat)), Ok(x.into()));
    }
}

#[test]
fn split_goes_only_in_reverse_and_join_only_forward() {
    let b = builder();
    let buffer = b.global("x", Usage::Input, 4);
    let tensor = b.tensor(buffer, [(8, 400), (9, 4)].map(|(n, s)| (b.value(n), b.value(s))));
    let place = tensor.at([b.value(2), b.value(3)]);
    assert_eq!(b.value(place.address().offset).as_int(), Some(812));
    let joined = b.dimension(Linear, 3200);
    let join = b.transform(&tensor.axes, Transform::Join, &[joined]).unwrap();
    assert_eq!(literal(b.forward(joined)), Ok(812));

    place.load(Type::F32);
    let (bytes, axis) = (tensor.bytes, tensor.axes[0]);
    let mut graph = b.finish();
    let (load, _) = graph.control.nodes().last().unwrap();
    let mappings: Vec<_> = graph.mapper.connections(load).collect();
    assert_eq!(mappings, [(Connection::Argument(Argument::Lhs), bytes)]);
    let nothing_bound = kgraph::coordinates::Transformer::default();
    assert_eq!(nothing_bound.reverse(&mut graph, axis), Err(CoordinateError::NoInverse(join)));
    assert!(matches!(nothing_bound.forward(&mut graph, axis), Err(CoordinateError::NoInverse(_))));
}

#[test]
fn sunder_adds_the_sizes_of_earlier_parts() {
    let b = builder();
    let [whole, first, second, selector] = [30, 10, 20, 2].map(|size| b.dimension(Linear, size));
    let edge = b.transform(&[whole], Transform::Sunder, &[first, second, selector]).unwrap();
    b.bind(second, 7);
    b.bind(selector, 1);
    assert_eq!(literal(b.reverse(whole)), Ok(17));
    b.bind(selector, 0);
    assert_eq!(literal(b.reverse(whole)), Err(CoordinateError::Unbound(first)));
    b.bind(selector, b.lane());
    assert_eq!(literal(b.reverse(whole)), Err(CoordinateError::Selector(edge)));
}

#[test]
fn a_piecewise_join_picks_its_form() {
    let b = builder();
    let [i, j, joined] = [4, 4, 99].map(|size| b.dimension(Adhoc, size));
    let indices = b.vars("index", Type::I32, 2);
    let form = |offset: i32, strides: [i32; 2]| Affine {
        offset: b.value(offset).id(),
        strides: strides.map(|stride| b.value(stride).id()).into(),
    };
    let condition = b.value(indices.at(0)).lt(indices.at(1)).id();
    let pieces =
        Piecewise { indices, condition, then: form(1, [10, 2]), otherwise: form(50, [1, 3]) };
    b.transform(&[i, j], Transform::PiecewiseAffineJoin(pieces.into()), &[joined]).unwrap();
    for (x, y, expected) in [(1, 2, 15), (3, 2, 59)] {
        b.bind(i, x);
        b.bind(j, y);
        assert_eq!(literal(b.forward(joined)), Ok(expected));
    }
}

#[test]
fn long_paths_cycles_and_data_flow() {
    let b = builder();
    let chain: Vec<_> = (0..50_000).map(|_| b.dimension(Adhoc, 9)).collect();
    let identities = [Transform::PassThrough, Transform::Inherit, Transform::MakeOutput];
    for (pair, identity) in chain.windows(2).zip(identities.iter().cycle()) {
        b.transform(&pair[..1], identity.clone(), &pair[1..]).unwrap();
    }
    let (first, last, other) = (chain[0], chain[49_999], b.dimension(Adhoc, 9));
    b.transform(&[last], Transform::PassThrough, &[first]).unwrap();
    b.transform(&[last], Transform::Flow(Flow::Alias), &[other]).unwrap();
    assert!(matches!(b.forward(last), Err(CoordinateError::Unbound(_))));
    b.bind(first, 5);
    assert_eq!(literal(b.forward(last)), Ok(5));
    assert_eq!(literal(b.forward(other)), Err(CoordinateError::Unbound(other)));
    let forget = b.transform(&[first], Transform::Forget, &[other]).unwrap();
    assert_eq!(literal(b.forward(other)), Err(CoordinateError::NoInverse(forget)));
    let arity = CoordinateError::Arity { inputs: 1, outputs: 2 };
    assert_eq!(b.transform(&[first], Transform::Flatten, &[last, other]), Err(arity));
}
