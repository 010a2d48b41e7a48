//! The lower bound that needs no search, and the buffers behind it.

use std::cmp::Reverse;

use super::Blame;
use crate::{Buffer, MAX_BYTES, ScratchPolicy};

/// The most bytes of one policy that are live at once, and when that first happens.
#[derive(Clone, Copy)]
struct Crest {
    policy: ScratchPolicy,
    bytes: u64,
    instant: i64,
}

pub(super) struct Bound {
    crests: [Crest; ScratchPolicy::ALL.len()],
    /// The highest that one buffer reaches by itself, and which.
    reach: (u64, usize),
}

impl Bound {
    /// `None` if it is above [`MAX_BYTES`].
    pub(super) fn of(buffers: &[Buffer]) -> Option<Self> {
        let [plain, zeroed] = ScratchPolicy::ALL.map(|policy| crest(buffers, policy));
        let reaches = buffers.iter().map(|buffer| buffer.pinned.unwrap_or(0) + buffer.size);
        let reach = reaches.zip(0..).max().unwrap_or_default();
        Some(Self { crests: [plain?, zeroed?], reach }).filter(|bound| bound.bytes() <= MAX_BYTES)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.reach.0.max(self.crests.iter().map(|crest| crest.bytes).sum())
    }

    /// The fewest buffers that show `capacity`, which is below the bound, to be too small.
    pub(super) fn blame(&self, buffers: &[Buffer], capacity: u64) -> Blame {
        let (crests, instant) = match self.crests.iter().find(|crest| crest.bytes > capacity) {
            Some(crest) => (std::slice::from_ref(crest), Some(crest.instant)),
            None if self.reach.0 > capacity => {
                return Blame { instant: None, buffers: vec![self.reach.1] };
            }
            None => (&self.crests[..], None),
        };
        let live = buffers.iter().enumerate().filter_map(|(index, buffer)| {
            let crest = crests.iter().find(|crest| crest.policy == buffer.policy)?;
            let (_, bytes) = buffer.pieces().find(|(time, _)| time.contains(&crest.instant))?;
            Some((Reverse(bytes.end - bytes.start), index))
        });
        let mut live: Vec<_> = live.collect();
        live.sort_unstable();
        let mut total = 0;
        let needed = live.into_iter().map_while(|(Reverse(bytes), index)| {
            (total <= capacity).then(|| {
                total += bytes;
                index
            })
        });
        Blame { instant, buffers: needed.collect() }
    }
}

fn crest(buffers: &[Buffer], policy: ScratchPolicy) -> Option<Crest> {
    let pieces = buffers.iter().filter(|buffer| buffer.policy == policy).flat_map(Buffer::pieces);
    let mut changes = Vec::new();
    for (time, bytes) in pieces {
        let bytes = (bytes.end - bytes.start) as i64;
        changes.extend([(time.start, bytes), (time.end, -bytes)]);
    }
    changes.sort_unstable();
    let (mut live, mut crest) = (0i64, Crest { policy, bytes: 0, instant: 0 });
    for (instant, change) in changes {
        live = live.checked_add(change)?;
        if live.unsigned_abs() > crest.bytes {
            crest = Crest { policy, bytes: live.unsigned_abs(), instant };
        }
    }
    Some(crest)
}
