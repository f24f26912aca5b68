//! Metrics that every worker adds to and any may read, in memory that outlives reloads.
//!
//! Each rule, list and Redis has a panel: some words that all workers share, and then a row of
//! counters for each worker, so that no two write the same cache line. A new worker takes over
//! the row of one that has ended, and so totals only rise.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{fs::File, io};

use rapidhash::v3::rapidhash_v3;
use zerocopy::FromBytes;

use crate::memory::lock::{Roll, Ticket};
use crate::memory::region::{Inheritance, Region, View, close_on_exec, memory_file};
use crate::table::zone::ZoneError;

/// Changes with anything here, or in a panel, that another binary would misread.
const LAYOUT: u64 = u64::from_le_bytes(*b"thrtl-b1");

/// No zone or list has this name.
const FILE: &str = "live.figures";

/// Room for the most that a configuration may have, and for as many new ones at a reload.
const PANELS: usize = 2 * Stats::MOST_BLOCKS;

/// In words. Workers past the last row share it.
pub(crate) const HEAD: usize = 1024;
const ROWS: usize = 256;
pub(crate) const ROW: usize = 32;
const PANEL: usize = HEAD + ROWS * ROW;

/// A panel's name and the last configuration that had it.
const DIRECTORY: usize = 2 * PANELS;

/// Address space only: a page takes memory once it is used.
const SIZE: usize = 4096 + 8 * (DIRECTORY + PANELS * PANEL);

/// The first counters of a row are levels, which count only while their worker lives.
pub const LEVELS: usize = 2;

/// Where this process's row starts in a panel.
static OWN_ROW: AtomicUsize = AtomicUsize::new(HEAD);

#[derive(FromBytes)]
#[repr(C, align(4096))]
struct Header {
    layout: AtomicU64,
    /// How many configurations have used the board.
    editions: AtomicU64,
    panels: AtomicU64,
    rows: AtomicU64,
    /// How many times the [`Lead`] has been taken.
    leads: AtomicU64,
    secret: AtomicU64,
}

#[derive(Clone)]
pub struct Stats(View<Header, AtomicU64>);

#[derive(Clone)]
pub struct StatsBlock {
    board: Stats,
    start: usize,
}

impl Stats {
    pub const MOST_BLOCKS: usize = 12_288;

    pub fn create() -> Result<Self, ZoneError> {
        let board = Self::map(memory_file(FILE, SIZE as u64)?)?;
        board.0.header().secret.store(getrandom::u64()?, Relaxed);
        board.0.header().layout.store(LAYOUT, Relaxed);
        Ok(board)
    }

    /// The board of the binary before this one, if it has one.
    pub fn inherit(from: &mut Inheritance) -> Option<Result<Self, ZoneError>> {
        let is_ours = |board: &Self| board.0.header().layout.load(Relaxed) == LAYOUT;
        let board = Self::map(from.take(FILE)?);
        Some(board.and_then(|board| Some(board).filter(is_ours).ok_or(ZoneError::Layout)))
    }

    fn map(file: File) -> Result<Self, ZoneError> {
        Ok(Self(View::new(Region::new(file, SIZE)?.into())))
    }

    /// Random, and the same through reloads.
    pub fn secret(&self) -> u64 {
        self.0.header().secret.load(Relaxed)
    }

    fn directory(&self) -> &[[AtomicU64; 2]] {
        let used = self.0.header().panels.load(Relaxed) as usize;
        self.0.items().as_chunks().0.get(..used.min(PANELS)).unwrap_or_default()
    }

    fn panel(&self, index: usize) -> StatsBlock {
        StatsBlock { board: self.clone(), start: DIRECTORY + index * PANEL }
    }

