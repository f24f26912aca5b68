//! Turns the text of a list's file into its tables, or says what is wrong with it.

use limits::Now;

use super::List;
use super::download::{self, DownloadError, Finding};
use super::from_file::{FromFile, MOST_ENTRIES, aligned};
use super::lines::{self, Line, LineError};
use super::ranges::Range;
use super::reading::{FileError, ListFile};
use super::warnings::{Concern, FileWarning, add_first};
use crate::keys::entry::Entry;

/// A version of the file that has taken effect.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub entries: u64,
    pub warnings: Vec<FileWarning>,
    /// Whether the version before had no such warnings.
    pub warnings_are_new: bool,
}

impl ListFile {
    fn error_at(&self, number: usize, line: &str, error: LineError) -> FileError {
        let start: String = line.trim().chars().take(100).collect();
        let text = start.escape_debug().to_string();
        FileError::Line { path: self.path.clone(), number, text, error }
    }

    fn download_error(&self, (number, line, error): Finding<'_>) -> FileError {
        self.error_at(number, line, error.into())
    }
}

impl List {
    /// Makes `text` the version in force, unless a comparison with the version `before` shows a
    /// failed download. On any error the entries stay as they were.
    pub(super) fn load_text(
        &self,
        file: &FromFile,
        text: &str,
        before: Option<&FromFile>,
        now: Now,
    ) -> Result<Loaded, FileError> {
        let source = &file.source;
        let unread = |error| FileError::Read(source.path.clone(), error);
        let wrong_content =
            || download::find_wrong_content(text).map(|it| source.download_error(it));
        if self.settings.is_text
            && let Some(error) = wrong_content()
        {
            return Err(error);
        }
        let parsed = self.parse_text(source, text, now);
        let (tables, warnings) = parsed.map_err(|error| wrong_content().unwrap_or(error))?;
        let entries = tables.iter().map(Vec::len).sum::<usize>() as u64;

        if let Some(before) = before.filter(|before| before.entries() > 0) {
            // A file with only a comment is meant to be empty.
            if text.trim().is_empty() {
                return Err(FileError::Empty(source.path.clone()));
            }
            if !text.ends_with('\n') {
                let (old_text, removed) =
                    (before.text().map_err(unread)?, before.entries().saturating_sub(entries));
                if let Some(finding) = download::find_cut(text, &old_text, removed) {
                    return Err(source.download_error(finding));
                }
            }
        }
        file.publish(tables, text).map_err(unread)?;
        let warnings_are_new = file.watch().remember(&warnings);
        Ok(Loaded { entries, warnings, warnings_are_new })
    }

    /// Returns the IPv4 ranges, IPv6 ranges and texts of a file, and its warnings.
    fn parse_text(
        &self,
        source: &ListFile,
        text: &str,
        now: Now,
    ) -> Result<([Vec<Range>; 3], Vec<FileWarning>), FileError> {
        let ([mut v4, mut v6, mut texts], mut warnings) = ([const { Vec::new() }; 3], Vec::new());
        for (written, number) in text.split_inclusive('\n').zip(1..) {
            let invalid = |error| source.error_at(number, written, error);
            let Some(line) = self.parse_line(written).map_err(invalid)? else { continue };
            let (entry, until) = (&line.listing.entry, line.listing.until);
            for concern in self.concerns(&line).into_iter().flatten() {
                if concern == Concern::RangeAmongTexts && source.key_is_address {
                    return Err(invalid(LineError::RangeForAddressKey));
                }
                if until.is_ahead(now) {
                    add_first(&mut warnings, concern, entry, &source.path, number);
                }
            }

            let (table, first, length) = match *entry {
                Entry::Range(first, length) if first.is_ipv4() => (&mut v4, aligned(first), length),
                Entry::Range(first, length) => (&mut v6, aligned(first), length),
                Entry::Text(_) => (&mut texts, u128::from(self.fingerprint(entry).0) << 64, 64),
            };
            let seconds = until.0.div_ceil(1000).try_into().unwrap_or(u32::MAX);
            table.push(Range::new(first, length, seconds));
            if v4.len() + v6.len() + texts.len() > MOST_ENTRIES {
                return Err(FileError::Size(source.path.clone()));
            }
        }
        Ok(([v4, v6, texts], warnings))
    }

    /// Parses a line, given with its line break if it has one.
    fn parse_line(&self, written: &str) -> Result<Option<Line>, LineError> {
        let is_text = self.settings.is_text;
        if is_text && download::starts_document(written) {
            return Err(DownloadError::Markup.into());
        }
        match lines::parse(written, is_text) {
            Err(error @ LineError::Download(_)) => Err(error),
            Err(error) if !written.ends_with('\n') => Err(LineError::Unfinished(error.into())),
            outcome => outcome,
        }
    }
}
