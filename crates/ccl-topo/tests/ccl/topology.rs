use ccl_topo::{
    Rank,
    topology::{Direction::*, *},
};

/// The map as sorted `direction=rank` words.
fn words(map: Result<Neighbors, TopologyError>) -> String {
    let mut words: Vec<_> = map.unwrap().iter().map(|(to, rank)| format!("{to}={rank}")).collect();
    words.sort();
    words.join(" ")
}

fn named(name: &str, rank: u32, world: u32) -> String {
    words(resolve_topology(name).unwrap().neighbors(Rank(rank), world))
}

#[test]
fn rings_wrap() {
    assert_eq!(words(ring_1d(Rank(0), 5)), "E=1 W=4");
    assert_eq!(words(ring_1d(Rank(4), 5)), "E=0 W=3");
    assert_eq!(words(ring_1d(Rank(1), 2)), "E=0 W=0");
    assert_eq!(words(ring_1d_unidir(Rank(4), 5)), "E=0");
    assert_eq!(words(ring_1d(Rank(u32::MAX - 1), u32::MAX)), "E=0 W=4294967293");
}

#[test]
fn the_square_mesh_wraps_and_must_be_square() {
    assert_eq!(words(mesh_2d(Rank(1), 4)), "E=0 N=3 S=3 W=0");
    assert_eq!(words(mesh_2d(Rank(6), 16)), "E=7 N=2 S=10 W=5");
    assert!(matches!(mesh_2d(Rank(0), 8), Err(TopologyError::WorldSize { world: 8, .. })));
}

#[test]
fn the_binary_tree_omits_what_does_not_exist() {
    assert_eq!(words(tree_binary(Rank(0), 6)), "child_left=1 child_right=2");
    assert_eq!(words(tree_binary(Rank(1), 6)), "child_left=3 child_right=4 parent=0");
    assert_eq!(words(tree_binary(Rank(2), 6)), "child_left=5 parent=0");
    assert_eq!(words(tree_binary(Rank(5), 6)), "parent=2");
    assert!(none(Rank(2), 6).unwrap().is_empty());
}

#[test]
fn names_resolve() {
    assert_eq!(named("ring_1d", 0, 4), "E=1 W=3");
    assert_eq!(named("mesh:2x3", 3, 6), "E=4 N=0");
    assert_eq!(named("Torus:3X2x4", 0, 24), "E=1 N=4 S=4 W=3 minus_2=16 plus_2=8");
    assert_eq!(named("hypercube", 5, 8), "bit_0=4 bit_1=7 bit_2=1");
    assert_eq!(named("fully-connected", 1, 4), "peer_0=0 peer_2=2 peer_3=3");
    assert_eq!(named("hierarchy:3x2", 1, 6), "next_host=3 peer_0=0 previous_host=5");
    for name in ["star", "mesh", "mesh:4xq", "ring_1d:4", "hierarchy:2"] {
        assert_eq!(resolve_topology(name), Err(TopologyError::Unknown(name.into())));
    }
}

#[test]
fn bad_worlds_are_errors() {
    for map in [ring_1d, ring_1d_unidir, mesh_2d, tree_binary, none] {
        assert_eq!(map(Rank(0), 0), Err(TopologyError::EmptyWorld));
        assert_eq!(map(Rank(4), 4), Err(TopologyError::RankOutside { rank: Rank(4), world: 4 }));
    }
    for name in ["mesh:0x4", "torus:65536x65536", "hierarchy:3x0", "hypercube"] {
        assert!(resolve_topology(name).unwrap().neighbors(Rank(0), 6).is_err(), "{name}");
    }
}

#[test]
fn an_override_edits_replaces_or_keeps() {
    let edited = Topology::Ring.with_override(|rank, _, map| {
        if rank.0 % 2 == 1 {
            map.remove(West);
        }
    });
    assert_eq!(words(edited.neighbors(Rank(2), 4)), "E=3 W=1");
    assert_eq!(words(edited.neighbors(Rank(3), 4)), "E=0");

    let replaced = Topology::Ring
        .with_override(|rank, world, map| *map = [(East, Rank((rank.0 + 2) % world))].into());
    assert_eq!(words(replaced.neighbors(Rank(3), 4)), "E=1");

    let kept = Topology::Ring.with_override(|_, _, _| {});
    assert_eq!(kept.neighbors(Rank(0), 4), ring_1d(Rank(0), 4));

    let thinned = Topology::FullyConnected.with_override(|_, _, map| {
        map.remove(Peer(Rank(2)));
    });
    assert_eq!(words(thinned.neighbors(Rank(1), 4)), "peer_0=0 peer_3=3");
}

#[test]
fn an_override_builds_on_none_but_stays_inside_the_world() {
    let chain = Topology::None.with_override(|rank, _, map| {
        assert!(map.is_empty());
        map.insert(Named("next"), Rank(rank.0 + 1));
    });
    assert_eq!(words(chain.neighbors(Rank(2), 4)), "next=3");
    assert_eq!(
        chain.neighbors(Rank(3), 4).unwrap_err().to_string(),
        "the override sends `next` of rank 3 to 4, outside a world of 4"
    );
}

#[test]
fn both_double_trees_span_the_world_and_share_at_most_one_inner_rank() {
    for world in 1..70 {
        let nodes: Vec<_> =
            Rank::all(world).map(|r| double_binary_tree(r, world).unwrap()).collect();
        for tree in [0, 1] {
            let mut reached: Vec<_> =
                Rank::all(world).filter(|r| nodes[r.index()][tree].parent.is_none()).collect();
            assert_eq!(reached.len(), 1);
            for next in 0..world as usize {
                let parent = reached[next];
                for child in nodes[parent.index()][tree].children.into_iter().flatten() {
                    assert_eq!(nodes[child.index()][tree].parent, Some(parent));
                    reached.push(child);
                }
            }
        }
        let inner_in_both = |pair: &&[TreeNode; 2]| pair.iter().all(|n| n.children != [None; 2]);
        assert!(nodes.iter().filter(inner_in_both).count() <= 1, "{world}");
    }
}