    /// The panels of a new configuration, by name. A name that is new gets an unused panel, or
    /// else the one that has been out of use for longest.
    pub fn blocks(&self, names: &[String]) -> Vec<StatsBlock> {
        let header = self.0.header();
        let edition = header.editions.fetch_add(1, Relaxed) + 1;
        let hashes = self.directory().iter().map(|[name, _]| name.load(Relaxed));
        let known: ahash::AHashMap<_, _> = hashes.zip(0..).collect();
        let take = |index: usize, name: &String| {
            if let Some([own, last]) = self.directory().get(index) {
                own.store(rapidhash_v3(name.as_bytes()), Relaxed);
                last.store(edition, Relaxed);
            }
            self.panel(index)
        };
        let find = |name: &String| Some(take(*known.get(&rapidhash_v3(name.as_bytes()))?, name));
        let found: Vec<_> = names.iter().map(find).collect();
        let add = |name| match header.panels.fetch_add(1, Relaxed) as usize {
            index @ ..PANELS => take(index, name),
            _ => {
                let entries = self.directory().iter().zip(0..);
                let oldest = entries.min_by_key(|([_, last], _)| last.load(Relaxed));
                take(oldest.map_or(0, |(_, index)| index), name).wiped()
            }
        };
        names.iter().zip(found).map(|(name, panel)| panel.unwrap_or_else(|| add(name))).collect()
    }

    /// Gives a freshly forked worker the first row that no live process has.
    pub fn join(&self) -> io::Result<()> {
        let region = &self.0.region;
        close_on_exec(&region.file)?;
        let row = (0..ROWS).find(|row| region.enrol(ticket(*row)).is_ok());
        OWN_ROW.store(HEAD + row.unwrap_or(ROWS - 1) * ROW, Relaxed);
        self.0.header().rows.fetch_max(row.map_or(ROWS, |row| row + 1) as u64, Relaxed);
        for index in (0..self.directory().len()).filter(|_| row.is_some()) {
            let panel = self.panel(index);
            (0..LEVELS).filter_map(|level| panel.own(level)).for_each(|it| it.store(0, Relaxed));
        }
        Ok(())
    }

    /// For each row that has been used, whether its worker lives.
    pub fn live_rows(&self) -> Vec<bool> {
        let rows = (self.0.header().rows.load(Relaxed) as usize).clamp(1, ROWS);
        (0..rows).map(|row| self.0.region.is_alive(ticket(row))).collect()
    }
}

/// The right to do what a node does once. It is with the process that took it last, and when
/// that one has ended, with any other that has ever had it.
pub struct Lead {
    board: Stats,
    own: AtomicU64,
}

impl Lead {
    pub fn take(board: &Stats) -> Self {
        let lead = Self { board: board.clone(), own: AtomicU64::new(0) };
        lead.renew();
        lead
    }

    fn renew(&self) {
        let number = self.board.0.header().leads.fetch_add(1, Relaxed) + 1;
        let _ = self.board.0.region.enrol(ticket(ROWS + number as usize));
        self.own.store(number, Relaxed);
    }

    pub fn is_held(&self) -> bool {
        let latest = self.board.0.header().leads.load(Relaxed);
        if latest != self.own.load(Relaxed) {
            if self.board.0.region.is_alive(ticket(ROWS + latest as usize)) {
                return false;
            }
            self.renew();
        }
        true
    }
}

fn ticket(row: usize) -> Ticket {
    Ticket::MIN.saturating_add(row as u32)
}

impl StatsBlock {
    /// The words that all workers share.
    pub fn head(&self) -> &[AtomicU64] {
        self.board.0.items().get(self.start..self.start + HEAD).unwrap_or_default()
    }

    #[inline(always)]
    fn own(&self, counter: usize) -> Option<&AtomicU64> {
        self.board.0.items().get(self.start + OWN_ROW.load(Relaxed) + counter)
    }

    /// Adds to one of this worker's counters.
    #[inline(always)]
    pub fn add(&self, counter: usize, amount: i64) {
        self.own(counter).inspect(|word| _ = word.fetch_add(amount as u64, Relaxed));
    }

    /// Each counter, summed over the rows of a [`Stats::live_rows`].
    pub fn totals(&self, living: &[bool]) -> [u64; ROW] {
        let rows = self.board.0.items().get(self.start + HEAD..).unwrap_or_default();
        let mut totals = [0u64; ROW];
        for (row, lives) in rows.chunks(ROW).zip(living) {
            for (total, word) in totals.iter_mut().zip(row).skip(if *lives { 0 } else { LEVELS }) {
                *total = total.wrapping_add(word.load(Relaxed));
            }
        }
        totals
    }

    fn wiped(self) -> Self {
        let used = HEAD + self.board.live_rows().len() * ROW;
        let words = self.board.0.items().iter().skip(self.start).take(used);
        words.for_each(|word| word.store(0, Relaxed));
        self
    }
}
