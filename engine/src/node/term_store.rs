//! Finds the term buffers that belong to a node's directory, and preserves all others.
//!
//! Shared memory is named only by cluster and node id, so a node started on the wrong directory
//! finds the right directory's buffers. It moves them to `kept/LOG/`. A later start on the right
//! directory finds them there by the run that its vote record names.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use viesti_archive::{Fs, NodeDirectory, RealFs};
use viesti_core::storage::formats;
use viesti_core::types::{LogSettings, Run};
use viesti_transport::term::{TermBuffers, TermFile};

use crate::{Cluster, Durability, Error, NodeId, Result};

pub(super) const KEPT: &str = "kept";
pub(super) const EXTENSION: &str = "terms";
/// How many term files of other directories are kept for one log.
const MAX_KEPT: usize = 4;
const DISCARD_LENGTH: u64 = 256 * 1024;

/// A node's term files, as one of its directories sees them.
#[derive(Clone)]
pub(super) struct TermStore {
    pub shared: PathBuf,
    /// The identity file's id. Tells the directory from copies, whose votes name the same runs.
    home: u64,
}

impl TermStore {
    /// For the directory that `cluster` gives node `id`, which must have been opened.
    pub fn new(cluster: &Cluster, id: NodeId) -> Result<Self> {
        let identity = cluster.config.node(id)?.directory.join("identity");
        let home = RealFs.file_id(&identity);
        let home = home.map_err(Error::system(format!("inspect {}", identity.display())))?;
        Ok(Self { shared: cluster.shared_memory_directory(id), home: home.max(1) })
    }

    /// Opens the buffers that the log's vote record depends on, or else empty ones.
    pub fn open(
        &self,
        directory: &NodeDirectory<RealFs>,
        log: &LogSettings,
    ) -> Result<TermBuffers> {
        self.with_room(|| {
            if !self.bring_back(directory, &log.name)? {
                self.remove_spent(log)?;
                if self.move_aside(&log.name)? {
                    self.limit_kept(&log.name)?;
                }
            }
            self.map(log, log.durability)
        })
    }

    /// Opens the buffers that the log's vote record depends on, if any, to archive them.
    pub fn open_surviving(
        &self,
        directory: &NodeDirectory<RealFs>,
        log: &LogSettings,
    ) -> Result<Option<TermBuffers>> {
        self.with_room(|| {
            let found = self.bring_back(directory, &log.name)?;
            found.then(|| self.map(log, Durability::Disk)).transpose()
        })
    }

