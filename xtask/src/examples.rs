//! Runs the manual's command examples.

use std::{env, path::Path};

use anyhow::{Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd, TextMergeStream};
use xshell::cmd;

use crate::workspace::Workspace;

/// Runs each block in a shell of its own, in order, from the root and with `kernkit` on PATH.
pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    let sh = &workspace.sh;
    let (kernkit, inherited) = (workspace.kernkit()?, sh.var("PATH")?);
    let folders = kernkit.parent().map(Path::to_owned).into_iter();
    let path = env::join_paths(folders.chain(env::split_paths(&inherited)))?;
    sh.create_dir("out")?;

    let released = sh.current_dir().join("tests/released/manual.md");
    let mut failed = Vec::new();
    for page in workspace.pages()?.into_iter().chain([released]) {
        for (index, script) in shell_blocks(&sh.read_file(&page)?).iter().enumerate() {
            let name = format!("{}, sh block {}", page.display(), index + 1);
            println!("{name}");
            let shell = cmd!(sh, "bash -euxo pipefail -c {script}").env("PATH", &path);
            if shell.quiet().run().is_err() {
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "these examples failed:\n{}", failed.join("\n"));
    Ok(())
}

fn shell_blocks(markdown: &str) -> Vec<String> {
    let (mut blocks, mut is_inside) = (Vec::new(), false);
    for event in TextMergeStream::new(Parser::new(markdown)) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                is_inside = &*language == "sh";
            }
            Event::End(TagEnd::CodeBlock) => is_inside = false,
            Event::Text(script) if is_inside => blocks.push(script.into_string()),
            _ => {}
        }
    }
    blocks
}

#[test]
fn only_sh_blocks_are_taken_also_from_lists() {
    let markdown = "```sh\na\nb\n```\nprose\n```text\nc\n```\n- item\n  ```sh\n  d\n  e\n  ```\n";
    assert_eq!(shell_blocks(markdown), ["a\nb\n", "d\ne\n"]);
}
