use ccl_topo::{
    Error, Rank,
    network::{Link, Network, Node, Speed, Validation},
};

use crate::support::{UNIT, built_in, cabled};

fn way(network: &Network, src: u32, dst: u32) -> Vec<u32> {
    let route = network.route(Rank(src), Rank(dst)).unwrap();
    route.iter().map(|id| network.links()[id.0 as usize].dst.0).collect()
}

#[test]
fn validation_finds_one_way_links_and_unreachable_ranks() {
    assert_eq!(built_in("torus:3x2", 6).validate(), Validation::default());
    let links =
        [(0, 1), (1, 0), (1, 2)].map(|(a, b)| Link { src: Node(a), dst: Node(b), speed: UNIT });
    let found = Network::new(4, vec![], links.to_vec()).unwrap().validate();
    assert_eq!(
        found,
        Validation { one_way: vec![(Node(1), Node(2))], unreachable: vec![Rank(2), Rank(3)] }
    );
}

#[test]
fn routes_prefer_switches_to_ranks_and_go_round_failures() {
    let network = cabled(3, [(0, 1, 1.0), (1, 2, 1.0), (0, 3, 1.0), (3, 4, 1.0), (4, 2, 1.0)]);
    assert_eq!(way(&network, 0, 2), [3, 4, 2]);
    let damaged = network.without(&[(Node(4), Node(3))]).unwrap();
    assert_eq!(way(&damaged, 0, 2), [1, 2]);
    let split = damaged.without(&[(Node(1), Node(2))]).unwrap();
    assert_eq!(
        split.route(Rank(0), Rank(2)),
        Err(Error::Unreachable { src: Rank(0), dst: Rank(2) })
    );
    assert!(network.without(&[(Node(0), Node(99))]).is_err());
}

#[test]
fn equal_spines_share_the_load() {
    let leaves = [(0, 4), (1, 4), (2, 5), (3, 5), (4, 6), (4, 7), (5, 6), (5, 7)];
    let network = cabled(4, leaves.map(|(a, b)| (a, b, 1.0)));
    assert_ne!(way(&network, 0, 2)[1], way(&network, 1, 3)[1]);
}

#[test]
fn parallel_links_add_up_and_senseless_ones_are_refused() {
    assert_eq!(cabled(2, [(0, 1, 1.0), (0, 1, 2.0)]).links()[0].speed.gbytes_per_s, 3.0);
    for gbytes_per_s in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        let link = Link { src: Node(0), dst: Node(1), speed: Speed { gbytes_per_s, ..UNIT } };
        assert!(matches!(Network::new(2, vec![], vec![link]), Err(Error::BadLink { .. })));
    }
}
