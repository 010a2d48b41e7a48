use ccl_topo::{
    Collective::{self, *},
    Rank, Schedule, Shape, Timeline,
    generate::Algorithm,
    program::*,
    schedule::{Combine, Transfer},
    verify::{self, Fault, Verdict},
};

use crate::support::{built_in, count, prove_and_run};

/// A step written `TYPE SRC DST COUNT`, then `after BLOCK STEP` for a wait. All steps publish.
fn step(text: &str) -> Step {
    let words: Vec<_> = text.split(' ').collect();
    let place = |word: &str| {
        let buffer = [Buffer::Input, Buffer::Output, Buffer::Scratch]
            .into_iter()
            .find(|b| word.starts_with(b.name()));
        buffer.map_or(Place::UNUSED, |buffer| Place { buffer, offset: word[1..].parse().unwrap() })
    };
    let number = |at: usize| words[at].parse().unwrap();
    Step {
        op: Op::ALL.into_iter().find(|op| op.name() == words[0]).unwrap(),
        src: place(words[1]),
        dst: place(words[2]),
        count: number(3),
        wait: (words.len() > 4).then(|| Wait { block: number(5), step: number(6) }),
        publishes: true,
    }
}

/// An all-reduce in which both of two ranks run these blocks.
fn pair(chunks: u32, max_bytes: Option<u64>, blocks: &[&[&str]]) -> Program {
    let part = |peer| {
        let block = |steps: &&[&str]| {
            let steps: Vec<_> = steps.iter().map(|text| step(text)).collect();
            let peer_if =
                |uses: fn(Op) -> bool| steps.iter().any(|step| uses(step.op)).then_some(Rank(peer));
            Block { send: peer_if(Op::sends), recv: peer_if(Op::receives), channel: 0, steps }
        };
        RankProgram { buffer_chunks: [chunks; 3], blocks: blocks.iter().map(block).collect() }
    };
    let header = Header {
        name: String::new(),
        shape: Shape::new(AllReduce, 2, chunks).unwrap(),
        protocol: Protocol::Simple,
        channels: 1,
        placements: vec![Placement::InPlace],
        min_bytes: 0,
        max_bytes,
        only_for: None,
    };
    Program::new(header, vec![part(1), part(0)]).unwrap()
}

fn finding(program: &Program) -> String {
    verify::program(program, Placement::InPlace)
        .fault
        .map_or("ok".into(), |fault| fault.to_string())
}

#[test]
fn faults_name_their_rank_block_and_step() {
    let cases: [(&[&[&str]], &str); 12] = [
        (&[&["s i0 - 1", "rrc i0 i0 1"]], "ok"),
        (&[&["s i0 - 1"], &["rrc i0 i0 1 after 0 0"]], "ok"),
        (
            &[&["rrc i0 i0 1", "s i0 - 1"]],
            "deadlock: rank 0 block 0 step 0 waits for a message from rank 1; \
             rank 1 block 0 step 0 waits for a message from rank 0, which closes the cycle",
        ),
        (
            &[&["s i0 - 1"], &["rrc i0 i0 1 after 0 1"]],
            "deadlock: rank 0 block 1 step 0 waits for block 0 to publish step 1, which never comes",
        ),
        (
            &[&["s i0 - 1"], &["rrc i0 i0 1"]],
            "race: nothing orders rank 1 block 0 step 0 and rank 1 block 1 step 0, \
             which both touch i[0], one to write it",
        ),
        (
            &[&["s i0 - 1"], &["s i0 - 1"]],
            "race: blocks 0 and 1 of rank 0 share a queue with rank 1",
        ),
        (
            &[&["s i0 - 1", "r - i0 1"]],
            "output chunk 0 of rank 0 lacks the contribution of rank 0: see rank 0 block 0 step 1",
        ),
        (
            &[&["s i0 - 1", "rrc i0 s0 1", "re s0 i0 1"]],
            "output chunk 0 of rank 0 holds the contribution of rank 0 twice: see rank 0 block 0 step 2",
        ),
        (
            &[&["s s0 - 1", "rrc i0 i0 1"]],
            "output chunk 0 of rank 0 is never written, or is made from memory that was not: \
             see rank 0 block 0 step 0",
        ),
        (&[&["s i1 - 1", "rrc i0 i0 1"]], "rank 0 block 0 step 0 touches i[1], outside the buffer"),
        (
            &[&["s i0 - 1", "rrcs i0 i0 1"]],
            "rank 1 block 0 step 1 sends a message that is never received",
        ),
        (
            &[&["s i0 - 1", "s i0 - 1", "r - s0 2"]],
            "rank 0 block 0 step 0 sends 1 chunks but rank 1 block 0 step 2 receives 2",
        ),
    ];
    for (blocks, expected) in cases {
        assert_eq!(finding(&pair(1, None, blocks)), expected);
    }
}

