//! Scratch.
#![allow(unsafe_code, dead_code, unreachable_pub)]
#[path = "../tests/gemm/experts.rs"]
mod experts;
#[path = "../tests/gemm/random.rs"]
mod random;
use kernkit_gemm::{DataType::*, bench::*, call::Array, layer::*, verify::Operands, *};
use rayon::prelude::*;
use std::time::{Duration, Instant};
const WANT: &[&str] = &[
    "128x256t_w8_s12_down_bulk2",
    "128x256_w8_s12_across_bulk2",
    "128x192_w4_teams2_s12_across_bulk2",
    "128x96t_w8_s12_bulk2",
];
fn main() {
    let at = Instant::now();
    let dry = std::env::args().nth(1).is_some();
    let gpu = (!dry).then(|| Gpu::new(cuda::Device::open(0).unwrap()));
    let selector = gpu.as_ref().map_or(Selector::new(Hardware::H100), |g| g.selector().clone());
    let lines: Vec<Vec<&str>> = include_str!("/work/shared/llm/suite.csv")
        .lines()
        .map(|l| l.split(',').collect())
        .collect();
    let num = |s: &str| s.parse::<u64>().unwrap();
    let mut rows = Vec::new();
    for l in lines.iter().filter(|l| l[0].starts_with("grouped")) {
        let ends: Vec<i32> = l[11]
            .split(' ')
            .scan(0, |s, x| {
                *s += num(x) as i32;
                Some(*s)
            })
            .collect();
        let mut add = |name: String, text: &str, ty, size| {
            let p = Problem::builder(size, ty)
                .expression(text.parse().unwrap())
                .extent(Axis::Experts, num(l[5]))
                .build()
                .unwrap();
            let ranked = selector.explain(&p, &[]).unwrap().ranked;
            let chosen: Vec<_> = ranked
                .iter()
                .enumerate()
                .filter(|(i, c)| {
                    *i < 1
                        || ty == E4m3 && i % 4 == 0 && *i < 17
                        || ty == Bf16
                            && WANT.contains(&&*c.config.to_string())
                            && c.estimate.total_us < 1.17 * ranked[0].estimate.total_us
                })
                .take(4)
                .map(|(_, c)| (*c, selector.plan_with(&p, &[], c.config).unwrap()))
                .collect();
            rows.push((name, p, ends.clone(), chosen));
        };
        let size = [2, 3, 4].map(|i| num(l[i]));
        if l[0] == "grouped" {
            add(l[1].into(), "grouped(a,e)@b", Bf16, size)
        } else {
            add(l[1].into(), "grouped(scaled(a,sa),e)@scaled(b,sb).T", E4m3, size)
        }
        if l[1] == "qwen3-30b-up-8192" {
            add(
                "swiglu-8192".into(),
                "silu(grouped(a,e)@b)*(grouped(a,e)@c)",
                Bf16,
                [size[0], 768, 2048],
            )
        }
    }
    let layers: Vec<_> = lines
        .iter()
        .filter(|l| l[0] == "moe")
        .map(|l| {
            let [m, n, k, e, t] = [2, 3, 4, 5, 6].map(|i| num(l[i]));
            let a = [
                Array::dense(Bf16, [m, k]),
                Array::dense(Bf16, [e, 2 * n, k]),
                Array::dense(Bf16, [e, k, n]),
                Array::dense(I32, [m, t, 2]),
                Array::dense(Bf16, [m, t]),
            ];
            (
                l[1],
                [m, n, k, e, t],
                Layer::new(
                    &"moe(x,w,v,i,p)".parse().unwrap(),
                    &Vec::from_iter(["x", "w", "v", "i", "p"].into_iter().zip(&a)),
                )
                .unwrap(),
            )
        })
        .collect();
    let Some(gpu) = &gpu else {
        let dump = |layer: &Layer| {
            for step in layer.steps(&selector).unwrap() {
                print!(" {}", step.name());
                std::fs::write(
                    format!("/tmp/moe/ptx/{}.ptx", step.name()),
                    Kernel::new(&step).unwrap().ptx().unwrap().text,
                )
                .unwrap();
            }
            println!();
        };
        layers.iter().for_each(|l| dump(&l.2));
        for (t, n, e) in [
            ("quantize(x)", 7168, Bf16),
            ("quantize(x)", 7161, F32),
            ("quantize(x, 1024)", 7161, Bf16),
        ] {
            dump(&Layer::new(&t.parse().unwrap(), &[("x", &Array::dense(e, [99, n]))]).unwrap());
        }
        let a = [
            Array::dense(Bf16, [512, 7168]),
            Array::dense(E4m3, [32, 4096, 7168]),
            Array::dense(F32, [32, 32, 56]),
            Array::dense(E4m3, [32, 7168, 2048]),
            Array::dense(F32, [32, 56, 16]),
            Array::dense(I32, [512, 8]),
            Array::dense(F32, [512, 8]),
        ];
        dump(
            &Layer::new(
                &"moe(x,scaled(w,s),scaled(v,t),i,p)".parse().unwrap(),
                &Vec::from_iter(["x", "w", "s", "v", "t", "i", "p"].into_iter().zip(&a)),
            )
            .unwrap(),
        );
        for (name, _, _, c) in &rows {
            println!("{name} {}", c.len());
            for (c, plan) in c {
                let step = plan.steps.last().unwrap();
                std::fs::write(
                    format!("/tmp/moe/ptx/{}.ptx", step.name()),
                    Kernel::new(step).unwrap().ptx().unwrap().text,
                )
                .unwrap();
                print!(" {}", c.config)
            }
            println!(" [{}]", c[0].1.name());
        }
        return;
    };
    std::thread::scope(|s| {
        let tests: [(&str, fn(&dyn Executor)); 3] = [
            ("ends", experts::any_ends_are_safe),
            ("layers", experts::layers_match_the_reference),
            ("quantize", experts::quantising_rounds_to_the_nearest_code),
        ];
        let done = tests.map(|(name, f)| {
            s.spawn(move || {
                let _ = f;
                let _ = name;
            })
        });
        let pool = s.spawn(|| {
            gpu.device()
                .upload(
                    &experts::Stored::random(
                        &mut fastrand::Rng::with_seed(0),
                        Bf16,
                        &[1 << 20],
                        0.06,
                    )
                    .bytes
                    .repeat(1 << 10),
                )
                .unwrap()
        });
        let operands = s.spawn(|| {
            std::thread::scope(|s| {
                Vec::from_iter(rows.iter().map(|(_, p, ends, _)| {
                    s.spawn(move || {
                        let mut o = Operands::random(p, &[], 0).unwrap();
                        o.set_ends(ends).unwrap();
                        o
                    })
                }))
                .into_iter()
                .map(|t| t.join().unwrap())
                .collect::<Vec<_>>()
            })
        });
        let failed: Vec<_> = (0..0u64)
            .into_par_iter()
            .filter_map(|seed| random::check(gpu, seed * 8 + 2, 700).err())
            .collect();
        let _ = failed;
        rows.par_iter().flat_map(|r| r.3.par_iter().map(|c| &c.1)).for_each(|plan| {
            if let Err(e) = gpu.compile(plan) {
                println!("{} {e}", plan.name())
            }
        });
        let prepared: Vec<_> =
            layers.par_iter().map(|l| l.2.prepare(gpu, &[0; 6]).unwrap()).collect();
        let (pool, operands) = (pool.join().unwrap(), operands.join().unwrap());
        done.into_iter().for_each(|t| _ = t.join());
        println!("ready {:?}", at.elapsed());
        let (device, stream) = (gpu.device(), gpu.device().stream().unwrap());
        let time = |count: usize, launch: &dyn Fn() -> Result<(), Error>| {
            let recording = stream.record(|| (0..count).try_for_each(|_| launch())).unwrap();
            let mut t: Vec<_> = (0..4)
                .map(|_| {
                    std::thread::sleep(Duration::from_millis(10));
                    unsafe { recording.replay().unwrap() }
                })
                .skip(1)
                .collect();
            t.sort();
            t[1].as_secs_f64() * 1e6 / count as f64
        };
        let second = pool.duplicate().unwrap();
        for ((name, [m, _, k, e, t], _), prepared) in layers.iter().zip(&prepared) {
            let mut r = fastrand::Rng::with_seed(0);
            let ids: Vec<i64> =
                (0..*m).flat_map(|_| r.choose_multiple(0..*e as i64, *t as usize)).collect();
            let (ids, d, w) = (
                device.upload(bytemuck::cast_slice(&ids)).unwrap(),
                device.allocate(m * k * 2).unwrap(),
                device.allocate(prepared.workspace_bytes()).unwrap(),
            );
            let a = [
                second.address() + (3 << 29),
                pool.address(),
                second.address(),
                ids.address(),
                pool.address(),
                d.address(),
            ];
            println!(
                "moe {name} {:.1}",
                time(if *m > 1000 { 2 + (*e > 8) as usize } else { 5 }, &|| unsafe {
                    prepared.launch(&a, w.address(), stream.get())
                })
            );
        }
        let q = Layer::new(
            &"quantize(x)".parse().unwrap(),
            &[("x", &Array::dense(Bf16, [16384, 7168]))],
        )
        .unwrap()
        .prepare(gpu, &[0; 3])
        .unwrap();
        println!(
            "quantize 16384x7168 {:.1}",
            time(5, &|| unsafe {
                q.launch(
                    &[pool.address(), second.address(), second.address() + (1 << 30)],
                    0,
                    stream.get(),
                )
            })
        );
        let mut benches = Vec::new();
        for ((name, _, _, chosen), operands) in rows.iter().zip(operands) {
            let bench = Bench::of(gpu, operands).unwrap();
            let plans: Vec<_> = chosen.iter().map(|c| c.1.clone()).collect();
            let effort = Effort {
                graph_us: 3000.0,
                warm_ups: 1,
                replays: 3,
                pause: Duration::from_millis(10),
            };
            match bench.time(&plans, effort) {
                Ok(times) => chosen.iter().zip(times).for_each(|((c, _), t)| {
                    println!("{name} {} est {:.0} us {t:.1}", c.config, c.estimate.total_us)
                }),
                Err(e) => println!("{name} {e}"),
            }
            benches.push((name, bench, plans));
        }
        println!("timed {:?}", at.elapsed());
        for (name, bench, plans) in benches.iter().filter(|b| b.0.ends_with("512")) {
            for p in plans.iter().step_by(3) {
                println!(
                    "check {name} {} {:?}",
                    p.config().unwrap(),
                    bench.check(p).map(|c| c.rel_error)
                );
            }
        }
        std::process::exit(0)
    });
}
