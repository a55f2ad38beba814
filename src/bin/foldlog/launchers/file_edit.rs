//! One change to one file, which can be shown before it is made.

use std::{
    fmt, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

pub struct FileEdit {
    path: PathBuf,
    /// `None` removes the file.
    content: Option<Vec<u8>>,
    is_program: bool,
    /// How many of the folders above a removed file go with it, if they are empty.
    empty_folders: usize,
    purpose: String,
}

impl FileEdit {
    pub fn write(path: PathBuf, content: impl Into<Vec<u8>>, purpose: impl Into<String>) -> Self {
        Self { content: Some(content.into()), ..Self::remove(path, purpose) }
    }

    pub fn write_program(path: PathBuf, content: String, purpose: String) -> Self {
        Self { is_program: true, ..Self::write(path, content, purpose) }
    }

    pub fn remove(path: PathBuf, purpose: impl Into<String>) -> Self {
        Self { path, content: None, is_program: false, empty_folders: 0, purpose: purpose.into() }
    }

    /// Writes what is left of a user's file. If that is only the `seed` with which foldlog began it, the file goes.
    pub fn restore(path: PathBuf, content: Vec<u8>, seed: &str, purpose: &str) -> Self {
        if content == seed.as_bytes() {
            Self::remove(path, "foldlog made it")
        } else {
            Self::write(path, content, purpose)
        }
    }

    pub fn with_empty_folders(self, count: usize) -> Self {
        Self { empty_folders: count, ..self }
    }

    pub fn changes_something(&self) -> bool {
        fs::read(&self.path).ok() != self.content
    }

    pub fn apply(&self) -> Result<()> {
        let done = match &self.content {
            Some(content) => self.replace(content),
            None => fs::remove_file(&self.path),
        };
        done.with_context(|| format!("cannot change {}", self.path.display()))?;
        // A folder that holds something else, such as the store, stays.
        let _ = self.path.ancestors().skip(1).take(self.empty_folders).try_for_each(fs::remove_dir);
        Ok(())
    }

    /// Replaces the file in one step, so that a full disk cannot leave half of it. A link stays a link.
    fn replace(&self, content: &[u8]) -> io::Result<()> {
        let path = fs::canonicalize(&self.path).unwrap_or(self.path.clone());
        let folder = path.with_file_name("");
        fs::create_dir_all(&folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        if let Ok(old) = fs::metadata(&path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        #[cfg(unix)]
        if self.is_program {
            file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    }
}

impl fmt::Display for FileEdit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = match (&self.content, self.path.exists()) {
            (None, _) => "remove",
            (Some(_), true) => "change",
            (Some(_), false) => "create",
        };
        write!(f, "{verb} {} ({})", self.path.display(), self.purpose)
    }
}

/// A file's bytes, or `None` if there is no such file. Any other failure is an error, so that a file which cannot be
/// read is never written over.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Whether the user, or a tool that manages the user's files, has made a file read-only.
pub fn is_read_only(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.permissions().readonly())
}
