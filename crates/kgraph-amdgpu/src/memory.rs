//! Loads, stores and copies.

use kgraph::{ExprId, expr::Vars, op::Address};

use crate::{
    address::{RESOURCE_BYTES, Split},
    ir::{Ty, Value},
    printer::Printer,
    sync::DEVICE,
};

/// The type that an access moves, and its name in an intrinsic's.
fn access(bytes: u32) -> (Ty, &'static str) {
    match bytes {
        1 => (Ty::I8, "i8"),
        2 => (Ty::I16, "i16"),
        4 => (Ty::I32, "i32"),
        8 => (Ty::I32.times(2), "v2i32"),
        _ => (Ty::I32.times(4), "v4i32"),
    }
}

impl Printer<'_> {
    /// `None` if it always holds.
    fn guard(&mut self, guard: ExprId) -> Option<Value> {
        (self.graph.exprs.as_int(guard) != Some(1)).then(|| self.value(guard))
    }

    pub(crate) fn load(
        &mut self,
        dest: Vars,
        from: Address,
        bytes: u32,
        guard: ExprId,
        acquire: bool,
    ) {
        let guard = self.guard(guard);
        let words = self.read(from, bytes, guard, acquire);
        self.set_all(dest, words);
    }

    /// The words at an address, or zeros where the guard is false.
    fn read(&mut self, from: Address, bytes: u32, guard: Option<Value>, acquire: bool) -> Value {
        let ty = access(bytes).0;
        let data = match self.split(from, guard.is_some()).filter(|_| !acquire) {
            Some(split) => self.buffer_load(from, &split, bytes, guard),
            None => {
                let pointer = self.pointer(from);
                self.guarded(guard, |this| match acquire {
                    true => this.acquiring_load(pointer, ty.len),
                    false => {
                        this.ir.effect(ty, format_args!("load {ty}, {pointer}, align {bytes}"))
                    }
                })
            }
        };
        self.ir.cast("zext", data, Ty::I32.times(ty.len))
    }

    /// What `read` gives, run only where the guard holds, and zeros elsewhere.
    fn guarded(&mut self, guard: Option<Value>, read: impl FnOnce(&mut Self) -> Value) -> Value {
        let Some(guard) = guard else { return read(self) };
        let [then, end] = [(); 2].map(|()| self.ir.new_block());
        let before = self.ir.jump_if(guard, [then, end]);
        self.ir.start(then);
        let (data, after) = (self.apart(read), self.ir.jump(end));
        self.ir.start(end);
        let phi = self.ir.phi(data, after);
        self.ir.add_incoming(phi, data.ty.zero(), before);
        phi
    }

    /// The hardware's bounds check stands in for a branch. Unlike those on `ptr addrspace(8)`, this
    /// intrinsic is the same in every LLVM.
    fn buffer_load(
        &mut self,
        from: Address,
        split: &Split,
        bytes: u32,
        guard: Option<Value>,
    ) -> Value {
        let [resource, offset, literal] = self.resource(from, split);
        let offset =
            guard.map_or(offset, |guard| self.ir.select(guard, offset, RESOURCE_BYTES.into()));
        let (offset, (ty, suffix)) = (self.ir.binary("add", offset, literal), access(bytes));
        let name = format!("amdgcn.raw.buffer.load.{suffix}");
        let call = self.ir.call(ty, name, &[resource, offset, 0.into(), 0.into()]);
        self.ir.effect(ty, call)
    }

    fn acquiring_load(&mut self, pointer: Value, words: u32) -> Value {
        let words = (0..words as i32).map(|word| {
            let at = self.ir.offset(pointer, (4 * word).into());
            self.ir.effect(Ty::I32, format_args!("load atomic i32, {at} {DEVICE} acquire, align 4"))
        });
        let words: Vec<_> = words.collect();
        self.ir.vector(&words)
    }

    pub(crate) fn store(&mut self, to: Address, values: &[ExprId], bytes: u32, guard: ExprId) {
        let elements: Vec<_> = values.iter().map(|&value| self.element(value)).collect();
        let words = self.gather(&elements);
        let words = self.ir.bitcast(words, Ty::I32.times(words.ty.len));
        let (data, pointer) = (self.ir.cast("trunc", words, access(bytes).0), self.pointer(to));
        let store =
            |this: &mut Self| this.ir.run(format_args!("store {data}, {pointer}, align {bytes}"));
        match self.guard(guard) {
            Some(guard) => self.when(guard, &[], store),
            None => store(self),
        }
        self.has_open_stores |= self.has_atomics && pointer.ty == Ty::GLOBAL;
    }

    /// A copy through registers. It reads all 16 bytes or none: they are aligned, so in one page.
    pub(crate) fn copy(&mut self, to: Address, from: Address, source_bytes: ExprId) {
        let (range, count) = (self.graph.exprs.range(source_bytes), self.value(source_bytes));
        let guard = (range.min <= 0).then(|| self.ir.compare("icmp sgt", count, 0));
        let mut words = self.read(from, 16, guard, false);
        if range.min < 16 {
            let ir = &mut self.ir;
            let masks = [0, 4, 8, 12].map(|start| {
                let rest = ir.binary("sub", count, start);
                let rest = ir.intrinsic(Ty::I32, "smax.i32", &[rest, 0.into()]);
                let bits = ir.binary("shl", rest, 3);
                let dropped = ir.binary("shl", (-1).into(), bits);
                let is_whole = ir.compare("icmp sge", rest, 4);
                let dropped = ir.select(is_whole, 0.into(), dropped);
                ir.binary("xor", dropped, -1)
            });
            let masks = ir.vector(&masks);
            words = ir.binary("and", words, masks);
        }
        let pointer = self.pointer(to);
        self.ir.run(format_args!("store {words}, {pointer}, align 16"));
    }
}
