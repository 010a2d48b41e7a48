//! Collective topologies, schedules and their proof.
