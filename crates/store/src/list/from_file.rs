//! The entries of a list's file.
//!
//! One worker reads the file for all. The memory has two sides: a new version is written to the
//! idle one, and a lookup that finds the version changed under it looks again.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use limits::{Millis, Now};
use rustix::fs::{FallocateFlags, fallocate};

use super::lines::{self, LineError};
use super::ranges::{Range, SharedTable, Table};
use super::{Entry, Key, List, Listing, Until};
use crate::lock::Lock;
use crate::region::{View, close_on_exec};
use crate::turn::Turn;
use crate::{Region, memory_file};

const LARGEST_FILE: u64 = 256 << 20;
const MOST_ENTRIES: usize = 8_000_000;

/// Room for the tables of [`MOST_ENTRIES`], and then for the text, which decoding can triple.
const SIDE_WORDS: usize = 56 << 20;
const MAPPED: u64 = (size_of::<FileHeader>() + 2 * SIDE_WORDS * 8) as u64;
const SIDE_TEXT: u64 = 3 * LARGEST_FILE;

const BETWEEN_CHECKS: Millis = 200;

/// A file that has not changed for this long is taken to be complete.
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

#[repr(C, align(4096))]
pub(crate) struct FileHeader {
    /// Its lowest bit is the side in use.
    version: AtomicU64,
    sides: [Side; 2],
    watch: Watch,
}

struct Side {
    v4: SharedTable,
    v6: SharedTable,
    texts: SharedTable,
    entries: AtomicU64,
    /// The text's checksum above its length.
    text: AtomicU64,
}

#[repr(align(128))]
struct Watch {
    lock: Lock,
    turn: Turn,
    /// The file's stamp when it was last read, well or not, and when it was last looked at.
    read: AtomicU64,
    seen: AtomicU64,
    seen_since: AtomicU64,
}

pub(super) struct FromFile {
    path: PathBuf,
    view: View<FileHeader, AtomicU64>,
}

/// Changes whenever the file does. A file that cannot be looked at has a stamp too.
fn stamp(path: &Path) -> u64 {
    let mut hasher = DefaultHasher::new();
    let status = fs::metadata(path).ok();
    status.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).hash(&mut hasher);
    hasher.finish()
}

