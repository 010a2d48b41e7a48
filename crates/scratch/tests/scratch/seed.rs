//! Policies, the operation, commands and the symbolic allocator.

use core_types::{BinaryOp, EvalError};
use scratch::{
    AllocError, Allocator, Command, CommandError, Expr, Operation, OperationTag, Scratch,
    ScratchPolicy::{self, ZeroedBeforeAndAfter},
};

#[test]
fn policies_have_names() {
    assert_eq!(ScratchPolicy::ALL.map(|p| p.to_string()), ["None", "ZeroedBeforeAndAfter"]);
    let arguments = ScratchPolicy::ALL.map(ScratchPolicy::argument_name);
    assert_eq!(arguments, ["SCRATCH_None", "SCRATCH_ZeroedBeforeAndAfter"]);
    let by_raw = [0, 1, 2, 99].map(ScratchPolicy::name_of_raw);
    assert_eq!(by_raw, ["None", "ZeroedBeforeAndAfter", "Invalid", "Invalid"]);
    assert_eq!("zeroedbeforeandafter".parse(), Ok(ZeroedBeforeAndAfter));
    assert!("Invalid".parse::<ScratchPolicy>().is_err());
}

#[test]
fn the_operation_has_a_policy_and_a_tag_but_no_type() {
    let tag = OperationTag::default();
    let (plain, zeroed) = (Scratch::from(tag), Scratch::new(tag, ZeroedBeforeAndAfter));
    assert_eq!((plain.policy(), plain.tag(), plain.data_type()), (ScratchPolicy::None, tag, None));
    assert_eq!(plain, Scratch::new(tag, ScratchPolicy::None));
    assert_ne!(plain, zeroed);
    assert_eq!(format!("{plain} {zeroed}"), "Scratch(None) Scratch(ZeroedBeforeAndAfter)");
}

#[test]
fn a_command_takes_each_of_its_tags_once() {
    let mut command = Command::<Scratch>::new();
    let [first, second] = [(); 2].map(|()| command.allocate_tag());
    assert!(!first.is_uninitialized() && first != second);
    let zeroed = Scratch::new(second, ZeroedBeforeAndAfter);
    assert_eq!(command.add_operation(zeroed), Ok(second));
    assert_eq!(command.add_operation(first), Ok(first));
    assert_eq!(command.operations(), [zeroed, first.into()]);
    assert_eq!(command.get(second), Some(&zeroed));
    assert_eq!(command.add_operation(first), Err(CommandError::TagInUse(first)));
    for tag in [OperationTag::default(), second.next().unwrap()] {
        assert_eq!(command.add_operation(tag), Err(CommandError::UnallocatedTag(tag)));
    }
}

#[test]
fn each_policy_has_its_own_running_total() {
    let mut allocator = Allocator::new();
    let totals =
        |allocator: &Allocator| ScratchPolicy::ALL.map(|p| allocator.total(p).as_constant());
    assert_eq!(totals(&allocator), [Some(0), Some(0)]);
    let requests =
        [(ScratchPolicy::None, 100), (ZeroedBeforeAndAfter, 500), (ScratchPolicy::None, 200)];
    let offsets = requests.map(|(p, size)| allocator.allocate(p, size).unwrap().as_constant());
    assert_eq!(offsets, [Some(0), Some(0), Some(100)]);
    assert_eq!(totals(&allocator), [Some(300), Some(500)]);
}

#[test]
fn bad_sizes_are_reported_as_soon_as_they_are_known() {
    let (mut allocator, policy) = (Allocator::new(), ScratchPolicy::None);
    allocator.allocate(policy, i64::MAX - 1).unwrap();
    let overflow = AllocError::Eval(EvalError::Overflow(BinaryOp::Add, i64::MAX - 1, 2));
    assert_eq!(allocator.allocate(policy, 2).unwrap_err(), overflow);
    assert!(matches!(allocator.allocate_aligned(policy, 0, 256), Err(AllocError::Eval(_))));
    assert_eq!(allocator.allocate(policy, -1).unwrap_err(), AllocError::NegativeSize(-1));
    assert_eq!(allocator.allocate_aligned(policy, 1, 0).unwrap_err(), AllocError::Alignment(0));

    allocator.allocate(policy, Expr::symbol("n")).unwrap();
    assert_eq!(allocator.bytes(policy, |_| Some(1)), Ok(i64::MAX as u64));
    assert_eq!(allocator.bytes(policy, |_| Some(2)), Err(overflow));
    assert_eq!(allocator.bytes(policy, |_| Some(-5)), Err(AllocError::NegativeSize(-5)));
}