#[test]
fn a_full_queue_deadlocks_only_at_sizes_that_split_the_step() {
    let exchange: &[&[&str]] = &[&["s i0 - 3", "rrc i0 i0 3"]];
    let unlimited = verify::program(&pair(3, None, exchange), Placement::InPlace);
    assert_eq!((unlimited.verdict(), unlimited.fifo_slots_needed), (Verdict::Deadlock, Some(4)));
    assert!(unlimited.fault.unwrap().to_string().contains("room in its queue of 2 to rank 1"));
    assert_eq!(finding(&pair(3, Some(1 << 20), exchange)), "ok");
}

#[test]
fn a_round_trip_orders_two_blocks_of_one_rank() {
    let (header, mut ranks) = pair(1, None, &[&["s i0 - 1"], &["r - i0 1"]]).into_parts();
    ranks[1].blocks = vec![Block {
        send: Some(Rank(0)),
        recv: Some(Rank(0)),
        channel: 0,
        steps: vec![step("rrcs i0 i0 1")],
    }];
    assert_eq!(finding(&Program::new(header, ranks).unwrap()), "ok");
}

#[test]
fn a_copy_onto_a_shifted_self_races() {
    assert!(finding(&pair(3, None, &[&["cpy i0 i1 2"]])).starts_with("race"));
}

#[test]
fn loaders_refuse_what_they_would_misread() {
    let refusal =
        |blocks: &[&[&str]]| Runtime::Rccl.check(&pair(80, None, blocks)).unwrap_err().to_string();
    assert_eq!(
        refusal(&[&["cpy i0 s0 72"]]),
        "rccl allows 71 chunks in a step, but rank 0 block 0 step 0 needs 72"
    );
    assert_eq!(
        refusal(&[&["cpy i0 s0 1"; 65]]),
        "rccl allows 64 steps in a block, but rank 0 block 0 needs 65"
    );
    assert!(refusal(&[&["cpy i80 s0 1"]]).contains("past the buffer"));
    assert!(refusal(&[&["nop - - 0 after 0 0", "cpy i0 s0 1"]]).contains("must have a wait too"));
    assert!(refusal(&[&["nop - - 0", "cpy i0 s0 1"]]).contains("would shift"));
    assert_eq!(Runtime::Msccl.check(&pair(1, None, &[&["cpy i0 s0 1"; 65]])), Ok(()));
}

/// Whether two accesses conflict with no chain of steps, waits and messages between them, by
/// transitive closure. `None` if a wait or a message has no source. Steps have one chunk.
fn races_by_brute_force(program: &Program) -> Option<bool> {
    let mut steps = Vec::new();
    for (rank, part) in Rank::all(u32::MAX).zip(program.ranks()) {
        for (id, block) in (0..).zip(&part.blocks) {
            steps.extend(
                (0..).zip(&block.steps).map(|(index, step)| (rank, id, index, block, step)),
            );
        }
    }
    let mut before = vec![vec![false; steps.len()]; steps.len()];
    for (later, &(rank, id, index, block, step)) in steps.iter().enumerate() {
        if index > 0 {
            before[later - 1][later] = true;
        }
        if let Some(wait) = step.wait {
            let ends_it = |s: &(Rank, u32, u32, &Block, &Step)| {
                (s.0, s.1) == (rank, wait.block) && s.2 >= wait.step && s.4.is_seen()
            };
            before[steps.iter().position(ends_it)?][later] = true;
        }
        if step.op.receives() {
            let turn = steps[..later]
                .iter()
                .filter(|s| (s.0, s.1) == (rank, id) && s.4.op.receives())
                .count();
            let feeds = |&at: &usize| {
                let (from, _, _, theirs, step) = steps[at];
                (Some(from), theirs.send, theirs.channel) == (block.recv, Some(rank), block.channel)
                    && step.op.sends()
            };
            before[(0..steps.len()).filter(feeds).nth(turn)?][later] = true;
        }
    }
    for via in 0..steps.len() {
        let onward = before[via].clone();
        for row in before.iter_mut().filter(|row| row[via]) {
            row.iter_mut().zip(&onward).for_each(|(known, more)| *known |= more);
        }
    }
    let mut pairs = (0..steps.len()).flat_map(|a| (0..steps.len()).map(move |b| (a, b)));
    Some(pairs.any(|(a, b)| {
        let (x, y) = (steps[a].4, steps[b].4);
        let conflicts =
            x.op.writes() && (y.op.writes() && x.dst == y.dst || y.op.reads() && x.dst == y.src);
        a != b && steps[a].0 == steps[b].0 && conflicts && !before[a][b] && !before[b][a]
    }))
}

