//! What outlives a restart. `docs/state.md` describes the files.

mod counts;
mod file;
mod folder;

pub(crate) use counts::Saving;
pub(crate) use file::{Format, encode};
pub(crate) use folder::LOCK_FILE;
pub use folder::{Folder, FolderError};

/// Takes the things that an operator must hear of, though work goes on.
pub type Report<'a> = &'a mut dyn FnMut(String);
