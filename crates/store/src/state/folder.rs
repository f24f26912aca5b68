//! The state folder, which belongs to one running nginx.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use rustix::fs::{Access, AtFlags, Mode, OFlags, accessat, openat};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::geteuid;

use crate::Inheritance;
use crate::region::close_on_exec;

pub(crate) const LOCK_FILE: &str = "throttle.lock";

/// An nginx that has been told to stop gets this many tenths of a second to let go.
const PATIENCE: u32 = 30;

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("another nginx is using it, or is still shutting down (see worker_shutdown_timeout)")]
    Busy,
    #[error("it belongs to user {0}, and the workers run as user {1} (chown -R hands it over)")]
    Owner(u32, u32),
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Files are opened relative to the folder's descriptor, so workers need no way to it by path.
pub struct Folder {
    pub(super) path: PathBuf,
    pub(super) directory: File,
    /// Workers and a new binary inherit the open file, and with it the lock.
    lock: Option<File>,
}

impl Folder {
    /// Makes the folder if need be, and checks that the workers can write to it.
    /// `worker` is their user, which counts only if this process is root's.
    pub fn prepare(path: &Path, worker: u32) -> Result<Self, FolderError> {
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            Err(_) => {}
            Ok(()) => drop(File::open(path.join("..")).and_then(|parent| parent.sync_all())),
        }
        // A new volume has that one entry.
        let is_empty = fs::read_dir(path)?.flatten().all(|it| it.file_name() == "lost+found");
        let directory = File::open(path)?;
        accessat(&directory, ".", Access::WRITE_OK, AtFlags::EACCESS).map_err(io::Error::from)?;

        let worker = if geteuid().is_root() { worker } else { geteuid().as_raw() };
        match directory.metadata()?.uid() {
            owner if owner == worker => {}
            // Giving away a folder that holds anything else, such as /var/lib, would do harm.
            0 if geteuid().is_root() && (is_empty || path.join(LOCK_FILE).exists()) => {
                fchown(&directory, Some(worker), None)?;
            }
            // A container's volume is often root's, and open to all.
            0 if !geteuid().is_root() => {}
            owner => return Err(FolderError::Owner(owner, worker)),
        }
        Ok(Self { path: path.into(), directory, lock: None })
    }

    /// Claims the folder. The configuration or binary before this one may have it already.
    pub fn lock(
        mut self,
        previous: Option<&Self>,
        inheritance: &mut Inheritance,
    ) -> Result<Self, FolderError> {
        let identity = |file: &File| file.metadata().map(|it| (it.dev(), it.ino())).ok();
        // NFS locks only a file that is open for writing, which one made by root cannot be.
        let open = |access| self.open(LOCK_FILE, access | OFlags::CREATE);
        let file = open(OFlags::RDWR).or_else(|_| open(OFlags::RDONLY))?;
        let held = previous.and_then(|folder| folder.lock.as_ref()).map(File::try_clone);
        let held = held.transpose()?.or_else(|| inheritance.take(LOCK_FILE));
        let file = held.filter(|held| identity(held) == identity(&file)).unwrap_or(file);
        if geteuid().is_root() && file.metadata()?.nlink() == 1 {
            fchown(&file, Some(self.directory.metadata()?.uid()), None)?;
        }

        for _ in 0..PATIENCE {
            match file.try_lock() {
                Ok(()) => {
                    fcntl_setfd(&file, FdFlags::empty()).map_err(io::Error::from)?;
                    self.lock = Some(file);
                    return Ok(self);
                }
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(100)),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(FolderError::Busy)
    }

    /// Prepares a freshly forked worker.
    pub fn join(&self) -> io::Result<()> {
        self.lock.iter().try_for_each(close_on_exec)
    }

    /// The master may be root, and must not be led elsewhere by what a worker left here.
    pub(super) fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        Ok(openat(&self.directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}
