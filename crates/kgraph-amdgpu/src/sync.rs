//! Barriers, atomics and shuffles.

use kgraph::{ExprId, expr::VarId, op::Address};

use crate::{
    ir::{Ty, Value},
    printer::Printer,
};

/// The scope of all of a card's chiplets. Each has its own L2 cache, which a release at this scope
/// writes back, and an acquire invalidates.
pub(crate) const DEVICE: &str = "syncscope(\"agent\")";

/// `s_waitcnt vmcnt(0)`, with the other counters at their maximum.
const NO_GLOBAL_ACCESSES: i32 = 0x0f70;

impl Printer<'_> {
    /// The instruction alone orders no memory.
    pub(crate) fn barrier(&mut self) {
        self.ir.run("fence syncscope(\"workgroup\") release");
        self.await_stores();
        self.ir.run_intrinsic("amdgcn.s.barrier", &[]);
        self.ir.run("fence syncscope(\"workgroup\") acquire");
    }

    /// After a barrier, one lane's atomic may release the stores of all waves. It waits only for
    /// its own wave's before it writes the L2 cache back, so the others wait for theirs here.
    pub(crate) fn await_stores(&mut self) {
        if std::mem::take(&mut self.has_open_stores) {
            self.ir.run_intrinsic("amdgcn.s.waitcnt", &[NO_GLOBAL_ACCESSES.into()]);
        }
    }

    pub(crate) fn wave_barrier(&mut self) {
        self.ir.run("fence syncscope(\"wavefront\") release");
        self.ir.run_intrinsic("amdgcn.wave.barrier", &[]);
        self.ir.run("fence syncscope(\"wavefront\") acquire");
    }

    pub(crate) fn shuffle(&mut self, dest: VarId, value: ExprId, lane: ExprId) {
        let [value, lane] = [value, lane].map(|id| self.value(id));
        let arguments = [self.ir.binary("shl", lane, 2), self.ir.bitcast(value, Ty::I32)];
        let call = self.ir.call(Ty::I32, "amdgcn.ds.bpermute", &arguments);
        let taken = self.ir.effect(Ty::I32, call);
        self.set_all(dest.into(), taken);
    }

    /// The first half of an atomic. LLVM 22 drops its own wait for the write-back of the L2 cache
    /// where the wave has no other access under way, and the atomic could then overtake the data.
    fn release(&mut self) {
        self.ir.run(format_args!("fence {DEVICE} release"));
        self.ir.run_intrinsic("amdgcn.s.waitcnt", &[NO_GLOBAL_ACCESSES.into()]);
    }

    fn atomic(&mut self, op: &str, dest: VarId, at: Value, word: Value) {
        self.release();
        let atomic = format!("atomicrmw {op} {at}, {word} {DEVICE} acquire, align 4");
        let before = self.ir.effect(Ty::I32, atomic);
        self.set_all(dest.into(), before);
    }

    pub(crate) fn atomic_add(&mut self, dest: VarId, at: Address, value: ExprId) {
        let (at, value) = (self.pointer(at), self.value(value));
        if value.ty == Ty::I32 {
            return self.atomic("add", dest, at, value);
        }
        // The hardware's float atomic keeps subnormals.
        let (addend, dest) = (self.flush(value), dest.into());
        self.release();
        let first = format!("load atomic i32, {at} {DEVICE} monotonic, align 4");
        let first = self.ir.effect(Ty::I32, first);
        self.set_all(dest, first);
        self.do_while(&[dest], |this| {
            let expected = this.read_all(dest);
            let flushed = this.flush(expected);
            let sum = this.ir.binary("fadd", flushed, addend);
            let [old, new] = [expected, this.flush(sum)].map(|it| this.ir.bitcast(it, Ty::I32));
            let swap = format!("cmpxchg {at}, {old}, {new} {DEVICE} acquire monotonic, align 4");
            let outcome = this.ir.effect(Ty::named("{ i32, i1 }"), swap);
            let found = this.ir.pure(Ty::I32, format!("extractvalue {outcome}, 0"));
            this.set_all(dest, found);
            this.ir.compare("icmp ne", found, old)
        });
    }

    pub(crate) fn atomic_max(&mut self, dest: VarId, at: Address, value: ExprId) {
        let (at, value) = (self.pointer(at), self.value(value));
        if value.ty == Ty::I32 {
            return self.atomic("max", dest, at, value);
        }
        // The bits of floats rise with positive values, and fall with negative ones.
        let (bits, is_nan) =
            (self.ir.bitcast(value, Ty::I32), self.ir.compare("fcmp uno", value, 0.0));
        let bits = self.ir.select(is_nan, i32::MAX.into(), bits);
        let is_negative = self.ir.compare("icmp slt", bits, 0);
        self.branch(is_negative, &[dest.into()], |this, is_negative| {
            this.atomic(if is_negative { "umin" } else { "max" }, dest, at, bits)
        });
    }
}