    /// Runs `work`. If it fails, trims the kept files to free memory and tries once more.
    pub fn with_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        work().or_else(|error| {
            let kept = self.all_kept();
            if kept.is_empty() {
                return Err(error);
            }
            for path in kept {
                inspect(&path)?.map_or(Ok(()), |file| file.trim()).map_err(Error::transport)?;
            }
            work().inspect_err(|_| log!(WARN, "{}", self.describe_others()))
        })
    }

    /// Deletes the buffers of a log that this directory no longer holds.
    pub fn remove(&self, log: &str) {
        let is_own = |file: &TermFile| file.home() == Some(self.home) || file.is_disposable();
        if let Ok(Some(file)) = inspect(&self.path(log))
            && is_own(&file)
        {
            let _ = fs::remove_file(file.path());
        }
    }

    /// Frees buffers that the caller has open and is done with, a little at a time. Freeing all at
    /// once takes milliseconds, while a client or the new leader may be waiting for this core.
    pub fn discard(&self, log: &str) {
        let discard = |path: PathBuf| -> std::io::Result<()> {
            let file = fs::OpenOptions::new().write(true).open(&path)?;
            fs::remove_file(path)?;
            for offset in (0..file.metadata()?.len()).step_by(DISCARD_LENGTH as usize) {
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                rustix::fs::fallocate(&file, punch, offset, DISCARD_LENGTH)?;
                std::thread::yield_now();
            }
            Ok(())
        };
        let _ = discard(self.path(log));
    }

    /// Deletes a term file that the vote record does not name, if this directory has archived it.
    pub fn remove_spent(&self, log: &LogSettings) -> Result<()> {
        // An older release's file has no `home`. Under `disk` nothing depends on it, so it may go.
        let is_own = |file: &TermFile| {
            file.home().map_or(log.durability == Durability::Disk, |home| home == self.home)
        };
        let spent =
            inspect(&self.path(&log.name))?.filter(|file| is_own(file) && file.is_archived());
        spent.map_or(Ok(()), |file| remove_file(file.path()))
    }

    /// Deletes the current term files that nothing depends on. Fails if a running node uses one.
    pub fn remove_disposable(&self) -> Result<()> {
        let is_terms = |path: &PathBuf| path.extension().is_some_and(|it| it == EXTENSION);
        for path in entries(&self.shared).filter(is_terms) {
            if inspect(&path)?.is_none_or(|file| file.is_disposable()) {
                remove_file(&path)?;
            }
        }
        Ok(())
    }

    /// The error that says that shared memory holds another directory's buffers.
    pub fn describe_others(&self) -> Error {
        let shared = self.shared.display();
        Error::settings(
            format!("{shared} keeps term buffers that belong to another directory of this node"),
            format!(
                "start or clean the node with the cluster file and the volume that it ran with; if \
                 that data is gone for good, stop the node and delete {shared}"
            ),
        )
    }

    fn map(&self, log: &LogSettings, durability: Durability) -> Result<TermBuffers> {
        let opened = TermBuffers::open(&self.path(&log.name), log.term_length, log.max_frame());
        let mut terms = opened.map_err(Error::transport)?;
        terms.set_home(self.home, durability == Durability::Disk);
        Ok(terms)
    }

    /// Moves the file that the vote record depends on into place, and returns whether there is one.
    fn bring_back(&self, directory: &NodeDirectory<RealFs>, log: &str) -> Result<bool> {
        let Some(Run(run)) = formats::exposed_run(&RealFs, directory, log)? else {
            return Ok(false);
        };
        let is_at_home = |file: &TermFile| file.home().is_none_or(|home| home == self.home);
        let path = self.path(log);
        let find = || -> Result<Option<TermFile>> {
            let paths = std::iter::once(path.clone()).chain(entries(&self.kept_directory(log)));
            let mut files = paths.filter_map(|path| inspect(&path).transpose());
            files.try_fold(None, |best: Option<TermFile>, file| {
                let file = Some(file?).filter(|file| file.owner() == run);
                Ok(if best.as_ref().is_some_and(is_at_home) { best } else { file.or(best) })
            })
        };
        let Some(file) = find()? else { return Ok(false) };
        if file.path() == path && is_at_home(&file) {
            return Ok(true);
        }
        drop(file);
        self.move_aside(log)?;
        let Some(file) = find()? else { return Ok(false) };
        if is_at_home(&file) {
            let moved = fs::rename(file.path(), &path);
            moved.map_err(Error::system(format!("move {}", file.path().display())))?;
        } else {
            // The directory was moved or copied, and if copied the original needs the file too.
            file.copy_to(&path, self.home).map_err(Error::transport)?;
        }
        drop(file);
        self.limit_kept(log).map(|()| true)
    }

    /// Moves the current term file to `kept`, unless nothing depends on it. Returns whether it did.
    fn move_aside(&self, log: &str) -> Result<bool> {
        let (path, kept) = (self.path(log), self.kept_directory(log));
        let Some(_locked) = inspect(&path)?.filter(|file| !file.is_disposable()) else {
            return Ok(false);
        };
        let number = self.kept(log).last().map_or(0, |(number, _)| number.saturating_add(1));
        let keep = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&kept)?;
            fs::rename(&path, kept.join(number.to_string()))
        };
        keep().map_err(Error::system(format!("move {} to {}", path.display(), kept.display())))?;
        log!(
            WARN,
            "the term buffers of {log} are not this directory's, and are kept in {}",
            kept.display()
        );
        Ok(true)
    }

    /// Keeps at most [`MAX_KEPT`] files, and trims all but the newest to their unarchived bytes.
    ///
    /// Files that never held a frame are deleted first. The oldest is spared: if a node keeps
    /// restarting on the wrong directory, the oldest file is the right directory's.
    fn limit_kept(&self, log: &str) -> Result<()> {
        let mut files = Vec::new();
        for (_, path) in self.kept(log) {
            match inspect(&path)? {
                Some(file) => files.push(file),
                None => remove_file(&path)?,
            }
        }
        while files.len() > MAX_KEPT {
            let place = files.iter().position(|file| file.end() == 0).unwrap_or(1);
            let file = files.remove(place);
            log!(WARN, "{log} has too many kept term buffers, so {:?} goes", file.path());
            remove_file(file.path())?;
        }
        if let Some(newest) = files.iter().rposition(|file| file.end() > 0) {
            files.remove(newest);
        }
        files.iter().try_for_each(TermFile::trim).map_err(Error::transport)
    }

    /// A log's kept files with their numbers, the oldest first.
    fn kept(&self, log: &str) -> Vec<(u64, PathBuf)> {
        let numbered = |path: PathBuf| Some((path.file_name()?.to_str()?.parse().ok()?, path));
        let mut kept: Vec<_> = entries(&self.kept_directory(log)).filter_map(numbered).collect();
        kept.sort_unstable();
        kept
    }

    fn all_kept(&self) -> Vec<PathBuf> {
        entries(&self.shared.join(KEPT)).flat_map(|log| entries(&log)).collect()
    }

    fn kept_directory(&self, log: &str) -> PathBuf {
        self.shared.join(KEPT).join(log)
    }

    fn path(&self, log: &str) -> PathBuf {
        self.shared.join(format!("{log}.{EXTENSION}"))
    }
}

fn inspect(path: &Path) -> Result<Option<TermFile>> {
    TermFile::open(path).map_err(Error::transport)
}

fn remove_file(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(Error::system(format!("remove {}", path.display())))
}

/// What a directory holds, if it exists.
pub(super) fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
