//! Small checksummed blocks of records, so that damage to a file costs only the blocks it touches.

/// Starts every block, so that a reader can find the next one after damage. UTF-8 has no 0xf5.
const MARKER: [u8; 2] = [0xf5, 0xb1];

/// The marker, the length of the records, and their checksum.
const FRAME_SIZE: usize = 8;

/// A block ends at the first record that brings it to this size: about a dozen bans or keys.
/// The frame then adds 3% to a file.
const TARGET_SIZE: usize = 256;

/// Far more than the longest record. It bounds the work that a false marker can cause.
const LARGEST: usize = 1 << 14;

/// The file type's magic is part of the checksum, so one type's blocks never pass as another's.
fn checksum(magic: [u8; 8], records: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&magic);
    crc.update(records);
    crc.finalize().to_le_bytes()
}

/// Builds the bytes that follow a file's header, one encoded record at a time.
pub(crate) struct BlockWriter {
    /// `None` writes bare records, as the formats from before blocks have them.
    magic: Option<[u8; 8]>,
    written: Vec<u8>,
    open: Vec<u8>,
    duplicate_open: bool,
}

impl BlockWriter {
    pub(super) fn new(magic: Option<[u8; 8]>) -> Self {
        Self { magic, written: Vec::new(), open: Vec::new(), duplicate_open: false }
    }

    pub(crate) fn push(&mut self, record: &[u8]) {
        self.open.extend(record);
        if self.open.len() >= TARGET_SIZE {
            self.end_block();
        }
    }

    /// Adds a record that must survive damage to one block. Its block is written twice.
    pub(crate) fn push_duplicated(&mut self, record: &[u8]) {
        self.duplicate_open = true;
        self.push(record);
    }

    pub(crate) fn end_block(&mut self) {
        match self.magic {
            None => self.written.extend(&self.open),
            Some(_) if self.open.is_empty() => {}
            Some(magic) => {
                for _ in 0..=u8::from(self.duplicate_open) {
                    self.written.extend(MARKER);
                    self.written.extend((self.open.len() as u16).to_le_bytes());
                    self.written.extend(checksum(magic, &self.open));
                    self.written.extend(&self.open);
                }
            }
        }
        self.open.clear();
        self.duplicate_open = false;
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        self.end_block();
        self.written
    }
}

/// The records of the sound block at the start of `bytes`, and the bytes after it.
fn take_block(magic: [u8; 8], bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.strip_prefix(&MARKER)?.split_first_chunk()?;
    let (crc, rest) = rest.split_first_chunk()?;
    let (records, rest) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    (records.len() <= LARGEST && checksum(magic, records) == *crc).then_some((records, rest))
}

/// What the sound blocks of a file hold.
#[derive(Default)]
pub(super) struct SoundBlocks {
    /// End to end. Those of a duplicated block are here once.
    pub(super) records: Vec<u8>,
    /// The size of the blocks that `records` came from, with their frames.
    pub(super) distinct_size: u64,
    /// Whether some bytes were part of no sound block.
    pub(super) has_gaps: bool,
}

pub(super) fn read_blocks(magic: [u8; 8], mut bytes: &[u8]) -> SoundBlocks {
    let (mut found, mut previous) = (SoundBlocks::default(), None);
    while let Some((_, after_one_byte)) = bytes.split_first() {
        let Some((records, rest)) = take_block(magic, bytes) else {
            (found.has_gaps, bytes) = (true, after_one_byte);
            continue;
        };
        if previous != Some(records) {
            found.records.extend(records);
            found.distinct_size += (FRAME_SIZE + records.len()) as u64;
        }
        (previous, bytes) = (Some(records), rest);
    }
    found
}
