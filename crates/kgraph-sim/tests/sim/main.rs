//! Each rule is tested by a small kernel that keeps it, and by the same kernel breaking it.

mod kernels;
mod products;

#[test]
fn a_copy_of_any_width_moves_every_byte() {
    use kgraph_sim::{Global, Options, simulate};
    for bytes in [1, 2, 4, 8, 16] {
        let from: Vec<u8> = (0..1000 * bytes).map(|at| (at % 251) as u8).collect();
        let mut to = vec![0; from.len()];
        let globals = &mut [Global::ReadOnly(&from), Global::Writable(&mut to)];
        simulate(&kernels::copy(1000, bytes), &[], globals, &Options::default()).unwrap();
        assert!(from == to);
    }
}
