//! A state file: a header that vouches for the records behind it.
//!
//! Records are appended and synced, and only then taken into the header. So bytes past the
//! header's length were never confirmed to anyone, and any other mismatch is damage.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use rustix::fs::{AtFlags, OFlags, linkat, renameat, unlinkat};
use serde::{Deserialize, Serialize};

use super::{Folder, Report};

const HEADER_SIZE: usize = 28;

#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub(crate) magic: [u8; 8],
    pub(crate) version: u32,
}

/// Stands for a file's contents, as they were last read or written. Zero is no file.
pub(crate) type Mark = u64;

/// On disk, its own CRC-32 follows it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Header {
    magic: [u8; 8],
    #[serde(with = "postcard::fixint::le")]
    version: u32,
    #[serde(with = "postcard::fixint::le")]
    length: u64,
    #[serde(with = "postcard::fixint::le")]
    crc: u32,
}

impl Header {
    fn new(Format { magic, version }: Format) -> Self {
        Self { magic, version, length: 0, crc: 0 }
    }

    fn with(self, records: &[u8]) -> Self {
        let mut crc = crc32fast::Hasher::new_with_initial(self.crc);
        crc.update(records);
        Self { length: self.length + records.len() as u64, crc: crc.finalize(), ..self }
    }

    fn mark(self) -> Mark {
        u64::from(self.crc) << 32 | u64::from(self.length as u32).max(1)
    }

    fn read(file: &mut File, format: Format) -> io::Result<Self> {
        let mut bytes = [0; HEADER_SIZE];
        file.read_exact(&mut bytes)?;
        match postcard::take_from_bytes::<Self>(&bytes) {
            Ok((header, _)) if header.magic == format.magic && header.bytes()? == bytes => {
                let readable = header.version <= format.version;
                readable
                    .then_some(header)
                    .ok_or(io::Error::new(ErrorKind::InvalidData, "is from a later release"))
            }
            _ => Err(damage("its header is wrong")),
        }
    }

    fn bytes(self) -> io::Result<Vec<u8>> {
        let mut bytes = postcard::to_stdvec(&self).map_err(io::Error::other)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(bytes)
    }

    /// Adds records behind those that this header covers.
    fn extend(self, file: &File, records: &[u8]) -> io::Result<Mark> {
        let extended = self.with(records);
        file.write_all_at(records, HEADER_SIZE as u64 + self.length)?;
        file.sync_data()?;
        file.write_all_at(&extended.bytes()?, 0)?;
        file.sync_data()?;
        Ok(extended.mark())
    }
}

pub(crate) fn encode(mut records: impl Iterator<Item = impl Serialize>) -> io::Result<Vec<u8>> {
    records
        .try_fold(Vec::new(), |bytes, it| postcard::to_extend(&it, bytes))
        .map_err(io::Error::other)
}

fn damage(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("is damaged ({what})"))
}

impl Folder {
    /// Reads a file whole, or not at all. One that is damaged is set aside.
    pub(crate) fn load<T>(
        &self,
        name: &str,
        format: Format,
        parse: impl FnOnce(Vec<u8>) -> Option<T>,
        report: Report<'_>,
    ) -> io::Result<Option<(T, Mark)>> {
        let read = || {
            let mut file = self.open(name, OFlags::RDONLY)?;
            let header = Header::read(&mut file, format)?;
            let mut records = Vec::new();
            file.take(header.length).read_to_end(&mut records)?;
            if Header::new(format).with(&records).mark() != header.mark() {
                return Err(damage("its length or checksum is wrong"));
            }
            Ok((parse(records).ok_or(damage("a record is malformed"))?, header.mark()))
        };
        match read() {
            Ok(loaded) => Ok(Some(loaded)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => match error.kind() {
                ErrorKind::InvalidData => self.set_aside(name, &error.to_string(), report),
                ErrorKind::UnexpectedEof => {
                    self.set_aside(name, "is damaged (it is cut short)", report)
                }
                _ => Err(error),
            }
            .map(|()| None),
        }
        .map_err(|error| self.naming(name, &error))
    }

    /// Appends, unless the file is no longer as `mark` says. With no records it only checks.
    pub(crate) fn append(
        &self,
        name: &str,
        format: Format,
        mark: Mark,
        records: &[u8],
    ) -> io::Result<Option<Mark>> {
        let opened = self.open(name, OFlags::RDWR).and_then(|mut file| {
            let header = Header::read(&mut file, format)?;
            let whole = file.metadata()?.len().saturating_sub(HEADER_SIZE as u64) >= header.length;
            let as_left = header.version == format.version && header.mark() == mark;
            Ok((whole && as_left).then_some((file, header)))
        });
        let Ok(Some((file, header))) = opened else { return Ok(None) };
        if records.is_empty() {
            return Ok(Some(mark));
        }
        header.extend(&file, records).map(Some).map_err(|error| self.naming(name, &error))
    }

    /// Puts a new file in place at once. An old one that is not as `mark` says is kept: set aside
    /// if it is damaged or was never read, and otherwise as `NAME.replaced`.
    pub(crate) fn replace(
        &self,
        name: &str,
        format: Format,
        mark: Mark,
        records: &[u8],
        report: Report<'_>,
    ) -> io::Result<Mark> {
        let draft = format!("{name}.new");
        let discard = || unlinkat(&self.directory, &draft, AtFlags::empty());
        let mut write = || {
            let _ = discard();
            let file = self.open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            let new = Header::new(format).extend(&file, records)?;
            match self.load(name, format, |_| Some(()), report) {
                Ok(Some(_)) if mark == 0 => {
                    self.set_aside(name, "is not one that this nginx has read", report)?
                }
                Ok(Some(((), found))) if found != mark => {
                    let (from, kept) = (&self.directory, format!("{name}.replaced"));
                    let _ = unlinkat(from, &kept, AtFlags::empty());
                    let _ = linkat(from, name, from, &kept, AtFlags::empty());
                }
                _ => {}
            }
            renameat(&self.directory, &draft, &self.directory, name)?;
            self.directory.sync_all()?;
            Ok(new)
        };
        write().map_err(|error| {
            let _ = discard();
            self.naming(name, &error)
        })
    }

    fn set_aside(&self, name: &str, why: &str, report: Report<'_>) -> io::Result<()> {
        let aside = format!("{name}.damaged-{}", jiff::Timestamp::now().as_microsecond());
        renameat(&self.directory, name, &self.directory, &aside)?;
        report(format!(
            "state file {:?} {why} and was set aside as \"{aside}\"",
            self.path.join(name)
        ));
        Ok(())
    }

    fn naming(&self, name: &str, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("state file {:?}: {error}", self.path.join(name)))
    }
}
