//! Reading inputs within a size limit, and writing outputs whole or not at all.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};

/// The most that a text input may hold, after decompression.
const MAX_TEXT_BYTES: u64 = 1 << 30;

/// The text of a file, of a `.gz` file, or of standard input for `-`.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else if has_extension(path, "gz") {
            Box::new(flate2::read::MultiGzDecoder::new(File::open(path)?))
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        source.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "larger than the limit of 1 GiB");
        Ok(core_types::table::decode(&bytes).into_owned())
    };
    read().in_file(path)
}

/// Whether the name ends in `.extension`, in any case.
pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Replaces `path` by `contents`, or leaves it as it was.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |out| Ok(out.write_all(contents.as_ref())?))
}

/// Replaces `path` by what `fill` writes, or leaves it as it was. A `.gz` file is compressed.
pub(crate) fn write_with(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let fill = |file: &File| -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, file);
        if has_extension(path, "gz") {
            let packer = flate2::write::GzEncoder::new(&mut out, flate2::Compression::fast());
            let mut packer = BufWriter::new(packer);
            fill(&mut packer)?;
            packer.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        } else {
            fill(&mut out)?;
        }
        Ok(out.flush()?)
    };
    let replace = || {
        let existing = fs::metadata(path).ok();
        // Renaming over a device or a pipe would destroy it.
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return fill(&File::create(path)?);
        }
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().unwrap_or(&target);
        let draft = tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?;
        if let Some(existing) = existing {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        fill(draft.as_file())?;
        draft.persist(&target)?;
        Ok(())
    };
    replace().in_file(path)
}

/// Puts a file's name in front of an error.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(Into::into).with_context(|| path.display().to_string())
    }
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_no_draft() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plan.csv");
    write(&path, "old").unwrap();
    let outcome = write_with(&path, |out| {
        out.write_all(&vec![b'x'; 1 << 20])?;
        assert_eq!(read_text(&path)?, "old");
        anyhow::bail!("interrupted")
    });
    assert_eq!(outcome.unwrap_err().root_cause().to_string(), "interrupted");
    assert_eq!(read_text(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
