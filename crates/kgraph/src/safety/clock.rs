//! Vector clocks: what is known to have happened before some point of a wave.

use super::lanes::Mask;

/// Something whose time is counted: the launches before, half of a wave, or a phase barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Agent(u32);

impl Agent {
    /// At 1 once earlier launches have ended.
    pub(super) const LAUNCHES: Self = Self(0);

    /// What any one lane can vouch for: its own doings, and the wave's waits.
    pub(super) fn lane(wave: usize) -> Self {
        Self(1 + 2 * wave as u32)
    }

    /// What several lanes of a wave did, which one of them knows only after a barrier.
    pub(super) fn wave(wave: usize) -> Self {
        Self(2 + 2 * wave as u32)
    }

    /// Whichever of the two these lanes act as.
    pub(super) fn of(wave: usize, lanes: Mask) -> Self {
        if lanes.is_power_of_two() { Self::lane(wave) } else { Self::wave(wave) }
    }

    /// A phase barrier, whose time is the count of its ended phases.
    pub(super) fn barrier(waves: usize, index: usize) -> Self {
        Self((1 + 2 * waves + index) as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    pub(super) agent: Agent,
    pub(super) tick: u32,
}

/// The latest known tick of each agent.
#[derive(Clone, Debug, Default)]
pub(super) struct Ticks(Vec<u32>);

impl Ticks {
    pub(super) fn get(&self, agent: Agent) -> u32 {
        self.0.get(agent.0 as usize).copied().unwrap_or(0)
    }

    pub(super) fn covers(&self, moment: Moment) -> bool {
        self.get(moment.agent) >= moment.tick
    }

    pub(super) fn set(&mut self, agent: Agent, tick: u32) {
        self.grow(agent.0 as usize + 1);
        self.0[agent.0 as usize] = tick;
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.grow(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(tick, &other)| *tick = other.max(*tick));
    }

    fn grow(&mut self, len: usize) {
        if self.0.len() < len {
            self.0.resize(len, 0);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    /// What has run, reads included.
    pub(super) ran: Ticks,
    /// Ordinary writes that are visible.
    pub(super) written: Ticks,
    /// Those that are visible through the asynchronous proxy too.
    pub(super) fenced: Ticks,
}

impl Clock {
    pub(super) fn join(&mut self, other: &Self) {
        self.ran.join(&other.ran);
        self.written.join(&other.written);
        self.fenced.join(&other.fenced);
    }

    /// What a join costs, in steps of a wave.
    pub(super) fn work(&self) -> u64 {
        1 + self.ran.0.len() as u64 / 16
    }

    fn set(&mut self, agent: Agent, tick: u32) {
        self.ran.set(agent, tick);
        self.written.set(agent, tick);
    }
}

/// The clock of one wave.
pub(super) struct WaveClock {
    wave: usize,
    pub(super) known: Clock,
}

impl WaveClock {
    pub(super) fn new(wave: usize) -> Self {
        let mut clock = Self { wave, known: Clock::default() };
        clock.advance();
        clock
    }

    /// The present, for what these lanes do.
    pub(super) fn now(&self, lanes: Mask) -> Moment {
        Moment { agent: Agent::of(self.wave, lanes), tick: self.tick() }
    }

    /// Whether the wave's lanes have met since a tick of its own.
    pub(super) fn has_met_since(&self, tick: u32) -> bool {
        self.known.ran.get(Agent::wave(self.wave)) >= tick
    }

    /// Orders the wave's lanes among themselves.
    pub(super) fn meet(&mut self) {
        self.known.set(Agent::wave(self.wave), self.tick());
        self.advance();
    }

    /// Passes on what these lanes know and did.
    pub(super) fn release(&mut self, lanes: Mask, into: &mut Clock) {
        into.join(&self.known);
        into.set(Agent::of(self.wave, lanes), self.tick());
        self.advance();
    }

    /// Passes on all of the wave's doings but its writes.
    pub(super) fn release_reads(&mut self, into: &mut Clock) {
        into.ran.join(&self.known.ran);
        into.ran.set(Agent::wave(self.wave), self.tick());
        self.advance();
    }

    /// Shows the asynchronous proxy the writes that these lanes know of or did.
    pub(super) fn fence(&mut self, lanes: Mask) {
        self.known.fenced.join(&self.known.written);
        self.known.fenced.set(Agent::of(self.wave, lanes), self.tick());
        self.advance();
    }

    pub(super) fn advance(&mut self) {
        self.known.set(Agent::lane(self.wave), self.tick() + 1);
    }

    fn tick(&self) -> u32 {
        self.known.ran.get(Agent::lane(self.wave))
    }
}
