//! Makes the manual's tables and chart of GPU speeds from the benchmarks' CSV files.
//!
//! A page has regions from `<!-- figures: KIND SOURCES -->` to `<!-- end of figures -->`. Sources stand
//! on lines of their own, as `FILE` or `LABEL = FILE`. A second file on the line has peers' times.

mod chart;
mod results;
mod tables;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::results::Results;
use crate::workspace::Workspace;

const START: &str = "\n<!-- figures: ";
const END: &str = "<!-- end of figures -->";
const CHART: &str = "docs/img/speed.svg";

pub(crate) fn update(workspace: &Workspace, only_check: bool) -> Result<()> {
    let sh = &workspace.sh;
    let (root, mut files) = (sh.current_dir(), Vec::<(PathBuf, String)>::new());
    for page in workspace.pages()? {
        let text = rewrite(&sh.read_file(&page)?, |kind, sources| {
            let sources = read(&root.join("docs/figures"), sources)?;
            if kind != "chart" {
                return tables::write(kind, &sources);
            }
            ensure!(page == root.join("README.md"), "only README.md has a chart");
            files.push((root.join(CHART), chart::draw(&sources)));
            Ok(format!("![Speed-ups as geometric means, each with its worst row]({CHART})\n"))
        });
        files.push((page.clone(), text.with_context(|| page.display().to_string())?));
    }
    files.retain(|(path, text)| sh.read_file(path).ok().as_ref() != Some(text));
    for (path, text) in files {
        ensure!(!only_check, "{} is stale: run `cargo xtask figures`", path.display());
        sh.write_file(&path, text)?;
        println!("{}", path.display());
    }
    Ok(())
}

/// `page` with each region's contents made anew from its kind and its sources.
fn rewrite(page: &str, mut make: impl FnMut(&str, &str) -> Result<String>) -> Result<String> {
    let mut parts = page.split(START);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let Some(((request, _), after)) = part
            .split_once(END)
            .and_then(|(region, after)| Some((region.split_once("-->")?, after)))
        else {
            bail!("a region lacks `{END}`");
        };
        let (kind, sources) = request.split_once(char::is_whitespace).unwrap_or((request, ""));
        text += &format!("{START}{request}-->\n\n{}\n{END}{after}", make(kind, sources)?);
    }
    Ok(text)
}

fn read(folder: &Path, sources: &str) -> Result<Vec<Results>> {
    let lines = sources.lines().map(str::trim).filter(|line| !line.is_empty());
    let all = lines.map(|line| {
        let (label, files) = line.rsplit_once('=').unwrap_or(("", line));
        let paths: Vec<_> = files.split_whitespace().map(|file| folder.join(file)).collect();
        Results::read(label.trim(), &paths).with_context(|| files.trim().to_owned())
    });
    let all: Vec<_> = all.collect::<Result<_>>()?;
    ensure!(!all.is_empty(), "a region names no file");
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(kind: &str, files: &[&str]) -> Result<String> {
        let sh = xshell::Shell::new()?;
        let folder = sh.create_temp_dir()?;
        for (name, text) in ["a", "b"].iter().zip(files) {
            sh.write_file(folder.path().join(name), text)?;
        }
        let page = format!("#{START}{kind} {} -->old{END}.", ["a", "b"][..files.len()].join(" "));
        let make = |kind: &str, sources: &str| tables::write(kind, &read(folder.path(), sources)?);
        let once = rewrite(&page, make)?;
        assert_eq!(rewrite(&once, make)?, once);
        Ok(once)
    }

    #[test]
    fn products_have_a_geometric_mean_and_a_worst_row_and_must_have_run() {
        let bench = "name,status,time_us,cublas_us,floor_us,apart_us,cublas_apart_us
thin-0,ok,1,8,1,2,2
thin-1,ok,4,2,1,8,2
";
        let text = table("groups", &[bench]).unwrap();
        assert!(text.contains("| thin | 2 | 2.00x | 0.50x | 0.50x | 0.25x | 50% |"), "{text}");
        assert!(table("groups", &[&bench.replacen("ok", "wrong", 1)]).is_err());
    }

    #[test]
    fn a_peer_that_ran_beside_us_replaces_its_stored_time() {
        let run = "kind,name,peer,time_us\nmoe,x,floor,1\nmoe,x,kernkit,10\nmoe,x,torch,40\n";
        let stored = "kind,name,peer,time_us\nmoe,x,torch,20\nmoe,x,other,30\n";
        assert!(table("groups", &[run]).unwrap().contains("| moe | 1 | 4.00x | 4.00x |"));
        assert!(table("groups", &[run, stored]).unwrap().contains("| moe | 1 | 3.00x | 3.00x |"));
    }
}
