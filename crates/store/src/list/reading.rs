//! Reading a list's file, and reading it again when it has changed.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use limits::{Millis, Now};

use super::from_file::{FromFile, LARGEST_FILE, MOST_ENTRIES, aligned};
use super::lines::{self, LineError};
use super::ranges::Range;
use super::{Entry, List, Listing};
use crate::lock::Lock;
use crate::turn::Turn;

const BETWEEN_CHECKS: Millis = 200;

/// A file that has not changed for this long is taken to be complete. One that could not be
/// read is tried again as often.
const SETTLED: Millis = 1000;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("invalid entry \"{text}\" in {}:{number}, {error}", path.display())]
    Line { path: PathBuf, number: usize, text: String, error: LineError },
    #[error("cannot read {0:?}: {1}")]
    Read(PathBuf, io::Error),
    #[error("{0:?} is too large, expected at most 256 MiB and {MOST_ENTRIES} entries")]
    Size(PathBuf),
    #[error("{0:?} has turned empty")]
    Empty(PathBuf),
}

/// The file's stamps: when it was last looked at, judged, and found unreadable.
#[repr(align(128))]
pub(super) struct Watch {
    lock: Lock,
    turn: Turn,
    seen: AtomicU64,
    seen_since: AtomicU64,
    judged: AtomicU64,
    unreadable: AtomicU64,
}

/// Changes whenever the file does. A file that cannot be looked at has a stamp too.
fn stamp(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    let status = fs::metadata(path).ok();
    status.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).hash(&mut hasher);
    hasher.finish()
}

fn open(path: &Path) -> io::Result<File> {
    // Opening a pipe would wait for a writer.
    if fs::metadata(path)?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

fn read_text(path: &Path) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    let read = open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    match read.map_err(|error| FileError::Read(path.into(), error))? as u64 {
        ..=LARGEST_FILE => Ok(lines::decode_text(&bytes)),
        _ => Err(FileError::Size(path.into())),
    }
}

/// A failed download leaves an empty file. One with only a comment is meant.
fn has_turned_empty(text: &str, before: &FromFile) -> bool {
    text.trim().is_empty() && before.entries() > 0
}

impl List {
    /// Adds the entries of a file, which [`List::watch_file`] keeps up to date. If it has turned
    /// empty since the `previous` configuration read it, those entries stay, with a warning.
    pub fn with_file(
        self,
        path: &Path,
        previous: Option<&Self>,
    ) -> Result<(Self, Option<FileError>), FileError> {
        let unread = |error| FileError::Read(path.into(), error);
        let file = FromFile::new(path).map_err(unread)?;
        file.watch().judged.store(stamp(path), Relaxed);
        let mut text = read_text(path)?;
        let before = previous.and_then(|list| list.file.as_ref());
        let before = before.filter(|before| before.path == path && has_turned_empty(&text, before));
        if let Some(before) = before {
            text = lines::decode_text(&before.lines(0, u64::MAX).map_err(unread)?.0);
        }
        self.take_in(&file, text)?;
        Ok((Self { file: Some(file), ..self }, before.map(|_| FileError::Empty(path.into()))))
    }

    /// On any error the entries stay as they were.
    fn take_in(&self, file: &FromFile, mut text: String) -> Result<(), FileError> {
        let path = || file.path.clone();
        if !text.ends_with('\n') {
            text.push('\n');
        }
        let [mut v4, mut v6, mut texts] = [const { Vec::new() }; 3];
        for (line, number) in text.lines().zip(1..) {
            let listing = lines::parse(line, self.settings.is_text).map_err(|error| {
                let start: String = line.trim().chars().take(100).collect();
                FileError::Line {
                    path: path(),
                    number,
                    text: start.escape_debug().to_string(),
                    error,
                }
            })?;
            let Some(Listing { entry, until, .. }) = listing else { continue };
            let (table, first, length) = match entry {
                Entry::Range(first, length) if first.is_ipv4() => (&mut v4, aligned(first), length),
                Entry::Range(first, length) => (&mut v6, aligned(first), length),
                Entry::Text(_) => (&mut texts, u128::from(self.fingerprint(&entry).0) << 64, 64),
            };
            table.push(Range::new(
                first,
                length,
                until.0.div_ceil(1000).try_into().unwrap_or(u32::MAX),
            ));
            if v4.len() + v6.len() + texts.len() > MOST_ENTRIES {
                return Err(FileError::Size(path()));
            }
        }
        file.publish([v4, v6, texts], &text).map_err(|error| FileError::Read(path(), error))
    }

    /// Whether this process could read the file again. The master may have had more rights.
    pub fn check_file(&self) -> Result<(), FileError> {
        let Some(file) = &self.file else { return Ok(()) };
        let Err(error) = open(&file.path) else { return Ok(()) };
        let stamp = stamp(&file.path);
        if file.watch().unreadable.swap(stamp, Relaxed) == stamp {
            Ok(())
        } else {
            Err(FileError::Read(file.path.clone(), error))
        }
    }

    /// Reads the file again if it changed a second ago, and then gives its number of entries.
    /// An error is given once for each state of the file. It blocks.
    pub fn watch_file(&self, now: Now) -> Result<Option<u64>, FileError> {
        let Some(file) =
            self.file.as_ref().filter(|file| file.watch().turn.take(now, BETWEEN_CHECKS))
        else {
            return Ok(None);
        };
        let watch = file.watch();
        self.index.holding(&watch.lock, || {
            let seen = stamp(&file.path);
            if watch.seen.swap(seen, Relaxed) != seen {
                watch.seen_since.store(now.steady, Relaxed);
            }
            if watch.seen_since.load(Relaxed) + SETTLED > now.steady
                || watch.judged.load(Relaxed) == seen
            {
                return Ok(None);
            }

            let outcome = match read_text(&file.path) {
                // Half of a line can be a valid entry.
                _ if stamp(&file.path) != seen => return Ok(None),
                Ok(text) if has_turned_empty(&text, file) => {
                    Err(FileError::Empty(file.path.clone()))
                }
                text => text.and_then(|text| self.take_in(file, text)),
            };
            if let Err(FileError::Read(..)) = outcome {
                // It may pass, as running out of descriptors does.
                watch.seen_since.store(now.steady, Relaxed);
                if watch.unreadable.swap(seen, Relaxed) == seen {
                    return Ok(None);
                }
            } else {
                watch.judged.store(seen, Relaxed);
            }
            outcome.map(|()| Some(file.entries()))
        })
    }
}