#[inline(always)]
fn aligned(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl FromFile {
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let memory = memory_file(".file", MAPPED + 2 * SIDE_TEXT)?;
        close_on_exec(&memory)?;
        Ok(Self {
            path: path.into(),
            view: View::new(Region::new(memory, MAPPED as usize)?.into()),
        })
    }

    pub(super) fn handle(&self) -> Self {
        Self { path: self.path.clone(), view: View::new(self.view.region.clone()) }
    }

    #[inline(always)]
    fn side(&self, version: u64) -> (&Side, &[AtomicU64]) {
        let [even, odd] = &self.view.header().sides;
        let words = self.view.items().get(version as usize % 2 * SIDE_WORDS..).unwrap_or_default();
        (if version.is_multiple_of(2) { even } else { odd }, words)
    }

    /// Reads from one version of the file.
    #[inline(always)]
    fn steadily<T>(&self, read: impl Fn(u64) -> T) -> T {
        loop {
            let version = self.view.header().version.load(Acquire);
            let result = read(version);
            fence(Acquire);
            if self.view.header().version.load(Relaxed) == version {
                return result;
            }
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: Key) -> Option<Until> {
        let seconds = self.steadily(|version| {
            let (side, words) = self.side(version);
            match key {
                Key::Client(address @ IpAddr::V4(_)) => {
                    Table::load(&side.v4).find(words, true, aligned(address))
                }
                Key::Client(address) => Table::load(&side.v6).find(words, false, aligned(address)),
                Key::Text(key) => {
                    Table::load(&side.texts).find(words, false, u128::from(key.0) << 64)
                }
            }
        })?;
        Some(if seconds == u32::MAX { Until::FOREVER } else { Until(u64::from(seconds) * 1000) })
    }

    pub(super) fn entries(&self) -> u64 {
        self.steadily(|version| self.side(version).0.entries.load(Relaxed))
    }

    /// Whole lines from `offset` on, and what tells this text from the file's other versions.
    /// A line that is longer than `size` comes in pieces.
    pub(super) fn lines(&self, offset: u64, size: u64) -> io::Result<(Vec<u8>, u32)> {
        self.steadily(|version| {
            let text = self.side(version).0.text.load(Relaxed);
            let mut bytes =
                vec![0; u64::from(text as u32).saturating_sub(offset).min(size) as usize];
            let start = MAPPED + version % 2 * SIDE_TEXT + offset.min(SIDE_TEXT);
            self.view.region.file.read_exact_at(&mut bytes, start)?;
            bytes.truncate(
                bytes.iter().rposition(|byte| *byte == b'\n').map_or(bytes.len(), |at| at + 1),
            );
            Ok((bytes, (text >> 32) as u32))
        })
    }

    fn read_text(&self) -> Result<String, FileError> {
        let mut bytes = Vec::new();
        let read = fs::metadata(&self.path).and_then(|status| {
            // Opening a pipe would wait for a writer.
            status.is_file().then_some(()).ok_or(io::Error::other("it is not a regular file"))?;
            File::open(&self.path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)
        });
        match read.map_err(|error| FileError::Read(self.path.clone(), error))? as u64 {
            ..=LARGEST_FILE => Ok(lines::decode_text(&bytes)),
            _ => Err(FileError::Size(self.path.clone())),
        }
    }

    fn publish(&self, [v4, v6, texts]: [Vec<Range>; 3], text: &str) -> io::Result<()> {
        let (memory, version) =
            (&self.view.region.file, self.view.header().version.load(Relaxed) + 1);
        let ((side, shared), mut words) = (self.side(version), Vec::new());
        side.entries.store((v4.len() + v6.len() + texts.len()) as u64, Relaxed);
        Table::build(v4, true, &mut words).store(&side.v4);
        Table::build(v6, false, &mut words).store(&side.v6);
        Table::build(texts, false, &mut words).store(&side.texts);
        shared.iter().zip(words).for_each(|(shared, word)| shared.store(word, Relaxed));
        memory.write_all_at(text.as_bytes(), MAPPED + version % 2 * SIDE_TEXT)?;
        side.text
            .store(u64::from(crc32fast::hash(text.as_bytes())) << 32 | text.len() as u64, Relaxed);
        self.view.header().version.store(version, Release);

        let (idle, side_bytes) = ((version + 1) % 2, SIDE_WORDS as u64 * 8);
        let free = |start, length| {
            fallocate(memory, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, start, length)
        };
        free(size_of::<FileHeader>() as u64 + idle * side_bytes, side_bytes)?;
        Ok(free(MAPPED + idle * SIDE_TEXT, SIDE_TEXT)?)
    }
}

impl List {
    /// Reads the file. On any error the entries stay as they were.
    pub(super) fn read_file(&self, file: &FromFile) -> Result<(), FileError> {
        let path = || file.path.clone();
        file.view.header().watch.read.store(stamp(&file.path), Relaxed);
        let mut text = file.read_text()?;
        // A failed download leaves an empty file. One with only a comment is meant.
        if text.trim().is_empty() && file.entries() > 0 {
            return Err(FileError::Empty(path()));
        }
        text.push('\n');

        let [mut v4, mut v6, mut texts] = [const { Vec::new() }; 3];
        for (line, number) in text.lines().zip(1..) {
            let listing = lines::parse(line, self.settings.is_text).map_err(|error| {
                let text =
                    line.trim().chars().take(100).collect::<String>().escape_debug().to_string();
                FileError::Line { path: path(), number, text, error }
            })?;
            let Some(Listing { entry, until, .. }) = listing else { continue };
            let until = until.0.div_ceil(1000).try_into().unwrap_or(u32::MAX);
            match entry {
                Entry::Range(first, length) => {
                    if first.is_ipv4() { &mut v4 } else { &mut v6 }.push(Range::new(
                        aligned(first),
                        length,
                        until,
                    ));
                }
                Entry::Text(_) => {
                    texts.push(Range::new(u128::from(self.fingerprint(&entry).0) << 64, 64, until))
                }
            }
            if v4.len() + v6.len() + texts.len() > MOST_ENTRIES {
                return Err(FileError::Size(path()));
            }
        }
        file.publish([v4, v6, texts], &text).map_err(|error| FileError::Read(path(), error))
    }

    /// Reads the file again if it changed a second ago, and then gives its number of entries.
    /// It blocks.
    pub fn watch_file(&self, now: Now) -> Result<Option<u64>, FileError> {
        let Some(file) = &self.file else { return Ok(None) };
        let watch = &file.view.header().watch;
        if !watch.turn.take(now, BETWEEN_CHECKS) {
            return Ok(None);
        }
        self.index.holding(&watch.lock, || {
            let stamp = stamp(&file.path);
            if watch.seen.swap(stamp, Relaxed) != stamp {
                watch.seen_since.store(now.steady, Relaxed);
            }
            let settled = watch.seen_since.load(Relaxed) + SETTLED <= now.steady;
            if !settled || watch.read.load(Relaxed) == stamp {
                return Ok(None);
            }
            self.read_file(file).map(|()| Some(file.entries()))
        })
    }
}
