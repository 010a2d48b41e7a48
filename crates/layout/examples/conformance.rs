//! Checks every answer key in a folder: `cargo xtask conformance`.

use std::{
    collections::BTreeMap,
    env,
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use layout::{
    Arch, LinearLayout, Operand, Swizzle, TileLayout,
    banks::{Access, Scope, SharedTile},
    evaluate,
    fragment::Instruction,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

fn main() -> Result<ExitCode> {
    let folder: PathBuf = env::args_os().nth(1).context("usage: conformance DIR")?.into();
    let results = [
        ("algebra", lines(&folder, "algebra", algebra)?),
        ("linear", lines(&folder, "linear", linear)?),
        ("fragments_nvidia", tables(&folder, "fragments_nvidia")?),
        ("fragments_amd", tables(&folder, "fragments_amd")?),
        ("banks_nvidia", lines(&folder, "banks_nvidia", banks)?),
        ("swizzle_choice", lines(&folder, "swizzle_choice", swizzle_choice)?),
    ];
    let mut passed = true;
    for (key, cases) in results {
        let misses: Vec<_> = cases.iter().filter_map(|case| case.as_ref().err()).collect();
        misses.iter().take(10).try_for_each(|miss| writeln!(io::stderr(), "{key}: {miss:#}"))?;
        writeln!(io::stdout(), "layout {key}: {} of {}", cases.len() - misses.len(), cases.len())?;
        passed &= misses.is_empty() && !cases.is_empty();
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text))
        .with_context(|| path.display().to_string())?;
    Ok(text)
}

fn lines<C: DeserializeOwned>(
    folder: &Path,
    key: &str,
    check: fn(C) -> Result<()>,
) -> Result<Vec<Result<()>>> {
    let text = read(&folder.join(format!("{key}.jsonl.gz")))?;
    let case = |line| check(serde_json::from_str(line)?);
    Ok(text.lines().map(|line| case(line).with_context(|| line.to_owned())).collect())
}

#[derive(Deserialize)]
struct AlgebraCase {
    op: String,
    args: Vec<String>,
    result: String,
    alt: Option<String>,
}

fn algebra(case: AlgebraCase) -> Result<()> {
    let found = match evaluate(&format!("{}({})", case.op, case.args.join(", "))) {
        Err(_) if case.result == "error" => return Ok(()),
        found => found?.to_string(),
    };
    if case.op == "left_inverse" && case.result != "error" {
        let (layout, inverse): (TileLayout, TileLayout) = (case.args[0].parse()?, found.parse()?);
        let undoes = |index| layout.offset(index).and_then(|at| inverse.offset(at)) == Ok(index);
        ensure!((0..layout.size()).all(undoes), "{found} is no left inverse");
        return Ok(());
    }
    ensure!(found == case.alt.unwrap_or(case.result), "got {found}");
    Ok(())
}

#[derive(Deserialize)]
struct LinearCase {
    op: String,
    args: Vec<Value>,
    result: Value,
}

fn linear(case: LinearCase) -> Result<()> {
    let (first, second) = (linear_from(&case.args[0])?, || linear_from(&case.args[1]));
    let found = match case.op.as_str() {
        "apply" => {
            let given = first.inputs().iter().map(|dim| case.args[1][dim.name()].as_i64());
            let inputs: Vec<i64> = given.collect::<Option<_>>().context("an input is missing")?;
            let names = first.outputs().iter().map(|dim| dim.name());
            names.zip(first.apply(&inputs)?).collect()
        }
        "properties" => {
            let (injective, surjective) = (first.is_injective(), first.is_surjective());
            json!({"injective": injective, "surjective": surjective, "rank": first.rank()})
        }
        "invert" => first.invert().map_or(json!("error"), linear_to),
        "compose" => linear_to(first.compose(&second()?)?),
        "invert_and_compose" => linear_to(first.invert_and_compose(&second()?)?),
        "product" => linear_to(first.product(&second()?)?),
        other => bail!("unknown operation {other}"),
    };
    ensure!(found == case.result, "got {found}");
    Ok(())
}

fn linear_from(value: &Value) -> Result<LinearLayout> {
    let outputs = Vec::<(&str, i64)>::deserialize(&value["out"])?;
    let inputs = Vec::<(&str, Vec<Vec<i64>>)>::deserialize(&value["in"])?;
    let empty = LinearLayout::with_outputs(&outputs)?;
    Ok(inputs.iter().try_fold(empty, |layout, (name, bases)| layout.input(name, bases))?)
}

fn linear_to(layout: LinearLayout) -> Value {
    let bases = |name| layout.bases(name).map(Value::from_iter).collect::<Value>();
    let inputs = layout.inputs().iter().map(|dim| json!([dim.name(), bases(dim.name())]));
    let outputs = layout.outputs().iter().map(|dim| json!([dim.name(), dim.size()]));
    json!({"in": inputs.collect::<Value>(), "out": outputs.collect::<Value>()})
}

/// `lane, elem, reg, bit, bits, block, row, col`.
type Cell = [i64; 8];

fn tables(folder: &Path, key: &str) -> Result<Vec<Result<()>>> {
    let text = read(&folder.join(format!("{key}.csv.gz")))?;
    let mut tables = BTreeMap::<(String, String, i64), Vec<(char, Cell)>>::new();
    for record in csv::Reader::from_reader(text.as_bytes()).into_deserialize() {
        let (arch, name, lanes, operand, cell) = record?;
        tables.entry((arch, name, lanes)).or_default().push((operand, cell));
    }
    let check = |((arch, name, lanes), cells): ((String, String, i64), _)| {
        table(&arch, &name, lanes, cells).with_context(|| format!("{arch} {name} {lanes}"))
    };
    Ok(tables.into_iter().map(check).collect())
}

fn table(arch: &str, name: &str, lanes: i64, mut expected: Vec<(char, Cell)>) -> Result<()> {
    let instruction = Instruction::new(name, Some(arch.parse()?), Some(lanes))?;
    let mut found = Vec::new();
    for (letter, operand) in [('A', Operand::A), ('B', Operand::B), ('D', Operand::D)] {
        let Some(fragment) = instruction.fragment(operand) else { continue };
        for lane in 0..fragment.threads() {
            for value in 0..fragment.values() {
                let ([register, bit], [row, col]) =
                    (fragment.register(value)?, fragment.position(lane, value)?);
                let block = fragment.block(lane, value)?;
                found
                    .push((letter, [lane, value, register, bit, fragment.bits(), block, row, col]));
            }
        }
    }
    expected.sort_unstable();
    ensure!(
        found == expected,
        "differs at {:?}",
        found.iter().zip(&expected).find(|(a, b)| a != b)
    );
    Ok(())
}

#[derive(Deserialize)]
struct KeyAccess {
    instr: String,
    bytes: i64,
    lanes: String,
}

impl KeyAccess {
    fn parse(&self) -> Result<Access> {
        let Self { instr, bytes, lanes } = self;
        let width = if instr.contains('.') { String::new() } else { format!(".b{}", 8 * bytes) };
        Ok(format!("{instr}{width} {lanes}").parse()?)
    }
}

#[derive(Deserialize)]
struct BanksCase {
    tile: String,
    swizzle: Option<String>,
    elem_bytes: i64,
    access: KeyAccess,
    addrs: Vec<i64>,
    wavefronts: i64,
    ideal: i64,
    merged: Option<i64>,
}

fn banks(case: BanksCase) -> Result<()> {
    let swizzle = case.swizzle.map_or(Ok(Swizzle::NONE), |text| text.parse())?;
    let tile = SharedTile::new(case.tile.parse()?, case.elem_bytes, Arch::Sm(80))?;
    let (tile, access) = (tile.with_swizzle(swizzle), case.access.parse()?);
    ensure!(tile.addresses(&access)? == case.addrs, "the addresses differ");
    let cost = tile.cost(&access)?;
    let expected = (case.wavefronts, case.ideal, case.merged);
    ensure!((cost.wavefronts, cost.ideal, cost.merged) == expected, "got {cost:?}");
    Ok(())
}

#[derive(Deserialize)]
struct ChoiceCase {
    tile: String,
    elem_bytes: i64,
    accesses: Vec<KeyAccess>,
    unswizzled: i64,
    best: i64,
}

fn swizzle_choice(case: ChoiceCase) -> Result<()> {
    let tile = SharedTile::new(case.tile.parse()?, case.elem_bytes, Arch::Sm(80))?;
    let accesses: Vec<Access> =
        case.accesses.iter().map(KeyAccess::parse).collect::<Result<_>>()?;
    let total = |tile: SharedTile| -> Result<i64> {
        accesses.iter().map(|access| Ok(tile.cost(access)?.wavefronts)).sum()
    };
    ensure!(total(tile)? == case.unswizzled, "the unswizzled cost differs");
    // The key asks only that the vectors of the listed lanes stay whole.
    let choice = tile.best_swizzle(&accesses, Scope::Lanes)?;
    let cost = total(tile.with_swizzle(choice.swizzle))?;
    ensure!(cost == choice.wavefronts && cost <= case.best, "{choice:?} costs {cost}");
    Ok(())
}