#[test]
fn mutants_race_exactly_when_brute_force_says_and_those_that_pass_run_right() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut seen = [0; 4];
    for _ in 0..400 {
        let algorithm = random.choice(Algorithm::all(count(2))).unwrap();
        let collective =
            random.choice([AllReduce, ReduceScatter, Collective::Reduce(Rank(1))]).unwrap();
        let schedule =
            algorithm.generate(collective, random.u32(3..6), 1).unwrap().chunk_by_chunk();
        let (mut header, mut ranks) = Lowering::default().lower(&schedule).unwrap().into_parts();
        header.placements = vec![Placement::OutOfPlace];
        let steps = ranks.iter_mut().flat_map(|rank| &mut rank.blocks).flat_map(|b| &mut b.steps);
        let victim = random.choice(steps.collect::<Vec<_>>()).unwrap();
        match random.u8(..5) {
            0 | 1 => victim.wait = None,
            2 => victim.publishes = false,
            3 => victim.dst.offset = 0,
            _ => victim.src.offset = 0,
        }
        let mutant = Program::new(header, ranks).unwrap();
        let verdict = verify::program(&mutant, Placement::OutOfPlace).verdict();
        seen[verdict as usize] += 1;
        if verdict != Verdict::Deadlock {
            assert_eq!(races_by_brute_force(&mutant), Some(verdict == Verdict::Race));
        }
        if verdict == Verdict::Ok {
            prove_and_run(&mutant);
        }
    }
    assert!(seen.iter().all(|&mutants| mutants >= 10), "{seen:?}");
}

#[test]
fn a_race_between_distant_blocks_of_a_wide_rank_is_found() {
    let idle: &[&str] = &["cpy i0 i0 1"];
    let blocks = [&["cpy i0 s0 1"][..]].into_iter().chain([idle; 39]).chain([&["cpy i0 s0 1"][..]]);
    let (header, mut ranks) = pair(1, None, &blocks.collect::<Vec<_>>()).into_parts();
    for rank in &mut ranks {
        for (next, block) in (1..=40).zip(&mut rank.blocks) {
            block.steps[0].wait = Some(Wait { block: next, step: 0 });
        }
    }
    let chained = Program::new(header.clone(), ranks.clone()).unwrap();
    assert!(finding(&chained).contains("lacks the contribution"));
    ranks[1].blocks[20].steps[0].wait = None;
    assert!(finding(&Program::new(header, ranks).unwrap()).starts_with("race"));
}

#[test]
fn timelines_are_held_to_causality_and_link_capacity() {
    let line = built_in("mesh:3", 3);
    let check = |chunks, timed: &[(u32, u32, f64)]| {
        let transfers =
            timed.iter().map(|&(chunk, src, _)| Transfer::copy(chunk, Rank(src), Rank(src + 1)));
        let schedule =
            Schedule::new(Shape::new(Broadcast(Rank(0)), 3, chunks)?, transfers.collect())?;
        verify::timeline(
            &Timeline::new(schedule, timed.iter().map(|t| t.2).collect(), 1000)?,
            &line,
        )
    };
    assert_eq!(check(1, &[(0, 1, 1.0), (0, 0, 0.0)]), Ok(2.0));
    let early = Fault::Early { chunk: 0, src: Rank(1), start_us: 0.9 };
    assert_eq!(check(1, &[(0, 0, 0.0), (0, 1, 0.9)]), Err(early.into()));
    let busy = Fault::LinkBusy { chunk: 1, src: Rank(0), dst: Rank(1), start_us: 0.5 };
    assert_eq!(check(2, &[(0, 0, 0.0), (1, 0, 0.5)]), Err(busy.into()));
    assert!(
        check(1, &[(0, 0, 0.0)]).unwrap_err().to_string().starts_with("output chunk 0 of rank 2")
    );
}

#[test]
fn a_schedule_that_counts_a_rank_twice_is_wrong() {
    let add = Transfer { combine: Combine::Reduce, ..Transfer::copy(0, Rank(1), Rank(0)) };
    let shape = Shape::new(Collective::Reduce(Rank(0)), 2, 1).unwrap();
    let fault = verify::schedule(&Schedule::new(shape, vec![add, add]).unwrap()).unwrap_err();
    assert_eq!(
        fault.to_string(),
        "output chunk 0 of rank 0 holds the contribution of rank 1 twice"
    );
}
