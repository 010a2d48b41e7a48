//! Plants faults in the kernels of a list of problems, and counts who finds them.
//!
//! `cargo run --release -p kernkit-gemm --example mutants -- LIST [PART-OF-A-KERNEL'S-NAME]`
//!
//! It fails if an unmutated kernel is flagged, if a mutant survives that is not known to be
//! harmless, or if the static checks find less than 90% of the others.

mod harmless;
mod mutation;
mod subject;

use std::{collections::BTreeMap, error::Error, io::Write};

use kernkit_gemm::problems;
use mutation::{Kind, Mutant};
use rayon::prelude::*;
use subject::Subject;

#[derive(Default)]
struct Tally {
    /// Mutants; those that the checks, the simulator and either found; and harmless ones.
    kinds: BTreeMap<Kind, [u32; 5]>,
    reasons: BTreeMap<&'static str, u32>,
    unexplained: Vec<String>,
}

impl Tally {
    fn judge(&mut self, subject: &Subject, mutants: &[Mutant]) {
        let graph = &subject.kernel().graph;
        let find = |mutant: &Mutant| {
            let mut kernel = subject.kernel().clone();
            mutant.plant(&mut kernel.graph);
            (!kernel.graph.check().satisfied, subject.simulate(&kernel).is_err())
        };
        let found: Vec<_> = mutants.par_iter().map(find).collect();
        for (mutant, (checked, simulated)) in mutants.iter().zip(found) {
            let is_found = checked || simulated;

            let reason = if is_found { None } else { harmless::reason(graph, mutant) };
            let counts = [true, checked, simulated, is_found, reason.is_some()];
            let totals = self.kinds.entry(mutant.kind).or_default();
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += u32::from(count));
            match reason {
                Some(reason) => *self.reasons.entry(reason).or_default() += 1,
                None if is_found => {}
                None => {
                    let (name, node) = (&graph.signature.name, mutant.nodes[0]);
                    self.unexplained.push(format!("{:?} at node {node} of {name}", mutant.kind));
                }
            }
        }
    }

    fn totals(&self) -> [u32; 5] {
        std::array::from_fn(|column| self.kinds.values().map(|counts| counts[column]).sum())
    }

    /// The share of the mutants that are not harmless which the static checks found.
    fn static_share(&self) -> f64 {
        let [mutants, checked, .., harmless] = self.totals();
        f64::from(checked) / f64::from(mutants - harmless)
    }

    fn write(&self, out: &mut impl Write) -> std::io::Result<()> {
        writeln!(out, "mutation     mutants  static  simulator  either  harmless")?;
        let rows = self.kinds.iter().map(|(kind, &counts)| (format!("{kind:?}"), counts));
        for (kind, [mutants, checked, simulated, either, harmless]) in
            rows.chain([("all".into(), self.totals())])
        {
            writeln!(out, "{kind:12}{mutants:8}{checked:8}{simulated:11}{either:8}{harmless:10}")?;
        }
        let share = 100.0 * self.static_share();
        writeln!(out, "the static checks find {share:.1}% of those that are not harmless")?;
        self.reasons
            .iter()
            .try_for_each(|(reason, count)| writeln!(out, "{count:6} harmless: {reason}"))?;
        self.unexplained.iter().try_for_each(|survivor| writeln!(out, "survived: {survivor}"))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("give a list of problems, such as gemm/suite.csv")?;
    let (list, part) = (problems::read(&std::fs::read_to_string(path)?)?, arguments.next());
    let mut choices = subject::choices(&list);
    choices.retain(|choice| part.as_ref().is_none_or(|part| choice.name.contains(part)));

    let mut tally = Tally::default();
    for (choice, number) in choices.iter().zip(1..) {
        let name = format!("{} {}", choice.target.name, choice.name);
        writeln!(std::io::stderr(), "{number}/{} {name}", choices.len())?;
        let subject = Subject::new(choice).map_err(|error| format!("{name} unmutated: {error}"))?;
        tally.judge(&subject, &mutation::all(&subject.kernel().graph));
    }
    let mut out = std::io::stdout().lock();
    writeln!(out, "{} kernels, none flagged", choices.len())?;
    tally.write(&mut out)?;
    let is_met = tally.unexplained.is_empty() && tally.static_share() >= 0.9;
    if is_met { Ok(()) } else { Err("too few mutants were found".into()) }
}

#[test]
fn a_sample_of_mutants_is_found_or_harmless() {
    let list = "m,n,k,dtype,expr\n1024,1024,1024,bf16,a@b + bias[n]\n16,4096,4096,f16,a@b\n";
    let (list, mut random) = (problems::read(list).unwrap(), fastrand::Rng::with_seed(4));
    let mut tally = Tally::default();
    for choice in subject::choices(&list) {
        let subject = Subject::new(&choice).unwrap();
        let mutants = random.choose_multiple(mutation::all(&subject.kernel().graph), 8);
        tally.judge(&subject, &mutants);
    }
    assert_eq!(tally.unexplained, [""; 0]);
    let [mutants, checked, simulated, ..] = tally.totals();
    assert!(2 * checked.min(simulated) > mutants, "{:?}", tally.kinds);
}
